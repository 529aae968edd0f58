"""A transport map as native functions of flat vectors. Each is compiled when it is first needed."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress

import numpy as np

from ppl_logp.compiler.lowering import Check
from ppl_logp.compiler.native.executable import Executable, NativeFunction
from ppl_logp.compiler.pipeline import LoweredDensity, compile_density, compile_flat, finish
from ppl_logp.compiler.tensor.interpret import interpret
from ppl_logp.compiler.tensor.node import Node
from ppl_logp.compiler.tensor.shaping import flattened
from ppl_logp.compiler.tensor.views import constant
from ppl_logp.compiler.transport.learning import StandIn, signs
from ppl_logp.compiler.transport.map import Signature, TransportMap
from ppl_logp.compiler.transport.precision import Normal
from ppl_logp.locks import Once

_LEAST_CHORD = 1e-4


class TransportedDensity:
    """Threads may share it. What warm-up learns is a flat vector of `numbers`, which the code reads."""

    def __init__(self, density: LoweredDensity, transport: TransportMap) -> None:
        self._density, self.map = density, transport
        self._learned = [*transport.fillers, *transport.chords]
        self.n_numbers = sum(x.size for x in self._learned)
        self._once = Once()

    def _bound(self, inputs: Sequence[Node], executable: Executable, numbers: np.ndarray) -> NativeFunction:
        given = [*_split(numbers, self._learned), *(np.zeros(x.size) for x in self._density.held)]
        return NativeFunction(sum(x.size for x in inputs), executable, given)

    def density(self, numbers: np.ndarray) -> NativeFunction:
        """The log density of the sampler's position, and its gradient."""

        def make() -> Executable:
            logp, flags = self.map.density(self._density.logp, [x.passed for x in self._density.checks])
            checks = [
                Check(flag, check.error) for flag, check in zip(flags, self._density.checks, strict=True)
            ]
            [logp] = finish([logp], self._density.exclude)
            held = self._density.held
            return compile_density(
                LoweredDensity(logp, self.map.position, checks, True, self._learned, held=held)
            )

        return self._bound(self.map.position, self._once("density", make), numbers)

    def _function(self, signature: Callable[[], Signature], numbers: np.ndarray) -> NativeFunction:
        def make() -> tuple[Sequence[Node], Executable]:
            inputs, outputs, result = signature()
            output, result = finish([flattened(outputs), result], self._density.exclude)
            return inputs, compile_flat(inputs, [*self._learned, *self._density.held], output, result)

        return self._bound(*self._once(signature.__name__, make), numbers)

    def forward(self, numbers: np.ndarray) -> NativeFunction:
        return self._function(self.map.forward, numbers)

    def inverse(self, numbers: np.ndarray) -> NativeFunction:
        return self._function(self.map.inverse, numbers)

    def learn(self, draws: np.ndarray, for_a_normal: bool = False) -> np.ndarray | None:
        """The numbers that suit these rows of the original and the held variables, if finite ones do.

        A one-sided element that follows its scale meets a steep wall, which suits a chain but not a normal.
        """
        layers = {k: x for k, x in enumerate(self.map.layers) if x.fillers}
        with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
            stand_ins = {k: self._stand_in(k, draws, for_a_normal) for k in layers}
            if not all(len(x.points) for x in stand_ins.values()):
                return None
            numbers = {k: self._filled(k, x, draws) for k, x in stand_ins.items()} | {-1: self._chords(draws)}
            for k, stand_in in stand_ins.items():
                if stand_in.seems_tight and not self._density.held:
                    stand_in.loosen(*self._moved(k, stand_in.points, _joined(numbers.values())))
                    numbers[k] = self._filled(k, stand_in, draws)
            if np.isfinite(joined := _joined(numbers.values())).all():
                return joined
        return None

    def _chords(self, draws: np.ndarray) -> np.ndarray:
        if not self.map.chords:
            return np.zeros(0)
        quartiles = np.quantile(draws, [0.25, 0.75], axis=0) + [[-_LEAST_CHORD], [_LEAST_CHORD]]
        ends = [dict(zip(self.map.parts, _split(x, self.map.parts), strict=True)) for x in quartiles]
        return _joined(end[part] for part in self.map.chords.values() for end in ends)

    def _stand_in(self, k: int, draws: np.ndarray, for_a_normal: bool) -> StandIn:
        def make() -> tuple[list[int], NativeFunction]:
            predictors, shifts, slopes = self.map.layers[k].probes()
            [output] = finish([flattened([*predictors, *slopes])], self._density.exclude)
            inputs = [*self._density.parts, *self._density.held, *shifts]
            code = compile_flat(inputs, [], output, constant(0.0))
            return [x.size for x in shifts], NativeFunction(sum(x.size for x in inputs), code, [])

        sizes, function = self._once(f"probes {k}", make)

        def probe(points: np.ndarray, shifts: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
            rows, count = np.empty((len(points), function.size)), sum(sizes)
            rows[:, : points.shape[1]], rows[:, points.shape[1] :] = points, shifts
            both = function.on_rows(rows, 2 * count)[1]
            return both[:, :count], both[:, count:]

        return StandIn(draws, sizes, probe, None if for_a_normal else self.map.layers[k].in_small_groups)

    def _filled(self, k: int, stand_in: StandIn, draws: np.ndarray) -> np.ndarray:
        layer, normals = self.map.layers[k], stand_in.normals()
        if layer.priors:
            parts = [*self._density.parts, *self._density.held]
            typical = dict(zip(parts, _split(np.median(draws, axis=0), parts), strict=True))
            normals.append(Normal(*interpret(layer.priors, typical)))
        return _joined(fill(normals) for fill in layer.fillers.values())

    def _moved(self, k: int, points: np.ndarray, numbers: np.ndarray) -> list[np.ndarray]:
        """The points before and after a step of one in each standard normal of this layer."""
        inverse, forward, own = self.inverse(numbers), self.forward(numbers), self.map.stretch(k)
        ndim, rows = sum(x.size for x in self.map.position), signs(len(points), forward.size)
        steps = rows[:, own].copy()
        padded = np.pad(points, [(0, 0), (0, inverse.size - points.shape[1])])
        rows[:, :ndim] = inverse.on_rows(padded, ndim)[1]
        before = forward.on_rows(rows, points.shape[1])[1]
        rows[:, own] += steps
        return [before, forward.on_rows(rows, points.shape[1])[1]]

    def data_shares(self, numbers: np.ndarray, x: np.ndarray) -> Mapping[Node, np.ndarray]:
        """For each latent variable, the data's share of each element's precision, at the point `x`."""
        inputs, layers = [*self._density.parts, *self._density.held, *self._learned], self.map.layers
        nodes = self._once("shares", lambda: [layer.data_shares() for layer in layers])
        shares = interpret(nodes, dict(zip(inputs, _split(np.append(x, numbers), inputs), strict=True)))
        latents = [x for layer in layers for x in layer.latents]
        return dict(zip(latents, _split(_joined(shares), latents), strict=True))


def _joined(arrays: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate([[], *arrays], axis=None)


def _split(flat: np.ndarray, nodes: Sequence[Node]) -> list[np.ndarray]:
    arrays, start = [], 0
    for node in nodes:
        arrays.append(flat[start : (start := start + node.size)].reshape(node.shape))
    return arrays
