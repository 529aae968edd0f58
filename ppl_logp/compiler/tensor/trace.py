"""What a stage of the compiler does with data and lengths, recorded so that it can be done again on others.

The stage is given `Traced` values in their place. Each computation with one is a step of the trace. Each
answer that the stage could branch on is a guard, and any other way to get at the value *pins* it: a guard
then requires that very value. So code that knows nothing of traces can make one less general, but not wrong.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import operator
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn, TypeVar, cast

import numpy as np

from ppl_logp.compiler.tensor.node import Input, Node, Op, Shape, intern, postorder

F = TypeVar("F", bound=Callable[..., Any])

SHORT = 16
"""A whole number up to this may be written into code or looked up in a set, so it is never traced."""
_ANSWERS = (bool, np.bool_, str, type(None), np.dtype, slice)
_ATOMS = frozenset([int, float, bool, str, type(None)])


class UntraceableError(BaseException):
    """The stage did what a trace cannot hold. No handler of the stage's own errors may catch this."""


class _Current(threading.local):
    trace: Trace | None = None


_current = _Current()


def is_tracing() -> bool:
    return _current.trace is not None


def step(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`, where the function is pure and reads nothing traced but through its arguments."""
    return function(*args) if (trace := _current.trace) is None else trace.call(function, args)


def one_step(function: F) -> F:
    """Makes each call of such a function a `step`, so that it may do as it likes with its arguments."""

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        return function(*args) if (trace := _current.trace) is None else trace.call(function, args)

    return cast(F, call)


def as_key(value: Any) -> Any:
    """A whole number or a node of data that did not come from a step, as the traced one that it equals.

    A replay then requires that they are equal again, or that they differ again.
    """
    trace = _current.trace
    return value if trace is None or type(value) is Traced else trace.as_key(value)


def is_same(a: Any, b: Any) -> bool:
    """Whether two nests of values are equal to the bit."""
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, np.ndarray | np.generic | float):
        a, b = np.asarray(a), np.asarray(b)
        return (a.shape, a.dtype, a.tobytes()) == (b.shape, b.dtype, b.tobytes())
    if type(a) in _ATOMS or (parts := _parts(a)) is None or (others := _parts(b)) is None:
        return bool(a == b)
    return len(parts[1]) == len(others[1]) and all(map(is_same, parts[1], others[1]))


def _tuple(*items: Any) -> tuple[Any, ...]:
    return items


def _list(*items: Any) -> list[Any]:
    return list(items)


def _parts(value: Any) -> tuple[Callable[..., Any], Sequence[Any]] | None:
    """How to make a container anew, and of what."""
    kind = type(value)
    if kind is tuple or kind is list:
        return _tuple if kind is tuple else _list, value
    if isinstance(value, tuple):
        return kind, value
    if kind is slice:
        return slice, (value.start, value.stop, value.step)
    if kind is dict:
        return dict, [tuple(value.items())]
    if dataclasses.is_dataclass(kind) and kind.__eq__ is not object.__eq__:
        return kind, [getattr(value, field.name) for field in dataclasses.fields(kind)]
    return None


class _Step(NamedTuple):
    function: Callable[..., Any]
    args: tuple[int, ...]
    result: int
    kind: type | None
    """The type of the result, which the stage may have tested. A guard has none: its result is given."""


class Replay(NamedTuple):
    """A finished trace. Its steps read and write `registers`, of which the inputs are the first."""

    registers: list[Any]
    steps: list[_Step]
    distinct: list[int]
    result: int

    def __call__(self, inputs: Sequence[Any]) -> Any:
        """What the stage would give for these inputs, or None if it would have gone another way."""
        values = [*inputs, *self.registers[len(inputs) :]]
        # Where a step fails, the stage itself will say why.
        with contextlib.suppress(Exception), np.errstate(all="ignore"):
            for function, args, result, kind in self.steps:
                value = function(*[values[k] for k in args])
                if type(value) is kind:
                    values[result] = value
                elif kind or not (value is values[result] or is_same(value, values[result])):
                    return None
            if len({values[k] for k in self.distinct}) == len(self.distinct):
                return values[self.result]
        return None


class Trace:
    """Equal whole numbers, and equal nodes, are one `Traced`. So a stage may use them as keys."""

    def __init__(self, inputs: Sequence[Hashable], varying: Sequence[bool]) -> None:
        """The inputs are distinct nodes of data and long lengths. Those that do not vary are pinned."""
        self._values: list[Any] = list(inputs)
        self._is_computed = [True] * len(inputs)
        #: Steps on lengths alone are kept apart. They go first, and refuse most misfits at no cost.
        self._early: list[_Step] = []
        self._late: list[_Step] = []
        self._heavy: set[int] = set()
        self._constants: dict[Hashable, int] = {}
        self._done: dict[Hashable, int] = {}
        self._seen: dict[int, Any] = {}
        self._distinct = {x: k for k, x in enumerate(inputs)}
        self._stand_ins: dict[int, Node] = {}
        self._nodes: dict[Node, int] = {}
        for k, is_varying in enumerate(varying):
            self._seen[k] = Traced(self, k) if is_varying else self.pin(k)
        self.inputs = list(self._seen.values())

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """For one use, which ends with `finish`."""
        _current.trace = self
        try:
            yield
        finally:
            _current.trace = None
            vars(self).clear()  # A traced length may live on in a cache's key.

    def finish(self, result: Any) -> Replay:
        """The replay that gives this nest of values."""
        register, steps = self._register(result), self._early + self._late
        registers = [None if x else value for x, value in zip(self._is_computed, self._values, strict=True)]
        return Replay(registers, steps, list(self._distinct.values()), register)

    def call(self, function: Callable[..., Any], args: Sequence[Any]) -> Any:
        registers = tuple(map(self._register, args))
        if not any(self._is_computed[k] for k in registers):
            return self._evaluate(function, registers)
        if (result := self._compute(function, registers)) not in self._seen:
            self._seen[result] = self._shown(result)
        return self._seen[result]

    def as_key(self, value: int | Node) -> Any:
        if type(value) is int and abs(value) <= SHORT:
            return value
        register = self._constant(value)
        self._seen[register] = value
        return self._first_equal(register)

    def _first_equal(self, register: int) -> Any:
        if (first := self._distinct.setdefault(self._values[register], register)) != register:
            self._guard(operator.eq, (first, register), True)
        return self._seen[first]

    def pin(self, register: int) -> Any:
        """The value, which a replay must find too."""
        return self._guard(_itself, (register,), self._values[register])

    def _guard(self, function: Callable[..., Any], args: tuple[int, ...], value: Any) -> Any:
        if (key := ("guard", function, args)) not in self._done:
            self._done[key] = self._constant(value)
            self._append(_Step(function, args, self._done[key], None))
        return value

    def _append(self, new: _Step) -> None:
        is_light = self._heavy.isdisjoint(new.args) and new.result not in self._heavy
        (self._early if is_light else self._late).append(new)
        if new.kind and not is_light:
            self._heavy.add(new.result)

    def _new(self, value: Any, is_computed: bool) -> int:
        self._values.append(value)
        self._is_computed.append(is_computed)
        return len(self._values) - 1

    def _constant(self, value: Any) -> int:
        key: Any = (type(value), value) if type(value) in (int, str) else id(value)
        if key not in self._constants:
            self._constants[key] = self._new(value, False)
        return self._constants[key]

    def _register(self, value: Any) -> int:
        """A container that holds something traced, or that can be changed, is made anew by each replay."""
        if type(value) is Traced:
            return value._in(self)
        if type(value) is Node:
            return self._graph(value)
        if type(value) in _ATOMS or (parts := _parts(value)) is None:
            return self._constant(value)
        registers = tuple(map(self._register, parts[1]))
        if type(value) in (list, dict):
            return self._run(parts[0], registers)
        if any(self._is_computed[k] for k in registers):
            return self._compute(parts[0], registers)
        if (key := (parts[0], registers)) not in self._constants:
            self._constants[key] = self._new(value, False)
        return self._constants[key]

    def _graph(self, root: Node) -> int:
        for node in postorder([root], self._nodes):
            if type(node.op) is Input:  # One of the stage's own, which two replays must not share.
                raise UntraceableError
            args = (
                *map(self._register, (node.op, node.shape, node.kind)),
                *map(self._nodes.__getitem__, node.args),
            )
            is_computed = any(self._is_computed[k] for k in args)
            self._nodes[node] = self._compute(_node, args) if is_computed else self._constant(node)
        return self._nodes[root]

    def stand_in(self, register: int, make: Callable[[], Node]) -> Node:
        if register not in self._stand_ins:
            self._stand_ins[register] = make()
            self._nodes[self._stand_ins[register]] = register
        return self._stand_ins[register]

    def _compute(self, function: Callable[..., Any], args: tuple[int, ...]) -> int:
        if (function, args) not in self._done:
            self._done[function, args] = self._run(function, args)
        return self._done[function, args]

    def _run(self, function: Callable[..., Any], args: tuple[int, ...]) -> int:
        result = self._new(value := self._evaluate(function, args), True)
        if isinstance(value, np.ndarray | Node) or any(isinstance(self._values[k], Node) for k in args):
            self._heavy.add(result)
        self._append(_Step(function, args, result, type(value)))
        return result

    def _evaluate(self, function: Callable[..., Any], args: tuple[int, ...]) -> Any:
        before, _current.trace = _current.trace, None  # A traced value that came in unseen now raises.
        try:
            return function(*[self._values[k] for k in args])
        except Exception as error:  # The stage might handle it, and no guard would know.
            raise UntraceableError from error
        finally:
            _current.trace = before

    def _shown(self, register: int) -> Any:
        """What the stage gets for a result."""
        value = self._values[register]
        if isinstance(value, _ANSWERS) or (type(value) is int and abs(value) <= SHORT):
            return self.pin(register)
        if type(value) in (tuple, list):
            whole = Traced(self, register)
            return type(value)(whole[k] for k in range(len(whole)))
        self._seen[register] = Traced(self, register)
        if type(value) is int and value not in self._distinct:
            self._guard(_is_long, (register,), True)
        return self._first_equal(register) if type(value) in (int, Node) else self._seen[register]


def _itself(value: Any) -> Any:
    return value


def _node(op: Op, shape: Shape, kind: str, *args: Node) -> Node:
    return intern(op, args, shape, kind)


def _is_long(number: Any) -> bool:
    return type(number) is int and abs(number) > SHORT


def _with_options(function: Callable[..., Any], args: tuple[Any, ...], options: tuple[Any, ...]) -> Any:
    """NumPy's functions and methods that change an array take `out`, or give nothing."""
    if "out" in dict(options) or (result := function(*args, **dict(options))) is None:
        raise UntraceableError
    return result


def _method(name: str, args: tuple[Any, ...], options: tuple[Any, ...]) -> Any:
    return _with_options(getattr(args[0], name), args[1:], options)


def _forward(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *other: (
        NotImplemented if Node in map(type, other) else self._call(function, self, *other)
    )


def _both(function: Callable[..., Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _forward(function), lambda self, other: self._call(function, other, self)


def _pinning(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args, **options: function(pinned(self), *args, **options)


def _refuse(*_: Any) -> NoReturn:
    """A TypeError would not do: a stage may catch that, and go a way that it never goes on real values."""
    raise UntraceableError


class Traced:
    """A number, an array or a node of data. It cannot be changed, and is of no use outside its recording."""

    __slots__ = ("_register", "_trace")

    def __init__(self, trace: Trace, register: int) -> None:
        self._trace, self._register = trace, register

    def _in(self, trace: Trace | None) -> int:
        if trace is not self._trace:
            raise UntraceableError
        return self._register

    def _call(self, function: Callable[..., Any], *args: Any) -> Any:
        self._in(_current.trace)
        return self._trace.call(function, args)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `isinstance`. Every step guards the type of its result."""
        return type(self._trace._values[self._register]) if _current.trace is self._trace else Traced

    def __hash__(self) -> int:
        """Only equal whole numbers and equal nodes are sure to be one `Traced`. Any other key is pinned."""
        is_unique = _current.trace is not self._trace or self.__class__ in (int, Node)
        return object.__hash__(self) if is_unique else hash(pinned(self))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # NumPy would read the memory through `__array_interface__`.
            raise AttributeError(name)
        if not callable(getattr(self._trace._values[self._in(_current.trace)], name)):
            return self._call(getattr, self, name)
        return lambda *args, **options: self._call(_method, name, (self, *args), tuple(options.items()))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        return self._call(_method, method, (ufunc, *args), tuple(options.items()))

    def __array_function__(self, function: Any, _: Any, args: tuple[Any, ...], options: Any) -> Any:
        return self._call(_with_options, function, args, tuple(options.items()))

    def __iter__(self) -> Iterator[Any]:
        return (self[k] for k in range(len(self)))

    def __len__(self) -> int:
        return operator.index(self._call(len, self))

    __bool__, __getitem__ = _forward(bool), _forward(operator.getitem)
    __neg__, __abs__, __invert__ = _forward(operator.neg), _forward(abs), _forward(operator.invert)
    __eq__, __ne__ = _forward(operator.eq), _forward(operator.ne)
    __lt__, __le__ = _forward(operator.lt), _forward(operator.le)
    __gt__, __ge__ = _forward(operator.gt), _forward(operator.ge)
    __add__, __radd__ = _both(operator.add)
    __sub__, __rsub__ = _both(operator.sub)
    __mul__, __rmul__ = _both(operator.mul)
    __truediv__, __rtruediv__ = _both(operator.truediv)
    __floordiv__, __rfloordiv__ = _both(operator.floordiv)
    __mod__, __rmod__ = _both(operator.mod)
    __pow__, __rpow__ = _both(operator.pow)
    __and__, __rand__ = _both(operator.and_)
    __or__, __ror__ = _both(operator.or_)
    __matmul__, __rmatmul__ = _both(operator.matmul)
    __index__, __int__, __float__ = _pinning(operator.index), _pinning(int), _pinning(float)
    __repr__, __str__, __format__ = _pinning(repr), _pinning(str), _pinning(format)
    __array__, __round__ = _pinning(np.asarray), _pinning(round)
    __setitem__ = __pos__ = __divmod__ = __rdivmod__ = __xor__ = __rxor__ = _refuse
    __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = _refuse


def pinned(value: Traced) -> Any:
    return value._trace.pin(value._in(_current.trace))


def stand_in(node: Traced, make: Callable[[], Node]) -> Node:
    """The one node that stands for a traced node in the stage's graphs."""
    return node._trace.stand_in(node._in(_current.trace), make)
