"""A log density some of whose variables Hamiltonian steps cannot move, as native functions of flat vectors.

Each variable is *moved* by those steps, *held* during them and updated in between, or summed out. A whole
point has all the variables, with labels as doubles.
"""

import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from pytensor.graph.basic import Variable

from ppl_logp.compiler.discrete.choices import Noise, NoNoise
from ppl_logp.compiler.discrete.division import Division
from ppl_logp.compiler.discrete.elements import readers_of
from ppl_logp.compiler.discrete.ranges import Range
from ppl_logp.compiler.lowering import Check, Lowering
from ppl_logp.compiler.lowering.callbacks import feeds_black_box
from ppl_logp.compiler.native.executable import NativeFunction
from ppl_logp.compiler.pipeline import (
    LoweredDensity,
    compile_density,
    compile_flat,
    finish,
    latents_in,
    lower,
    naming_origins,
    transformed,
)
from ppl_logp.compiler.tensor.elementwise import cast, f, select
from ppl_logp.compiler.tensor.node import FLOAT, INT, Node, Shape, placeholder, postorder, rebuild
from ppl_logp.compiler.tensor.reductions import sum_of, total
from ppl_logp.compiler.tensor.shaping import flattened, reshape
from ppl_logp.compiler.tensor.views import broadcast_to, constant, subscript
from ppl_logp.compiler.transport.roles import find_roles
from ppl_logp.compiler.value_grad import ValueGradFunction
from ppl_logp.locks import Once

_WHY_TIED = "it shifts or scales a latent group, which the transport map can then follow"


class Unknown(NamedTuple):
    """`typical` is the size to expect of a discrete variable. A `prior` sums to one over it."""

    name: str
    variable: Variable
    shape: Shape
    typical: float | None = None
    prior: Variable | None = None
    #: The continuous variables whose priors read it.
    children: tuple[Variable, ...] = ()
    #: Whether the caller can draw it from its prior.
    has_generator: bool = False


class Walked(NamedTuple):
    """A held discrete variable that the sampler itself updates: element by element, or in pairs, or both."""

    start: int
    shape: Shape
    span: Range
    singly: bool
    in_pairs: bool


class MarginalFunction(ValueGradFunction):
    """`f(q)` is of the moved variables. `rest` is the log density less the unknowns' own priors.

    `sliced` says why each is held. So are any in `doubted` that reach an Op with no gradient.
    """

    def __init__(
        self,
        rest: Variable,
        unknowns: Sequence[Unknown],
        *,
        marginalize: bool = True,
        sliced: Mapping[Variable, str] = {},
        doubted: Collection[Variable] = (),
        exclude: frozenset[str] = frozenset(),
    ) -> None:
        nodes = {x: placeholder(x.shape, FLOAT if x.typical is None else INT) for x in unknowns}
        priors = {nodes[x]: x.prior for x in unknowns if x.prior is not None and nodes[x].size}
        bindings = {
            x.variable: n if n.size else constant(np.zeros(n.shape), n.kind) for x, n in nodes.items()
        }
        sums, lowering, self._provenance = lower([rest, *priors.values()], bindings, exclude)
        sums = [cast(x, FLOAT) for x in sums]
        typical = {node: x.typical for x, node in nodes.items() if x.typical is not None and node.size}
        self._tied = _tied_labels(total(sums), nodes)
        kept = (
            dict.fromkeys(self._tied, _WHY_TIED)
            if marginalize
            else dict.fromkeys(typical, "marginalize is False")
        )
        generated = {node for x, node in nodes.items() if x.has_generator}
        division = Division(sums[0], dict(zip(priors, sums[1:], strict=True)), typical, kept, generated)
        self._nodes, self._division, self._once = list(nodes.values()), division, Once()
        self._names = {node: x.name for x, node in nodes.items()}

        reals = {node: x.variable for x, node in nodes.items() if x.typical is None}
        blocked = feeds_black_box(total(sums), [node for node, x in reals.items() if x in doubted])
        why = {**sliced, **{reals[node]: "it reaches an Op with no gradient" for node in blocked}}
        self._sliced = {node: why[x] for node, x in reals.items() if node.size and x in why}
        self.drawn = {self._names[x] for x in (*division.summed, *division.unread)}
        self.stepped_singly = {
            self._names[x] for x in division.stepped if (division.ranges[x].sizes > 1).any()
        }
        self._lay_out([node for node in reals if node not in self._sliced])
        self._compile(lowering, exclude)

    def _lay_out(self, moved: Sequence[Node]) -> None:
        self._held = [*self._sliced, *self._division.stepped]
        self._vector = placeholder((sum(x.size for x in self._held),))
        parts = _parts(self._vector, self._held)
        self._given = {x: cast(part, x.kind) for x, part in zip(self._held, parts, strict=True)}
        #: The places in a whole point of the moved elements, and of the held ones, of which so many are real.
        self.moved, self.held = self._columns(moved), self._columns(self._held)
        self.n_sliced = sum(x.size for x in self._sliced)
        self.is_moved = [node in moved for node in self._nodes]
        # A sampler needs something to move.
        spare = placeholder((int(not len(self.moved)),))
        self._parts = [*moved, spare] if spare.size else [*moved]
        self._spare_energy = 0.5 * sum_of(f.square(spare))
        self._shapes, self.ndim = [x.shape for x in self._parts], len(self.moved) + spare.size

    def _compile(self, lowering: Lowering, exclude: frozenset[str]) -> None:
        division = self._division
        drawn = readers_of([*division.summed, *division.unread], [x.passed for x in lowering.checks])
        self._late_checks = [x for x in lowering.checks if x.passed in drawn]
        [written] = rebuild([division.marginal - self._spare_energy], self._given)
        checks = [self._excused(x, written) for x in lowering.checks if x.passed not in drawn]
        held = [self._vector] if self._held else []
        density = LoweredDensity(written, self._parts, checks, True, held=held)
        self._density = transformed(density, lowering, exclude, self._provenance.notes)
        with naming_origins(lowering):
            self._executable, self._latents = compile_density(self._density), latents_in(self._density)
        self._idle, self._reference, self._learned = [], None, [np.zeros(x.size) for x in held]

    def _columns(self, nodes: Sequence[Node]) -> np.ndarray:
        starts = dict(
            zip(self._nodes, itertools.accumulate((x.size for x in self._nodes), initial=0), strict=False)
        )
        return np.concatenate([np.zeros(0, np.int64), *(starts[x] + np.arange(x.size) for x in nodes)])

    def _excused(self, check: Check, logp: Node) -> Check:
        """An impossible state may index what it likes."""
        [passed] = rebuild([check.passed], self._given)
        return check if passed is check.passed else Check(passed | ~(logp > -np.inf), check.error)

    def _native_function(self, name: str, build: Callable[[Noise], Any], noise: Noise) -> NativeFunction:
        """It reads the moved variables, then uniform numbers. `build` gives outputs, result and checks."""

        def make() -> NativeFunction:
            outputs, result, checks = build(noise)
            graphs = [flattened([cast(x, FLOAT) for x in outputs]), result, *(x.passed for x in checks)]
            output, result, *flags = graphs = finish(rebuild(graphs, self._given), self._density.exclude)
            parts = [*self._parts, *filter(set(postorder(graphs)).__contains__, noise.inputs)]
            checks = [Check(flag, x.error) for flag, x in zip(flags, checks, strict=True)]
            code = compile_flat(parts, self._density.held, cast(output, FLOAT), result, checks)
            return NativeFunction(sum(x.size for x in parts), code, self._learned)

        return self._once(name, make)

    def completion(self, is_random: bool = True) -> NativeFunction:
        """It writes a whole point, with the summed variables drawn, or else chosen as the most probable.

        Where the caller's generator is to draw a variable, that has fractions, to serve as seeds.
        Its result is what the density of the moved variables lacks of the model's.
        """

        def build(noise: Noise) -> Any:
            values, too_long = self._division.draw(noise)
            checks = [Check(rebuild([x.passed], values)[0], x.error) for x in self._late_checks]
            for x, flag in too_long.items():
                if x in self._division.generated:
                    values[x] = broadcast_to(
                        select(flag, 0.25 + 0.5 * noise.uniforms(()), values[x]), x.shape
                    )
                else:
                    checks.append(Check(~flag, self._out_of_reach(x)))
            return (
                [values.get(x, x) if x.size else constant([]) for x in self._nodes],
                self._spare_energy,
                checks,
            )

        return self._native_function(f"completion {is_random}", build, Noise() if is_random else NoNoise())

    def _out_of_reach(self, x: Node) -> Callable[[], Exception]:
        name = self._names[x]
        return lambda: ValueError(
            f"{name!r} is spread over too many values to draw from their sum; pass marginalize=False"
        )

    def sweep(self) -> NativeFunction | None:
        """It writes the held variables after a Gibbs update, if any has one."""

        def build(noise: Noise) -> Any:
            return [*self._sliced, *self._division.sweep(noise).values()], constant(0.0), []

        is_needed = any(stepper.updates for stepper in self._division.stepped.values())
        return self._native_function("sweep", build, Noise()) if is_needed else None

    def value(self) -> NativeFunction:
        """The log density alone."""
        return self._native_function(
            "value", lambda _: ([], self._density.logp, self._density.checks), Noise()
        )

    def too_wide(self, moved: np.ndarray, held: np.ndarray) -> list[str]:
        """The summed counts, if this point is rejected because one is spread over too many values."""
        division = self._division
        counts = [self._names[x] for x in division.summed if np.isinf(division.ranges[x].sizes).any()]
        if not counts or (sums := division.elimination) is None:
            return []
        test = self._native_function("too wide", lambda _: ([], cast(sums.is_too_long, FLOAT), []), Noise())
        return counts if test(moved, 0, held)[0] else []

    def probabilities(self, position: int, values: range) -> NativeFunction:
        """Of a whole point, it writes those of each value of each element of one discrete variable."""
        inputs = [placeholder(x.shape) for x in self._nodes]
        given = {x: cast(new, x.kind) for x, new in zip(self._nodes, inputs, strict=True)}
        table = self._division.probabilities(self._nodes[position], values)
        [table] = finish(rebuild([table], given), self._density.exclude)
        code = compile_flat(inputs, [], reshape(table, (table.size,)), constant(0.0))
        return NativeFunction(sum(x.size for x in inputs), code, [])

    def unneeded_for(self, names: Collection[str]) -> set[str]:
        """The variables whose values do not enter the probabilities of these."""
        division = self._division
        summed, unread = ({self._names[x] for x in each} for each in (division.summed, division.unread))
        return summed | unread if summed.issuperset(names) else set() if unread & set(names) else unread

    def range_of(self, position: int) -> Range:
        return self._division.ranges[self._nodes[position]]

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest value of each held element."""
        spans = [self._division.ranges[x] for x in self._division.stepped]
        free = np.full(self.n_sliced, np.inf)
        lower, upper = [-free, *(x.lower for x in spans)], [free, *(x.upper for x in spans)]
        return np.concatenate(lower), np.concatenate(upper)

    def walked(self) -> list[Walked]:
        def find() -> list[Walked]:
            stepped, is_constrained = self._division.stepped, self._division.is_constrained
            found = [self._walked(x, not stepped[x].updates, is_constrained(x)) for x in stepped]
            return [x for x in found if x.singly or x.in_pairs]

        return self._once("walked", find)

    def tied(self) -> list[Walked]:
        return [self._walked(x, True, False) for x in self._tied]

    def _walked(self, x: Node, singly: bool, in_pairs: bool) -> Walked:
        start = sum(y.size for y in self._held[: [y is x for y in self._held].index(True)])
        return Walked(start, x.shape, self._division.ranges[x], singly, in_pairs)

    def routes(self) -> Mapping[str, str]:
        """What becomes of each variable that is not moved, by its name."""
        division, found = self._division, {}
        for x in self._nodes:
            if x in division.summed and division.elimination:
                found[x] = f"is summed out by {' and '.join(division.elimination.routes(x))}, and drawn back"
            elif x in division.unread:
                found[x] = "is only drawn, since nothing reads it"
            elif x in division.stepped:
                found[x] = f"is stepped, since {division.reasons[x]}: {division.stepped[x].route}"
                found[x] += ", and moves of pairs" * division.is_constrained(x)
            elif x in self._sliced:
                found[x] = f"is stepped, since {self._sliced[x]}: slice sampling"
        return {self._names[x]: text for x, text in found.items()}

    def _notes(self) -> list[str]:
        return [*(f"{name!r} {route}" for name, route in self.routes().items()), *super()._notes()]


def _tied_labels(density: Node, nodes: Mapping[Unknown, Node]) -> list[Node]:
    """Those in the prior of a group. Their sum would be a mixture of funnels, which no map straightens."""
    if not any(x.children for x in nodes):
        return []
    reals = [x for x in nodes if x.typical is None]
    labels = [nodes[x] for x in nodes if x.typical is not None]
    roles = find_roles(density, [nodes[x] for x in reals], labels)
    groups = {reals[k].variable for layer in roles for k in layer.groups}
    return [node for x, node in nodes.items() if node.size and groups.intersection(x.children)]


def _parts(vector: Node, nodes: Sequence[Node]) -> list[Node]:
    ends = itertools.accumulate((math.prod(x.shape) for x in nodes), initial=0)
    return [
        reshape(subscript(vector, slice(*span)), x.shape)
        for x, span in zip(nodes, itertools.pairwise(ends), strict=True)
    ]
