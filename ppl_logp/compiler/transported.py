"""A transport map as native functions of flat vectors. Each is compiled when it is first needed."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ppl_logp.compiler.arrays import ArrayFunction
from ppl_logp.compiler.lowering import Check
from ppl_logp.compiler.native.executable import Executable, NativeFunction
from ppl_logp.compiler.pipeline import LoweredDensity, compile_arrays, compile_density, compile_flat, finish
from ppl_logp.compiler.tensor.interpret import interpret
from ppl_logp.compiler.tensor.node import Node
from ppl_logp.compiler.tensor.shaping import flattened
from ppl_logp.compiler.transport.learning import learn_normals
from ppl_logp.compiler.transport.map import Signature, TransportMap
from ppl_logp.compiler.transport.precision import Normal
from ppl_logp.locks import Once


class TransportedDensity:
    """Threads may share it. What warm-up learns is a flat vector of `numbers`, which the code reads."""

    def __init__(self, density: LoweredDensity, transport: TransportMap) -> None:
        self._density, self.map = density, transport
        self._learned = list(transport.fillers)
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
            [logp] = finish([logp])
            held = self._density.held
            return compile_density(
                LoweredDensity(logp, self.map.position, checks, True, self._learned, held=held)
            )

        return self._bound(self.map.position, self._once("density", make), numbers)

    def _function(self, signature: Callable[[], Signature], numbers: np.ndarray) -> NativeFunction:
        def make() -> tuple[Sequence[Node], Executable]:
            inputs, outputs, result = signature()
            output, result = finish([flattened(outputs), result])
            return inputs, compile_flat(inputs, [*self._learned, *self._density.held], output, result)

        return self._bound(*self._once(signature.__name__, make), numbers)

    def forward(self, numbers: np.ndarray) -> NativeFunction:
        return self._function(self.map.forward, numbers)

    def inverse(self, numbers: np.ndarray) -> NativeFunction:
        return self._function(self.map.inverse, numbers)

    def learn(self, draws: np.ndarray) -> np.ndarray | None:
        """The numbers that suit these rows of the original and the held variables, if finite ones do."""
        parts, numbers = [*self._density.parts, *self._density.held], [np.zeros(0)]
        for k, layer in enumerate(self.map.layers):
            if not layer.fillers:
                continue

            def make(probes: Callable[[], Any] = layer.probes) -> tuple[Sequence[Node], ArrayFunction]:
                predictors, shifts, slopes = probes()
                outputs = finish([flattened(predictors), flattened(slopes)])
                return shifts, compile_arrays([*parts, *shifts], outputs, ())

            shifts, function = self._once(f"probes {k}", make)

            def probe(
                x: np.ndarray, shift: np.ndarray, shifts: Any = shifts, function: Any = function
            ) -> Any:
                return function(_split(x, parts) + _split(shift, shifts))

            if (normals := learn_normals(draws, [x.size for x in shifts], probe)) is None:
                return None
            if layer.priors:
                typical = dict(zip(parts, _split(np.median(draws, axis=0), parts), strict=True))
                normals.append(Normal(*interpret(layer.priors, typical)))
            try:
                numbers += [fill(normals).ravel() for fill in layer.fillers.values()]
            except np.linalg.LinAlgError:
                return None
        return joined if np.isfinite(joined := np.concatenate(numbers)).all() else None

    def data_shares(self, numbers: np.ndarray, x: np.ndarray) -> Mapping[Node, np.ndarray]:
        """For each latent variable, the data's share of each element's precision, at the point `x`."""
        inputs, layers = [*self._density.parts, *self._density.held, *self._learned], self.map.layers
        nodes = self._once("shares", lambda: [layer.data_shares() for layer in layers])
        shares = interpret(nodes, dict(zip(inputs, _split(np.append(x, numbers), inputs), strict=True)))
        latents = [x for layer in layers for x in layer.latents]
        return dict(zip(latents, _split(np.concatenate([[], *shares]), latents), strict=True))


def _split(flat: np.ndarray, nodes: Sequence[Node]) -> list[np.ndarray]:
    arrays, start = [], 0
    for node in nodes:
        arrays.append(flat[start : (start := start + node.size)].reshape(node.shape))
    return arrays
