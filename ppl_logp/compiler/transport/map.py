"""The whole change of variables: layers of latent variables, on top of those that are kept or warped."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from ppl_logp.compiler.linalg.circuit import Circuit
from ppl_logp.compiler.tensor.elementwise import Map, f
from ppl_logp.compiler.tensor.node import Node, placeholder, postorder, rebuild
from ppl_logp.compiler.tensor.products import MatMul
from ppl_logp.compiler.tensor.reductions import sum_of
from ppl_logp.compiler.tensor.routine import Routine
from ppl_logp.compiler.tensor.scan import Scan
from ppl_logp.compiler.tensor.shaping import reshape
from ppl_logp.compiler.tensor.views import constant
from ppl_logp.compiler.transport.conjugates import Conjugate
from ppl_logp.compiler.transport.layer import Kind, Layer, Placed, make_layer, process_of
from ppl_logp.compiler.transport.reading import TooCostlyError
from ppl_logp.compiler.transport.roles import Roles
from ppl_logp.compiler.transport.warps import Warp

_FEWEST, _NARROW_BORDER = 8, 8


class Signature(NamedTuple):
    """A function of one flat vector, which holds the `inputs`, to another and a number."""

    inputs: Sequence[Node]
    outputs: Sequence[Node]
    result: Node


def make_layers(
    density: Node, parts: Sequence[Node], roles: Sequence[Roles], budget: float, kind: Kind
) -> list[Layer]:
    """As many as the budget, in cycles for each gradient, allows."""
    layers: list[Layer] = []
    with suppress(TooCostlyError):
        for groups, neighbours in ([[parts[k] for k in each] for each in layer[:2]] for layer in roles):
            moved = [x for layer in layers for x in layer.latents]
            if kind == "staged" and not layers:
                layers += _in_stages(density, groups, neighbours, budget)
                continue
            # A process is cheap to map only when it is alone.
            alone = [x for x in groups if kind == "cheap" and process_of(density, x, moved)]
            for each in filter(None, [*([x] for x in alone), [x for x in groups if x not in alone]]):
                layers.append(make_layer(density, each, neighbours, moved, budget, kind))
                moved = [*moved, *layers[-1].latents]
    return layers


def _in_stages(
    density: Node, groups: Sequence[Node], neighbours: Sequence[Node], budget: float
) -> list[Layer]:
    """They spare the factorisation of a wide border, and the assembly of its ties to the largest group."""
    *rest, largest = sorted(groups, key=lambda x: x.size)
    if sum(x.size for x in (*rest, *neighbours)) <= _NARROW_BORDER:
        raise TooCostlyError
    if not (first := make_layer(density, [largest], [], [], budget, "staged")).is_bilinear:
        raise TooCostlyError
    return [first, make_layer(density, rest, neighbours, [largest], budget, "staged", frozen=[largest])]


class TransportMap:
    """The sampler's position holds the `kept` variables, and the standard normals of each layer.

    Those of an exact first layer are left out, and drawn anew for each draw that is kept.
    """

    def __init__(self, parts: Sequence[Node], layers: Sequence[Layer], warps: Mapping[Node, Warp]) -> None:
        self.parts, self.layers = parts, layers
        self.kept = [x for x in parts if not any(x in layer.latents for layer in layers)]
        self.warps = {x: warps[x] for x in self.kept if x in warps}
        self._warped = {x: placeholder((x.size + warp.extra(x.size),)) for x, warp in self.warps.items()}
        self._standard = [placeholder((layer.size,)) for layer in layers]
        #: How many layers are integrated out.
        self.n_exact = int(bool(layers) and layers[0].is_exact)
        self.position = [*(self._warped.get(x, x) for x in self.kept), *self._standard[self.n_exact :]]
        #: Standard normals that stand in for those left out. Alone, a few coordinates make a U-turn too soon.
        self.spare = placeholder((max(_FEWEST - sum(x.size for x in self.position), 0) * self.n_exact,))
        self.position.append(self.spare)
        self.fillers = {x: fill for layer in layers for x, fill in layer.fillers.items()}
        #: The warps that read other variables, and make their own near standard normal.
        self.conjugates = {x: warp for x, warp in self.warps.items() if isinstance(warp, Conjugate)}
        self.chords = {ends: x for warp in self.conjugates.values() for x, ends in warp.chords}

    @property
    def standardised(self) -> range:
        """Where the layers' standard normals lie in the position."""
        start = sum(x.size for x in self.position[: len(self.kept)])
        return range(start, start + sum(x.size for x in self._standard[self.n_exact :]))

    def stretch(self, k: int) -> slice:
        """Where those of one layer do."""
        start = self.standardised.start + sum(x.size for x in self._standard[self.n_exact : k])
        return slice(start, start + self._standard[k].size)

    @cached_property
    def _steps(self) -> list[Placed]:
        """For the density."""
        steps = [x.place(None if k < self.n_exact else self._standard[k]) for k, x in enumerate(self.layers)]
        for part, warp in self.warps.items():
            value, log_jacobian = warp.forward(self._warped[part])
            steps.append(Placed({part: reshape(value, part.shape)}, log_jacobian))
        return steps

    @cached_property
    def cost(self) -> float:
        """What it adds to a gradient, in rough cycles, before any code is made."""
        cost = 0.0
        for node in postorder(
            [x for step in self._steps for x in (step.log_jacobian, *step.values.values())]
        ):
            if isinstance(op := node.op, Scan):
                cost += 3 * op.steps * len(postorder([*op.updates, *op.outputs]))
            elif isinstance(op, Routine):
                cost += op.cycles + op.backward_cycles if isinstance(op, Circuit) else 3 * op.cost()
            elif isinstance(op, MatMul):
                cost += 0.15 * node.size * node.args[1].shape[0]
            elif isinstance(op, Map):
                cost += node.size
        return cost

    def density(self, logp: Node, others: Sequence[Node]) -> tuple[Node, list[Node]]:
        """The log density of the position, and some other nodes as functions of it."""
        (logp, *others), log_jacobian = _through([logp, *others], self._steps)
        return logp + log_jacobian - _energy([self.spare]), others

    def forward(self) -> Signature:
        """To the variables. The number is the position's log density, less theirs."""
        noise, steps = self._standard[: self.n_exact], self._steps
        steps = [self.layers[0].place(noise[0]), *steps[1:]] if noise else steps
        values, log_jacobian = _through(self.parts, steps)
        return Signature(
            [*self.position, *noise], values, log_jacobian + _energy(noise) - _energy([self.spare])
        )

    def inverse(self) -> Signature:
        """From the variables, and standard normals for the warps' extra elements."""
        noise = {x: placeholder((warp.extra(x.size),)) for x, warp in self.warps.items()}
        kept = [
            self.warps[x].inverse(reshape(x, (x.size,)), noise[x]) if x in noise else x for x in self.kept
        ]
        standard = [layer.standardised() for layer in self.layers[self.n_exact :]]
        return Signature(
            [*self.parts, *noise.values(), self.spare], [*kept, *standard, self.spare], constant(0.0)
        )


def _energy(normals: Sequence[Node]) -> Node:
    return sum((0.5 * sum_of(f.square(x)) for x in normals), constant(0.0))


def _through(nodes: Sequence[Node], steps: Sequence[Placed]) -> tuple[list[Node], Node]:
    log_jacobian, nodes = constant(0.0), list(nodes)
    for step in steps:
        *nodes, log_jacobian = rebuild([*nodes, log_jacobian], step.values)
        log_jacobian += step.log_jacobian
    return nodes, log_jacobian
