"""Which of a density's variables Hamiltonian steps move, and what becomes of the others."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.op import HasInnerGraph

from ppl_logp import compiler
from ppl_logp.compiler.arguments import checked_options
from ppl_logp.compiler.lowering.callbacks import is_users_op
from ppl_logp.compiler.lowering.notices import innermost
from ppl_logp.graph.walk import among, ordered_nodes
from ppl_logp.messages import list_names, suggest
from ppl_logp.ops.simulation import SimulatedLogp
from ppl_logp.ops.variadic import sum_factors
from ppl_logp.problem.core import JointDensity
from ppl_logp.problem.jumps import jumping_in
from ppl_logp.problem.parts import FreeVariable

if TYPE_CHECKING:
    from ppl_logp.compiler.marginal import MarginalFunction

_SETTLING_SWEEPS = 20
_DIFFERENCE_STEP = 1e-6
_WHY_JUMPING = "the density jumps in it, and the data give it no slope"


@dataclass(frozen=True)
class Assignment:
    """What the user asks, by the variables' names. The posterior does not depend on it."""

    marginalize: bool = True
    #: For a step that takes no gradient, and whether one is to have all that no other step names.
    sliced: tuple[str, ...] = ()
    slices_rest: bool = False
    #: For Hamiltonian steps, if need be by finite differences; and for a step that takes only labels.
    moved: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    #: With False, nothing is stepped that could be moved or summed instead.
    steps_by_choice: bool = True


#: For a method that needs a gradient in every continuous variable.
ALL_MOVED = Assignment(steps_by_choice=False)


@dataclass(frozen=True, eq=False)
class _Moving(JointDensity):
    """The density of the moved variables, whose code is already there."""

    function: Any = None

    def value_and_grad(
        self, backend: str = "llvm", exclude: tuple[str, ...] = ()
    ) -> compiler.ValueGradFunction:
        return self.function


class Scheme:
    """Every variable is moved. A *whole* point has all the variables."""

    marginal: MarginalFunction | None = None
    #: The variables that are drawn afresh at each draw, and so mix as well as the others do.
    drawn: Set[str] = frozenset()
    #: The discrete variables that move a few labels at a time, and so could be stuck.
    stepped_singly: Set[str] = frozenset()
    #: How many elements are held during Hamiltonian steps, and how many of those are real.
    n_held = n_sliced = 0
    #: Whether nothing is moved but a standard normal, which gives a sampler something to do.
    has_spare = False

    def __init__(self, density: JointDensity) -> None:
        self.density = self.moving = density

    @property
    def function(self) -> compiler.ValueGradFunction:
        """Of the moved variables."""
        return self.density.value_and_grad()

    def __call__(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """At a whole point, the log density with the sums taken, and its gradient in what is moved."""
        return self.function(point)

    def hessian(self, point: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """In these elements of a whole point."""
        return self.density.hessian()(point, columns)

    def moved_in(self, wholes: np.ndarray) -> np.ndarray:
        """The moved elements of one whole point or of rows."""
        return wholes

    def divided(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A whole point's moved and held elements."""
        return point, point[:0]

    def filled_from(self, whole: np.ndarray, moved: np.ndarray) -> np.ndarray:
        """Whole points from rows of moved elements, with the rest taken from `whole`."""
        return moved

    def settled(self, point: np.ndarray, rng: np.random.Generator, width: float) -> np.ndarray:
        """The point with labels that are possible, if Gibbs sweeps or moves of about `width` find any."""
        return point

    def likeliest(self, point: np.ndarray) -> np.ndarray:
        """The point with the most probable value for each summed label in turn."""
        return point


class _MarginalScheme(Scheme):
    """Some variables are summed out or held."""

    marginal: MarginalFunction

    def __init__(self, density: JointDensity, marginal: MarginalFunction) -> None:
        super().__init__(density)
        free = tuple(itertools.compress(density.free, marginal.is_moved))
        self.moving = _Moving(free, density.factors, density.summation, function=marginal)
        self.marginal, self.drawn, self.stepped_singly = marginal, marginal.drawn, marginal.stepped_singly
        self.n_held, self.n_sliced = len(marginal.held), marginal.n_sliced
        self.has_spare = not len(marginal.moved)

    @property
    def function(self) -> compiler.ValueGradFunction:
        return self.marginal

    def __call__(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        (moved, held), gradient = self.divided(point), np.zeros(len(point))
        logp, slopes = self.marginal.bound()(moved, len(moved), held)
        gradient[self.marginal.moved] = slopes[: len(self.marginal.moved)]
        return logp, gradient

    def hessian(self, point: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """By central differences of the gradient."""
        steps = _DIFFERENCE_STEP * (1 + abs(point)) * (columns[:, None] == np.arange(len(point)))
        rows = np.array([(self(point + x)[1] - self(point - x)[1])[columns] / (2 * x.sum()) for x in steps])
        return (rows + rows.T) / 2

    def moved_in(self, wholes: np.ndarray) -> np.ndarray:
        return np.zeros((*wholes.shape[:-1], 1)) if self.has_spare else wholes[..., self.marginal.moved]

    def divided(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.moved_in(point), point[self.marginal.held]

    def filled_from(self, whole: np.ndarray, moved: np.ndarray) -> np.ndarray:
        rows = np.tile(whole, (len(moved), 1))
        rows[:, self.marginal.moved] = moved[:, : len(self.marginal.moved)]
        return rows

    def settled(self, point: np.ndarray, rng: np.random.Generator, width: float) -> np.ndarray:
        if not self.n_held:
            return point
        marginal = self.marginal
        point, sweep, bounds = point.copy(), marginal.sweep(), marginal.bounds()
        point[marginal.held] = np.clip(point[marginal.held], *bounds)
        for _ in range(_SETTLING_SWEEPS):
            if self(point)[0] > -np.inf:
                break
            moved, held = self.divided(point)
            for start, _, span, singly, _ in marginal.walked():
                reach = np.exp(width * rng.uniform(0, 3)) * singly
                held[start : start + len(span.lower)] += np.rint(reach * rng.uniform(-1, 1, len(span.lower)))
            held = np.clip(held, *bounds)
            if sweep:
                held = sweep(np.append(moved, rng.random(sweep.size - len(moved))), len(held), held)[1]
            point[marginal.held] = held
        return point

    def likeliest(self, point: np.ndarray) -> np.ndarray:
        moved, held = self.divided(point)
        return self.marginal.completion(is_random=False)(moved, len(point), held)[1]


def scheme_of(
    density: JointDensity, asked: Assignment = Assignment(), exclude: tuple[str, ...] = ()
) -> Scheme:
    if simulated := simulated_in(density):
        raise ValueError(
            f"{simulated[0]} has no density but a noisy one, so only sample_smc can fit this model"
        )
    moved, reals = _named(density, asked.moved), [x for x in density.free if not x.is_discrete]
    for x in _named(density, asked.labels):
        if not x.is_discrete:
            raise ValueError(f"step= gives {x.name!r} to a step for discrete variables, but it is continuous")
    named = _named(density, asked.sliced)
    sliced = tuple(x.value for x in reals if x in named or (asked.slices_rest and x not in moved))
    found = jumping_in(density) if asked.steps_by_choice else []
    jumping = tuple(x.value for x in found if x not in moved)
    may_be_blocked = asked.steps_by_choice and has_users_op(density)
    doubted = tuple(x.value for x in reals if may_be_blocked and x not in moved)
    if not (sliced or jumping or doubted or len(reals) < len(density.free)):
        return density.cached("scheme", lambda: Scheme(density))
    children = (
        density.cached("children of labels", lambda: _children(density)) if asked.steps_by_choice else {}
    )

    def build() -> Scheme:
        from ppl_logp.compiler.marginal import MarginalFunction, Unknown

        labels = {x.name for x in density.free if x.is_discrete}
        priors = {x.normalises: x.logp.sum() for x in density.factors if x.normalises in labels}
        rest = sum_factors([x.logp for x in density.factors if x.normalises not in labels], density.summation)
        unknowns = [
            Unknown(
                x.name,
                x.value,
                x.value_shape,
                x.support.typical if x.is_discrete else None,
                priors.get(x.name),
                children.get(x.value, ()),
                x.simulation is not None,
            )
            for x in density.free
        ]
        excluded = checked_options("llvm", exclude)
        function = MarginalFunction(
            rest,
            unknowns,
            marginalize=asked.marginalize,
            sliced=dict.fromkeys(jumping, _WHY_JUMPING) | dict.fromkeys(sliced, "step= asks for that"),
            doubted=doubted,
            exclude=excluded,
        )
        return Scheme(density) if all(function.is_moved) else _MarginalScheme(density, function)

    key = "scheme", asked.marginalize, bool(children), sliced, jumping, doubted, exclude
    return density.cached(key, build)


def all_summed(density: JointDensity, needed_by: str, exclude: tuple[str, ...] = ()) -> Scheme:
    """For what needs a smooth density of the continuous variables."""
    scheme = scheme_of(density, ALL_MOVED, exclude)
    if scheme.marginal and scheme.n_held:
        names = [name for name in scheme.marginal.routes() if name not in scheme.drawn]
        raise ValueError(
            f"{needed_by} needs every discrete variable summed out, but that would cost too much for "
            f"{list_names(names)}. sample() takes such a model"
        )
    return scheme


def _named(density: JointDensity, names: Sequence[str]) -> list[FreeVariable]:
    known = {name: x for x in density.free for name in (x.value.name, x.name)}
    for name in names:
        if name not in known:
            raise ValueError(f"step= names {name!r}, which is not a free variable{suggest(name, known)}")
    return [known[name] for name in names]


def _children(density: JointDensity) -> dict[Variable, tuple[Variable, ...]]:
    """For each label that any continuous variable's prior reads, those variables."""
    labels, found = {x.value for x in density.free if x.is_discrete}, dict[Variable, tuple[Variable, ...]]()
    reals = {x.name: x.value for x in density.free if not x.is_discrete}
    for factor in density.factors:
        for label in among([factor.logp], labels) if factor.normalises in reals else ():
            found[label] = (*found.get(label, ()), reals[factor.normalises or ""])
    return found


def _ops(graphs: Sequence[Variable]) -> Iterator[Any]:
    for node in ordered_nodes(graphs):
        yield (op := innermost(node.op))
        yield from _ops(op.inner_outputs) if isinstance(op, HasInnerGraph) else ()


def simulated_in(density: JointDensity) -> list[str]:
    """The labels of its Simulators."""

    def find() -> list[str]:
        nodes = ordered_nodes([factor.logp for factor in density.factors])
        return [node.op.label for node in nodes if isinstance(node.op, SimulatedLogp)]

    return density.cached("simulated", find)


def has_users_op(density: JointDensity) -> bool:
    graphs = [factor.logp for factor in density.factors]
    return density.cached("has a user's Op", lambda: any(map(is_users_op, _ops(graphs))))
