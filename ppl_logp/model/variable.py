"""The tensors that declarations give."""

from typing import Any, TypeVar

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorVariable, as_tensor_variable
from pytensor.tensor.sharedvar import TensorSharedVariable
from pytensor.tensor.type import TensorType

from ppl_logp.distributions import Distribution
from ppl_logp.distributions.arrays import as_array, describe_rows
from ppl_logp.distributions.shapes import Shape, static_shape
from ppl_logp.expression import Expression
from ppl_logp.graph.evaluation import evaluate_at
from ppl_logp.graph.walk import among, substitute
from ppl_logp.model.constrained import draw_variable, is_constrained, is_exchangeable, warn_of_parents
from ppl_logp.model.dimensions import sealed
from ppl_logp.model.entries import DeterministicEntry, Free, Part, Random
from ppl_logp.model.registry import Registry

R = TypeVar("R", bound=Random)


def _as_index(part: Any, label: str) -> Any:
    if isinstance(part := part.as_draw() if isinstance(part, Distribution) else part, Variable):
        if getattr(part.type, "dtype", "").startswith("float"):
            which = f", {part.name!r}," if part.name else ""
            raise IndexError(f"{label}{which} holds floats, but must hold integers")
        return part
    is_symbolic = isinstance(part, list) and any(isinstance(item, Variable) for item in part)
    if is_symbolic or not (isinstance(part, list | str) or np.ndim(part)):
        return part
    codes = as_array(part, label)
    if codes.dtype.kind == "f":
        if (unusable := ~np.isfinite(codes) | (codes != np.floor(codes))).any():
            rows = describe_rows(unusable, codes)
            raise IndexError(f"{label} must hold integers, but does not at {rows}")
        codes = codes.astype(np.int64)
    # PyTensor would look through an array's elements in Python, one by one, for booleans.
    if codes.dtype.kind == "b":
        return codes
    column = getattr(part, "name", None)
    return as_tensor_variable(codes, name=column if isinstance(column, str) and column else None)


class ModelVariable(Expression):
    """An ordinary tensor, except that a bad index names it and that `eval` works on it and on its shape."""

    def __getitem__(self, key: Any) -> TensorVariable:
        label = f"the index into {self.name!r}" if self.name else "the index into an expression"
        index = tuple(_as_index(part, label) for part in (key if isinstance(key, tuple) else (key,)))
        try:
            return super().__getitem__(index)
        except (IndexError, TypeError) as error:
            kind = IndexError if isinstance(error, IndexError) else TypeError
            raise kind(f"{label}: {error}") from None

    @property
    def shape(self) -> TensorVariable:
        return self.adopt(super().shape)

    def eval(self, inputs_to_values: Any = None, **options: Any) -> np.ndarray:
        """One draw from the prior, with the variables in `inputs_to_values` held at those values.

        `options`, such as `mode`, are PyTensor's, and hand the work to it.
        """
        if options:
            return super().eval(inputs_to_values, **options)
        values = self._givens(inputs_to_values)
        undeclared = {
            x: x.type.filter_variable(x.type.filter(value, allow_downcast=True))
            for x, value in values.items()
            if x.owner is None and not hasattr(x.tag, "entry")
        }
        (closed,) = substitute([self.copy()], undeclared)
        registry = Registry.around([DeterministicEntry(name="eval()", variable=closed)])
        if not values and (fixed := registry.analysis.fixed_values([self], "eval()")) is not None:
            return fixed[0]
        rng = np.random.default_rng()
        drawn = {entry.variable: entry for entry in registry.of_kind(Random) if entry.variable not in values}
        for entry in drawn.values():
            if isinstance(entry, Part):
                values[entry.variable] = np.ravel(values[entry.whole.variable])[entry.rows]
            else:
                shape = (1, *registry.shape(entry))
                inputs = [x[None] for x in evaluate_at(entry.reads, values)]
                has_parents = among(entry.reads, drawn)
                if is_constrained(entry) and has_parents and not is_exchangeable(entry, inputs, len(shape)):
                    warn_of_parents([entry])
                values[entry.variable] = draw_variable(entry, rng, inputs, shape)[0]
        return evaluate_at([self], values)[0]


class DataVariable(ModelVariable, TensorSharedVariable):
    """A shared variable whose arithmetic is a `ModelVariable`, and whose array is its own and read-only.

    Compiled code and results hold that array, so new values always come as a new one.
    """

    def set_value(self, new_value: Any, borrow: bool = False) -> None:
        """Take a copy, even if `borrow` allows otherwise."""
        self.container.value = sealed(np.array(self.type.filter(new_value), order="C"))

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self.container.value = sealed(self.container.value)

    @classmethod
    def adopt(cls, result: Any) -> Any:
        return ModelVariable.adopt(result)


def new_data_variable(name: str, array: np.ndarray) -> DataVariable:
    """It takes over `array`, and later any array of the same rank."""
    kind = TensorType(array.dtype.name, (None,) * array.ndim)
    return DataVariable(type=kind, value=sealed(array), strict=False, name=name)


def new_random(kind: type[R], name: str, dist: Distribution, shape: Shape, **fields: Any) -> R:
    """An entry of a random variable, with its tensor and, if it is free, its unconstrained one."""
    variable = ModelVariable(TensorType(dist.dtype, static_shape(shape)), None, name=name)
    variable.tag.distribution = dist
    if (transform := fields.get("transform")) is not None:
        lengths = static_shape(transform.unconstrained_shape(shape))
        fields["value"] = TensorType("float64", lengths)(f"{name}_{transform.name}__")
    elif issubclass(kind, Free):
        fields["value"] = variable
    return kind(name=name, variable=variable, dist=dist, shape=shape, **fields)
