"""The plain function: reads its arguments, traces the user's functions, and applies the Op."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.type import RandomType

from ppl_logp import compiler
from ppl_logp.distributions.context import open_models
from ppl_logp.expression import Expression
from ppl_logp.graph.marks import mark_failure
from ppl_logp.graph.walk import roots_of
from ppl_logp.messages import suggest
from ppl_logp.model import Model
from ppl_logp.ode.events import Doses, Input, Jumps
from ppl_logp.ode.ops import Key, OdeSolution
from ppl_logp.ode.tracing import as_real, closed, symbol, traced

RTOL, MAX_STEPS = 1e-6, 20_000
RIGHT_HAND_SIDE = "the right-hand side"
_METHODS, _SIDES = ("auto", "explicit", "implicit"), {"after": "right", "before": "left"}
_LEAST_RTOL = 1e-13
_Table = TypeVar("_Table", Doses, Jumps, Input)


def solve(
    func: Callable[..., Any],
    y0: Any,
    times: Any,
    theta: Any = (),
    *,
    t0: Any = 0.0,
    subject: Any = None,
    doses: Doses | Sequence[Doses] = (),
    jumps: Jumps | Sequence[Jumps] = (),
    inputs: Input | Sequence[Input] = (),
    at_events: str = "after",
    rtol: float = RTOL,
    atol: Any = None,
    max_steps: int = MAX_STEPS,
    longest_step: float | None = None,
    method: str = "auto",
) -> TensorVariable:
    """The states at `times`, where dy/dt = `func(y, t, p, *inputs)` and y(`t0`) = `y0`.

    `func` is written for one subject. `y0` and `theta` are vectors, or matrices with a row for each subject,
    or lists with a number or a vector over subjects for each entry. If `theta` is a dict of those, so is `p`.

    The result has the shape (times, states), or (subjects, times, states) for a batch. With `subject`, which
    says whose each of the `times` is, it has a row for each of those. An output at the time of a dose or a
    jump comes "after" it or "before" it, by `at_events`. `max_steps` is the limit from one time to the next.

    `doses`, `jumps` and `inputs` each take a `Doses`, `Jumps` or `Input`, or a list of them. `rtol` and
    `atol` are each step's tolerances, and `longest_step` bounds its length. `method` is "auto", "explicit" or
    "implicit".
    """
    _check_settings(rtol, max_steps, longest_step, method, at_events)
    given = _Inputs()
    n_states, n_theta = given.add_entries("y0", y0), given.add_entries("theta", theta)
    given.add("t0", 0, "", "t0", t0, most_axes=1)
    if atol is not None:
        given.add("atol", 0, "", "atol", atol, most_axes=1)
    given.add_table("outputs", 0, times=times, subject=subject)
    doses, jumps, inputs = _listed(doses, Doses), _listed(jumps, Jumps), _listed(inputs, Input)
    for k, x in enumerate(doses):
        fields = {"amounts": x.amounts, "state": x.state}
        given.add_table("doses", k, times=x.times, subject=x.subject, duration=x.duration, **fields)
    for k, jump in enumerate(jumps):
        given.add_table("jumps", k, times=jump.times, subject=jump.subject, values=jump.values)
    for k, each in enumerate(inputs):
        given.add_table("inputs", k, times=each.times, subject=each.subject, values=each.values)

    y, t, vector = symbol("y", n_states), symbol("t"), symbol("p", n_theta)
    p = {name: vector[k] for k, name in enumerate(theta)} if isinstance(theta, Mapping) else vector
    levels, values = ([symbol(name) for _ in each] for name, each in (("input", inputs), ("value", jumps)))
    results = {RIGHT_HAND_SIDE: traced(func, [y, t, p, *levels], n_states, RIGHT_HAND_SIDE)}
    for k, (jump, value) in enumerate(zip(jumps, values, strict=True)):
        label, own = f"the function of jumps[{k}]", [] if jump.values is None else [value]
        results[label] = traced(jump.func, [y, t, p, *own], n_states, label)
    arguments, graphs, captured = closed([y, t, vector, *levels, *values], list(results.values()))
    for k, variable in enumerate(captured):
        given.put("captured", k, "", f"what {RIGHT_HAND_SIDE} closes over", variable)

    is_batch = any(key.field == "subject" or key.has_subjects(x.ndim) for key, x in given.tensors.items())
    op = OdeSolution(
        list(given.tensors),
        arguments,
        dict(zip(results, graphs, strict=True)),
        linear_inputs=[bool(x.linear) for x in inputs],
        ndim=3 if is_batch and subject is None else 2,
        side=_SIDES[at_events],
        method=method,
        rtol=float(rtol),
        max_steps=int(max_steps),
        longest_step=None if longest_step is None else float(longest_step),
    )
    solution = Expression.adopt(op(*given.tensors.values()))
    # Faults show at this line. Data may disagree for a while, but not when a model is declared.
    _present_shape(solution)
    return mark_failure(
        solution,
        "a differential equation could not be solved: its states or slopes were not finite, or it took more "
        f"than max_steps={max_steps:,} steps from one time to the next",
    )


def _check_settings(rtol: Any, max_steps: Any, longest_step: Any, method: Any, at_events: Any) -> None:
    if not isinstance(rtol, numbers.Real) or not _LEAST_RTOL <= float(rtol) < 1:
        raise ValueError(f"rtol must be a number from {_LEAST_RTOL} to 1, not {rtol!r}")
    if not isinstance(max_steps, numbers.Real) or not 1 <= float(max_steps) <= 1e15 or float(max_steps) % 1:
        raise ValueError(f"max_steps must be a whole number from 1 to 10**15, not {max_steps!r}")
    if longest_step is not None and not (isinstance(longest_step, numbers.Real) and float(longest_step) > 0):
        raise ValueError(f"longest_step must be a positive number, not {longest_step!r}")
    for name, value, choices in (("method", method, _METHODS), ("at_events", at_events, tuple(_SIDES))):
        if value not in choices:
            raise ValueError(f"{name} cannot be {value!r}{suggest(value, choices)}")


def _listed(given: _Table | Sequence[_Table] | None, kind: type[_Table]) -> list[_Table]:
    tables = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(x, kind) for x in tables):
        name = {Doses: "doses", Jumps: "jumps", Input: "inputs"}[kind]
        raise TypeError(f"{name} must be a ppl.ode.{kind.__name__}(times, ...), or a list of those")
    return tables  # type: ignore[return-value]


def _unknowns(x: Variable) -> list[Variable]:
    """A variable of PyMC's shows by its generator."""
    roots = roots_of([x])
    return [
        x for x in roots if not isinstance(x, Constant | SharedVariable) or isinstance(x.type, RandomType)
    ]


def _present_shape(x: Variable) -> Sequence[int | None]:
    """Under the present data, if all the variables behind it belong to the open model."""
    models, roots = open_models.get(), _unknowns(x)
    if not roots:
        return compiler.infer_shapes([x], {})[0]
    if not (models and isinstance(model := models[-1], Model)):
        return x.type.shape
    entries = [model.registry.entries.get(root.name) for root in roots]
    if any(entry is None or entry.variable is not root for entry, root in zip(entries, roots, strict=True)):
        return x.type.shape
    return compiler.infer_shapes([x], {e.variable: model.registry.shape(e) for e in entries if e})[0]


class _Inputs:
    """Those of the Op, by their keys."""

    def __init__(self) -> None:
        self.tensors: dict[Key, TensorVariable] = {}

    def put(self, part: str, number: int, field: str, label: str, tensor: TensorVariable) -> None:
        label += f" ({tensor.name!r})" if tensor.name else ""
        self.tensors[Key(part, number, field, label, bool(_unknowns(tensor)))] = tensor

    def add(self, part: str, number: int, field: str, label: str, value: Any, most_axes: int) -> None:
        self.put(part, number, field, label, _tensor(value, label, most_axes))

    def add_entries(self, part: str, value: Any) -> int | None:
        """Blocks, whose last axes together are the entries. Gives their number, if that can be known."""
        if isinstance(value, Mapping) or _is_list_of_entries(value):
            items = value.items() if isinstance(value, Mapping) else enumerate(value)
            labels = {f"{part}[{name!r}]": x for name, x in items}
            blocks = {
                label: _named(x := _tensor(each, label, 1), x[..., None]) for label, each in labels.items()
            }
        else:
            blocks = {} if value is None else {part: _named(x := _tensor(value, part, 2), pt.atleast_1d(x))}
        for k, (label, block) in enumerate(blocks.items()):
            self.put(part, k, "", label, block)
        lengths = [
            x.type.shape[-1] if x.type.shape[-1] is not None else _present_shape(x)[-1]
            for x in blocks.values()
        ]
        return None if None in lengths else sum(n or 0 for n in lengths)

    def add_table(self, part: str, number: int, **fields: Any) -> None:
        prefix, is_long = "" if part == "outputs" else f"{part}[{number}].", fields["subject"] is not None
        optional = ("subject", "duration", *["values"] * (part == "jumps"))
        tensors = {
            name: _tensor(x, prefix + name, 1 if is_long else 2)
            for name, x in fields.items()
            if x is not None or name not in optional
        }
        # Beside one time, a vector can only be over the subjects.
        is_single = tensors["times"].ndim == 0 and not is_long
        for name, x in tensors.items():
            shaped = x[:, None] if is_single and x.ndim == 1 else pt.atleast_1d(x)
            self.put(part, number, name, prefix + name, _named(x, shaped))


def _named(source: TensorVariable, reshaped: TensorVariable) -> TensorVariable:
    reshaped.name = source.name
    return reshaped


def _is_list_of_entries(value: Any) -> bool:
    """A list of lists is a matrix, as it is to NumPy."""
    return isinstance(value, list | tuple) and not (value and all(isinstance(x, list | tuple) for x in value))


def _tensor(value: Any, label: str, most_axes: int) -> TensorVariable:
    if (
        isinstance(value, list | tuple)
        and len({np.size(x) for x in value if isinstance(x, list | tuple | np.ndarray)}) > 1
    ):
        raise ValueError(
            f"{label} is ragged: put its rows in one vector, and say whose each is with subject="
        )
    tensor = as_real(value, label)
    if tensor.ndim > most_axes:
        raise ValueError(
            f"{label} may have {most_axes} {'axis' if most_axes == 1 else 'axes'}, but has {tensor.ndim}"
        )
    return _named(value, tensor) if isinstance(value, Variable) else tensor
