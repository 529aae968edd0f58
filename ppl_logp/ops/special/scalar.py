"""The one scalar Op behind every special function of ours."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.gradient import grad_not_implemented
from pytensor.scalar.basic import ScalarOp
from pytensor.tensor.elemwise import Elemwise

from ppl_logp.ops.special.arrays import on_arrays
from ppl_logp.ops.special.table import rule_for

_ARITHMETIC = {
    "select": ps.switch,
    "eq": ps.eq,
    "sign": ps.sign,
    "sqrt": ps.sqrt,
    "surrogate": lambda value, smooth: ps.switch(abs(smooth) < np.inf, smooth, value),
}


class SpecialOp(ScalarOp):
    """The function called `native_name`, both in `on_arrays` and in the compiler's table."""

    def __init__(self, native_name: str, arity: int):
        super().__init__()
        self.name = native_name
        self.native_name = native_name
        self.nin = arity
        # Elemwise applies this function to whole arrays, where it would loop over `impl`.
        self.nfunc_spec = (f"ppl_logp.ops.special.arrays.on_arrays.{native_name}", self.nin, 1)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SpecialOp) and other.native_name == self.native_name

    def __hash__(self) -> int:
        return hash((SpecialOp, self.native_name))

    def resolve_dtypes(self, input_dtypes: Sequence[Any]) -> tuple[tuple[str, ...], tuple[str]]:
        """Any real arguments give a float64."""
        if any(np.dtype(dtype).kind == "c" for dtype in input_dtypes):
            raise TypeError(f"{self.native_name} takes real arguments, not complex ones.")
        return tuple(dtype if isinstance(dtype, str) else "float64" for dtype in input_dtypes), ("float64",)

    def output_types(self, types: Sequence[Any]) -> list[Any]:
        """What PyTensor 3.0 asks in place of `resolve_dtypes`."""
        _, dtypes = self.resolve_dtypes([type_.dtype for type_ in types])
        return [ps.get_scalar_type(dtype) for dtype in dtypes]

    def impl(self, *inputs: Any) -> float:
        """Its value at plain numbers, by its NumPy definition."""
        return float(on_arrays.apply(self.native_name, *inputs))

    def pullback(self, inputs: Sequence[Any], outputs: Sequence[Any], gradients: Sequence[Any]) -> list[Any]:
        arguments = [ps.cast(x, "float64") for x in inputs]
        partials = rule_for(self.native_name)(_ScalarFunctions(), outputs[0], *arguments)
        return [
            grad_not_implemented(self, position, x) if partial is None else gradients[0] * partial
            for position, (x, partial) in enumerate(zip(inputs, partials, strict=True))
        ]


class _ScalarFunctions:
    """Scalar Ops by the names that the rules in `table` use."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return _ARITHMETIC.get(name) or (lambda *arguments: SpecialOp(name, len(arguments))(*arguments))


def elementwise(native_name: str, arity: int) -> Elemwise:
    return Elemwise(SpecialOp(native_name, arity))
