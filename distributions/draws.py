"""A `.dist()` as a tensor: one draw, on which operators and PyTensor's functions can build."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import cached_property
from types import CodeType, FrameType
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.tensor import TensorType, TensorVariable
from pytensor.tensor.random.type import random_generator_type

from ppl_logp.distributions.inputs import CONVERSIONS, TensorLike, as_operand, as_tensor
from ppl_logp.distributions.shapes import Shape, static_shape


class Draw(Op):
    """One draw of a distribution, from a generator, its `inputs` and its lengths.

    Each instance is one random variable and equals no other, so nothing merges two or splits one.
    """

    def __init__(self, dist: Any, is_in_step: bool) -> None:
        self.count, self.static = len(dist.inputs), static_shape(dist.shape)
        self.has_own_shape, self.is_in_step = dist.requested_shape is not None, is_in_step
        #: It lacks its inputs, which a scan or a substitution may replace in the node.
        self.family = dist.with_inputs([None] * self.count)
        self.family.requested_shape = None

    def __str__(self) -> str:
        return f"{self.family.name}.dist()"

    def make_node(self, generator: Variable, *inputs: Variable) -> Apply:
        output = DrawVariable(TensorType(self.family.dtype, self.static), None)
        return Apply(self, [generator, *inputs], [output])

    def shape_in(self, node: Apply) -> Shape:
        lengths = node.inputs[1 + self.count :]
        return tuple(length if n is None else n for n, length in zip(self.static, lengths, strict=True))

    def distribution_in(self, node: Apply) -> Any:
        dist = self.family.with_inputs(node.inputs[1 : 1 + self.count])
        dist.requested_shape = self.shape_in(node) if self.has_own_shape else None
        dist.memo["tensor"] = node.outputs[0]
        return dist

    def draws(self, rng: np.random.Generator, arrays: Sequence[np.ndarray], count: int) -> np.ndarray:
        """`count` draws. Each array, for the inputs after the generator, has an axis of `count` or 1."""
        lengths = arrays[self.count :]
        if any(np.ptp(n) for n in lengths):
            raise ValueError(f"cannot draw from {self}: its shape differs from one draw to the next")
        return self.family.random(rng, arrays[: self.count], (count, *(int(n[0]) for n in lengths)))

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        drawn = self.draws(np.random.default_rng(), [np.asarray(x)[None] for x in inputs[1:]], 1)
        output_storage[0][0] = np.array(drawn[0])

    def do_constant_folding(self, fgraph: Any, node: Apply) -> bool:
        return False


def is_draw(variable: Any) -> bool:
    node = variable.owner if isinstance(variable, Variable) else None
    return node is not None and isinstance(node.op, Draw)


def refuse_unnamed(dist: Any) -> None:
    """A model can hold no draw that it could not sample."""
    for parameter, x in dist._parameters():
        if is_draw(x):
            raise TypeError(
                f"{parameter.name} of {dist.label} is an unnamed .dist(); "
                "declare it in the model, with a name, and pass that"
            )


class DrawVariable(TensorVariable):
    """The result of a `Draw`. It may stand for the `.dist()` itself, and so has its methods too."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not ("owner" in vars(self) or "_owner" in vars(self)) or not is_draw(self):
            raise AttributeError(f"a tensor has no attribute {name!r}")
        return getattr(self.owner.op.distribution_in(self.owner), name)


def call_with_tensors(function: Callable[..., Any], *args: Any) -> Any:
    """Call a user's function, in which `.dist()` then gives a tensor, as it does in PyMC."""
    return function(*args)


def _wanting_tensors(frame: FrameType | None) -> CodeType | None:
    """The code of `scan` or `call_with_tensors`, if `frame` runs a user's code for it."""
    if frame is None or frame.f_globals.get("__name__", "").startswith("ppl_logp."):
        return None
    while frame and frame.f_code not in (pytensor.scan.__code__, call_with_tensors.__code__):
        frame = frame.f_back
    return frame.f_code if frame else None


def _method(name: str) -> Callable[..., Any]:
    def method(self: Drawable, *args: Any, **options: Any) -> Any:
        """The tensor method of this name, applied to its draw."""
        return getattr(self.as_draw(), name)(*args, **options)

    return method


def _operator(name: str) -> Callable[..., Any]:
    def method(dist: Drawable, other: Any) -> Any:
        tensor = dist.as_draw()
        return getattr(tensor, f"__{name}__")(as_operand(other, tensor))

    return method


class Drawable(TensorLike):
    """The arithmetic of a distribution. Every use of one object is the same draw."""

    __array_priority__, __pandas_priority__ = 1000, 5000

    __add__, __radd__, __sub__, __rsub__ = map(_operator, ("add", "radd", "sub", "rsub"))
    __mul__, __rmul__, __pow__, __rpow__ = map(_operator, ("mul", "rmul", "pow", "rpow"))
    __truediv__, __rtruediv__, __mod__, __rmod__ = map(_operator, ("truediv", "rtruediv", "mod", "rmod"))
    __floordiv__, __rfloordiv__ = map(_operator, ("floordiv", "rfloordiv"))
    __matmul__, __rmatmul__, __and__, __or__ = map(_operator, ("matmul", "rmatmul", "and", "or"))
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("lt", "le", "gt", "ge"))
    __neg__, __abs__, __getitem__ = map(_method, ("__neg__", "__abs__", "__getitem__"))
    __iter__ = None  # Indexing alone would make it look like a sequence.
    exp, expm1, log, log1p, sqrt, tanh = map(_method, ("exp", "expm1", "log", "log1p", "sqrt", "tanh"))
    clip, round, floor, ceil, astype = map(_method, ("clip", "round", "floor", "ceil", "astype"))
    sum, mean, prod, max, min, cumsum = map(_method, ("sum", "mean", "prod", "max", "min", "cumsum"))
    reshape, ravel, flatten, squeeze = map(_method, ("reshape", "ravel", "flatten", "squeeze"))
    transpose, dimshuffle, cumprod, dot = map(_method, ("transpose", "dimshuffle", "cumprod", "dot"))

    @property
    def T(self) -> TensorVariable:
        """The transpose of its draw."""
        return self.as_draw().T

    def eval(self, inputs_to_values: Any = None, **options: Any) -> np.ndarray:
        """One draw, by PyTensor. `ppl.draw` is quicker, and takes a seed and a model's variables.

        `inputs_to_values` gives values to the variables that its parameters read.
        """
        return self.as_draw().eval(inputs_to_values, **options)

    @cached_property
    def memo(self) -> dict[str, Any]:
        """What holds for this very object. A copy is another draw, and starts without it."""
        return {}

    def as_draw(self: Any, is_in_step: bool = False) -> TensorVariable:
        """The tensor that stands for its one draw. `is_in_step` says that a scan's step makes it."""
        if "tensor" not in self.memo:
            if self.needs_shape:
                raise ValueError(f"{self.label} needs a length before it can be computed with: pass shape=")
            # PyTensor's own `eval` would draw once for all the steps of a scan, so there it lacks an input.
            name = f"a draw of {self.label} (use ppl.draw)"
            rng = np.random.default_rng(0)
            generator = random_generator_type(name) if is_in_step else pytensor.shared(rng, name)
            generator.tag.drawn = self.label
            lengths = [as_tensor(n, f"the shape of {self.label}") for n in self.shape]
            self.memo["tensor"] = Draw(self, is_in_step)(generator, *self.inputs, *lengths)
        return self.memo["tensor"]

    def for_caller(self: Any) -> Any:
        """What `.dist()` returns. A scan takes only tensors from its step, so there it is one at once."""
        if (caller := _wanting_tensors(sys._getframe(2))) is None or self.needs_shape:
            return self
        return self.as_draw(is_in_step=caller is pytensor.scan.__code__)


@CONVERSIONS.register(Drawable)
def _convert(dist: Drawable, name: str | None = None, ndim: int | None = None, **options: Any) -> Any:
    return pt.as_tensor_variable(dist.as_draw(), ndim=ndim)
