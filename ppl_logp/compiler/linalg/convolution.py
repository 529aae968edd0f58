"""Direct convolution of vectors and of matrices."""

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl_logp.compiler.tensor.elementwise import cast
from ppl_logp.compiler.tensor.node import FLOAT, ChainRule, Node, Shape
from ppl_logp.compiler.tensor.routine import Results, Routine, call
from ppl_logp.compiler.tensor.shaping import assemble
from ppl_logp.compiler.tensor.views import Placement, Step, subscript

_MAX_WRITTEN_OUT = 8
"""A kernel with this many entries becomes a sum of shifted slices, which fuses with the loop around it."""


def convolve(signal: Node, kernel: Node, full: bool) -> Node:
    """Wherever the two overlap at all if `full`, and otherwise only where one lies inside the other."""
    if not (signal.size and kernel.size):
        raise ValueError(f"shapes {signal.shape} and {kernel.shape} cannot be convolved, since one is empty")
    signal, kernel = sorted((signal, kernel), key=lambda node: -node.size)
    if full:
        shape = tuple(n + 2 * (k - 1) for n, k in zip(signal.shape, kernel.shape, strict=True))
        middle = tuple(Step(k - 1, axis, 1) for axis, k in enumerate(kernel.shape))
        signal = assemble(shape, [Placement(signal, middle)], signal.kind)
    elif any(map(operator.lt, signal.shape, kernel.shape)):
        raise ValueError(f"neither of shapes {signal.shape} and {kernel.shape} lies inside the other")
    return _correlate(signal, subscript(kernel, *[slice(None, None, -1)] * kernel.ndim))


def _correlate(signal: Node, kernel: Node) -> Node:
    routine = CrossCorrelation(signal.shape, kernel.shape)
    if kernel.size > _MAX_WRITTEN_OUT:
        return call(routine, cast(signal, FLOAT), cast(kernel, FLOAT))[0]
    terms = [
        subscript(kernel, *at) * subscript(signal, *map(slice, at, map(operator.add, at, routine.shape)))
        for at in np.ndindex(kernel.shape)
    ]
    return functools.reduce(operator.add, terms)


@dataclass(frozen=True)
class CrossCorrelation(Routine):
    """`result[i] = sum(signal[i + k] * kernel[k])`, along one axis or two."""

    signal: Shape
    kernel: Shape

    @property
    def shape(self) -> Shape:
        return tuple(n - k + 1 for n, k in zip(self.signal, self.kernel, strict=True))

    def results(self) -> Results:
        return [(self.shape, FLOAT)]

    def cost(self) -> float:
        return math.prod(self.kernel) * max(4, math.prod(self.shape) / 6)

    def describe(self) -> str:
        return f"convolution of shapes {self.signal} and {self.kernel}"

    def evaluate(self, signal: np.ndarray, kernel: np.ndarray) -> list[np.ndarray]:
        windows = np.lib.stride_tricks.sliding_window_view(signal, kernel.shape)
        return [np.einsum("...k,k" if kernel.ndim == 1 else "...jk,jk", windows, kernel)]

    def pullback(self, node: Node, cotangent: Any, wanted: Sequence[bool], chain: ChainRule) -> list[Any]:
        (signal, kernel), share = node.args, chain.clamped(cotangent[0])
        return [
            convolve(share, kernel, full=True) if wanted[0] else None,
            _correlate(signal, share) if wanted[1] else None,
        ]
