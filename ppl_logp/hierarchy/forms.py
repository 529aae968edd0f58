"""Reads tensors as sums, or as products of powers, of the unconstrained coordinates."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl_logp.compiler.tensor.elementwise import name_of
from ppl_logp.compiler.tensor.indexing import Take
from ppl_logp.compiler.tensor.node import Node, Shape
from ppl_logp.compiler.tensor.products import MatMul
from ppl_logp.compiler.tensor.reductions import Reduce
from ppl_logp.compiler.tensor.shaping import Assemble, Reshape
from ppl_logp.compiler.tensor.views import View, data_of

# A sum with more terms for an element, or with more in all, is not worth following.
_MOST_TERMS, _MOST_NUMBERS = 256, 20_000_000
_POWERS = {"sqrt": 0.5, "square": 2.0, "abs": 1.0}


@dataclass(frozen=True)
class Sum:
    """Each element is `offset` plus, along a last axis, `weights` times the coordinates in `columns`."""

    offset: np.ndarray
    columns: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, columns: np.ndarray, weight: Any = 1.0, offset: Any = 0.0) -> Sum:
        offset, weight = (np.broadcast_to(x, columns.shape) for x in (offset, weight))
        return cls(offset, columns[..., None], weight[..., None])

    @classmethod
    def constant(cls, value: np.ndarray) -> Sum:
        return cls(value, np.zeros((*value.shape, 0), np.int64), np.zeros((*value.shape, 0)))

    @property
    def n_terms(self) -> int:
        return self.columns.shape[-1]

    def __getitem__(self, key: Any) -> Sum:
        return Sum(np.asarray(self.offset[key]), self.columns[key], self.weights[key])

    def broadcast(self, shape: Shape) -> Sum:
        terms = (np.broadcast_to(x, (*shape, self.n_terms)) for x in (self.columns, self.weights))
        return Sum(np.broadcast_to(self.offset, shape), *terms)

    def times(self, factor: Any) -> Sum:
        factor = np.asarray(factor)
        whole = self.broadcast(np.broadcast_shapes(self.offset.shape, factor.shape))
        return Sum(whole.offset * factor, whole.columns, whole.weights * factor[..., None])

    def plus(self, other: Sum) -> Sum:
        offset = np.asarray(self.offset + other.offset)
        a, b = self.broadcast(offset.shape), other.broadcast(offset.shape)
        return Sum(
            offset, np.concatenate([a.columns, b.columns], -1), np.concatenate([a.weights, b.weights], -1)
        )

    def summed(self, axes: Sequence[int]) -> Sum:
        """The sum over these axes, which stay with a length of one."""
        offset = self.offset.sum(tuple(axes), keepdims=True)
        last = range(self.offset.ndim - len(axes), self.offset.ndim)
        terms = (np.moveaxis(x, axes, last).reshape(*offset.shape, -1) for x in (self.columns, self.weights))
        return Sum(offset, *terms)


@dataclass(frozen=True)
class Form:
    """What is known of a tensor; any part may be missing.

    It equals `linear`, which reads coordinates as a `Group`'s location does. Its magnitude is `exp(log)`,
    which reads them as a log scale does. It is proportional to `exp(log_scale)` and to the unbounded
    coordinates in `standard`.
    """

    linear: Sum | None = None
    log: Sum | None = None
    standard: Sum | None = None
    log_scale: Sum | None = None

    @property
    def parts(self) -> tuple[Sum | None, ...]:
        return self.linear, self.log, self.standard, self.log_scale

    @property
    def value(self) -> np.ndarray | None:
        return self.linear.offset if self.linear and not self.linear.n_terms else None


def form_of(node: Node, args: Sequence[Form], is_bounded: np.ndarray) -> Form:
    """A node's form, given its arguments' and which coordinates have bounds."""
    if (data := data_of(node)) is not None:
        value = np.asarray(data, dtype=np.float64)
        return Form(Sum.constant(value), Sum.constant(np.asarray(np.log(np.abs(value)))))
    op = node.op
    n_terms = sum(max((part.n_terms for part in arg.parts if part), default=0) for arg in args)
    if isinstance(op, MatMul):
        n_terms *= node.args[1].shape[0]
    elif isinstance(op, Reduce) and node.size:
        n_terms *= node.args[0].size // node.size
    elif isinstance(op, Assemble) and len(args) > 1:
        n_terms = -(-n_terms // len(args))
    if not (node.size and 0 < n_terms <= _MOST_TERMS and n_terms * node.size <= _MOST_NUMBERS):
        return Form()
    if isinstance(op, View | Reshape | Take | Assemble):
        return _moved(node, args)
    if isinstance(op, MatMul):
        return _linear(lambda x: _matrix_product(x, *args), args[0] if args[1].value is not None else args[1])
    if isinstance(op, Reduce) and op.name == "add":
        return _linear(lambda x: x.summed(op.axes), args[0])
    return _elementwise(name_of(node), args, is_bounded)


def _linear(operation: Callable[[Sum], Sum | None], form: Form) -> Form:
    """The result of a linear operation that mixes elements, and so loses track of any scale."""
    standard = None if form.log_scale else form.standard
    return Form(form.linear and operation(form.linear), None, standard and operation(standard))


def _matrix_product(varying: Sum, left: Form, right: Form) -> Sum | None:
    if left.value is not None:
        terms = varying.times(left.value if varying.offset.ndim == 1 else left.value[:, :, None])
    elif right.value is not None:
        terms = (varying if right.value.ndim == 1 else varying[:, :, None]).times(right.value)
    else:
        return None
    return terms.summed([1])[:, 0]


def _moved(node: Node, args: Sequence[Form]) -> Form:
    """Follow an operation that only moves elements, by running it on their numbers."""
    sources, indices = list(node.args), []
    if isinstance(node.op, Take):
        indices = [data_of(sources.pop())]
        if indices[0] is None:
            return Form()
    starts = np.cumsum([1] + [source.size for source in sources])
    numbers = [start + np.arange(x.size).reshape(x.shape) for start, x in zip(starts, sources, strict=False)]
    if isinstance(node.op, Assemble) and node.op.evaluate(*map(np.ones_like, numbers)).max() > 1:
        return Form()
    # Number 0 stands for the zeros that an assembly leaves.
    picks = np.asarray(node.op.evaluate(*numbers, *indices))

    def move(parts: Sequence[Any], zero: float) -> Sum | None:
        if None in parts:
            return None
        size, width = starts[-1], max(part.n_terms for part in parts)
        pool = Sum(np.full(size, zero), np.zeros((size, width), np.int64), np.zeros((size, width)))
        for start, stop, part in zip(starts, starts[1:], parts, strict=False):
            pool.offset[start:stop] = part.offset.ravel()
            pool.columns[start:stop, : part.n_terms] = part.columns.reshape(stop - start, part.n_terms)
            pool.weights[start:stop, : part.n_terms] = part.weights.reshape(stop - start, part.n_terms)
        return pool[picks]

    by_kind = zip(*(arg.parts for arg in args[: len(sources)]), strict=True)
    linear, log, standard, log_scale = map(move, by_kind, (0.0, -np.inf, 0.0, 0.0))
    return Form(linear, log, standard, log_scale)


def _elementwise(name: str | None, args: Sequence[Form], is_bounded: np.ndarray) -> Form:
    a, b = args[0], args[-1]
    if name in ("add", "sub"):
        sign = 1.0 if name == "add" else -1.0
        unscaled = a.standard and b.standard and not (a.log_scale or b.log_scale)
        return Form(
            _plus(a.linear, b.linear, sign), None, _plus(a.standard, b.standard, sign) if unscaled else None
        )
    if name in ("mul", "div"):
        if name == "mul" and (a.value is not None or (b.standard and not a.standard)):
            a, b = b, a
        return _product(a, b, 1.0 if name == "mul" else -1.0)
    if name == "exp" and a.linear and not is_bounded[a.linear.columns[a.linear.weights != 0]].any():
        return Form(log=a.linear)
    if name == "neg":
        return _product(a, Form(Sum.constant(np.array(-1.0)), Sum.constant(np.array(0.0))), 1.0)
    power = b.value if name == "pow" else _POWERS.get(name or "")
    return Form(log=a.log.times(power)) if a.log and power is not None else Form()


def _plus(a: Sum | None, b: Sum | None, sign: float) -> Sum | None:
    return a.plus(b.times(sign)) if a and b else None


def _product(a: Form, b: Form, power: float) -> Form:
    """`a * b**power`."""
    log = _plus(a.log, b.log, power)
    if b.value is not None:
        linear, standard = (x and x.times(b.value**power) for x in (a.linear, a.standard))
        return Form(
            linear, log, standard, a.log_scale and standard and a.log_scale.broadcast(standard.offset.shape)
        )
    if not (a.standard and b.log):
        return Form(log=log)
    log_scale = (a.log_scale or Sum.constant(np.zeros(a.standard.offset.shape))).plus(b.log.times(power))
    return Form(None, log, a.standard.broadcast(log_scale.offset.shape), log_scale)
