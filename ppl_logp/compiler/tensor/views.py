"""Constants, and views: slices, transposes, diagonals and broadcasts, which move no data."""

import functools
import math
import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ppl_logp.compiler.tensor.formulas import note_formula
from ppl_logp.compiler.tensor.node import DTYPES, FLOAT, ChainRule, Node, Op, Shape, intern, kind_of
from ppl_logp.compiler.tensor.room import require_bytes
from ppl_logp.compiler.tensor.trace import SHORT, Traced, as_key, is_tracing, one_step, pinned, stand_in, step


class Step(NamedTuple):
    """A position along one axis: `start + step * i`, where `i` runs along another tensor's `axis`."""

    start: int
    axis: int = -1
    step: int = 0


Index: TypeAlias = tuple[Step, ...]


class Placement(NamedTuple):
    """Values, and the place in a larger tensor where they go."""

    values: Node
    index: Index  # type: ignore[assignment]


def compose(index: Index, outer: Index) -> Index:
    """`index`, with the axes that drive it driven in turn by `outer`."""
    result = []
    for position in index:
        if position.axis >= 0:
            start, axis, step = outer[position.axis]
            position = Step(position.start + position.step * start, axis, position.step * step)
        result.append(position)
    return tuple(result)


@functools.lru_cache(maxsize=1024)
def aligned(shape: Shape, ndim: int | None = None) -> Index:
    """The index that broadcasts `shape` to `ndim` axes: by default, the identity."""
    shift = 0 if ndim is None else ndim - len(shape)
    return tuple([Step(0) if n == 1 else Step(0, axis + shift, 1) for axis, n in enumerate(shape)])


def row_major(shape: Shape) -> tuple[int, ...]:
    return tuple([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


@one_step
def strided(array: np.ndarray, shape: Shape, index: Index) -> np.ndarray:
    """The NumPy view that an index describes."""
    if not array.ndim:
        return np.ndarray(shape, array.dtype, array, strides=(0,) * len(shape))
    strides = [0] * len(shape)
    for position, stride in zip(index, array.strides, strict=True):
        if position.axis >= 0:
            strides[position.axis] += position.step * stride
    key: Any = (*(slice(position.start, None) for position in index), ...)
    return np.lib.stride_tricks.as_strided(array[key], shape, strides)


def _bits(array: np.ndarray) -> np.ndarray:
    return array.view(np.int64) if array.dtype.kind == "f" else array


def owner_of(array: np.ndarray) -> Any:
    """What holds the array's memory."""
    owner: Any = array
    while (base := getattr(owner, "base", None)) is not None:
        owner = base
    return owner


class Const(Op):
    """Data. Equal contents are one node, so that sharing never depends on where an array came from."""

    SMALL = 2**14
    """So many entries are hashed. With few, the masks of a loop of assignments would all collide.

    No larger array is replayed. A replay outlives its model, so small data lies where nobody can change it.
    """

    def __init__(self, array: np.ndarray):
        is_small = array.size <= self.SMALL
        sample = (array if is_small else array.flat[:: array.size // self.SMALL]).tobytes()
        is_copied = is_small and type(owner_of(array)) is not bytes
        self.array = np.ndarray(array.shape, array.dtype, sample) if is_copied else array
        self._fingerprint = (array.shape, array.dtype.kind, zlib.crc32(sample))
        self.number = array.item() if array.size == 1 else None

    def __hash__(self) -> int:
        return hash(self._fingerprint)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Const) or self._fingerprint != other._fingerprint:
            return False
        if self.array.size <= self.SMALL:
            return self.array.tobytes() == other.array.tobytes()
        return self.array is other.array or bool(np.array_equal(_bits(self.array), _bits(other.array)))

    def __repr__(self) -> str:
        return f"Const({self.array if self.array.ndim == 0 else '...'})"

    def evaluate(self) -> np.ndarray:
        return self.array


_COMMON = (0.0, 0.5, 1.0, 2.0)
_FLOATS, _packed = (float, np.float64), struct.Struct("d").pack


def constant(value: Any, kind: str | None = None) -> Node:
    """A node for an array, which is copied only if small. One that repeats a value becomes a broadcast."""
    if is_tracing():
        node = step(constant, value, kind)
        return _repeated(traced_data(as_key(node.args[0] if node.args else node)), node.shape)
    if type(value) in _FLOATS and kind in (None, FLOAT):
        return _number(FLOAT, _packed(value))
    array = np.asarray(value)
    kind = kind or kind_of(array.dtype)
    if not (shape := array.shape):
        return _number(kind, np.asarray(array, DTYPES[kind]).tobytes())
    if array.size and 0 in array.strides:
        array = array[tuple(slice(None) if stride else slice(1) for stride in array.strides)]
    array = np.asarray(array, DTYPES[kind])
    if array.size and shape:
        bits = _bits(array)
        if bits.item(0) == bits.item(-1) and (bits == bits.item(0)).all():
            array = np.array(array.flat[0])
    return _repeated(intern(Const(array), (), array.shape, kind), shape)


def _repeated(data: Node, shape: Shape) -> Node:
    if data.shape == shape:
        return data
    return intern(View(shape, aligned(data.shape, len(shape))), (data,), shape, data.kind)


@functools.lru_cache(maxsize=1024)
def _number(kind: str, bits: bytes) -> Node:
    """Most constants are the same few numbers."""
    return intern(Const(np.frombuffer(bits, DTYPES[kind]).reshape(())), (), (), kind)


def traced_data(node: Any) -> Node:
    """For a traced node of data, one whose array and number are traced. Any other is itself."""

    def make() -> Node:
        if step(_is_common, node):
            return pinned(node)
        op = object.__new__(Const)
        vars(op).update(array=node.op.array, number=node.op.number, _fingerprint=node)
        return Node(op, (), node.shape, node.kind)

    return stand_in(node, make) if type(node) is Traced else node


def _is_common(node: Node) -> bool:
    """Whether the compiler writes such a number itself, and may compare nodes to find it."""
    number = number_of(node)
    if number is None:
        return not node.size
    return (
        abs(number) <= SHORT if node.kind != FLOAT else not abs(number) < math.inf or abs(number) in _COMMON
    )


def full(shape: Shape, number: float, kind: str = FLOAT) -> Node:
    return broadcast_to(constant(number, kind), shape)


def is_data(node: Node) -> bool:
    return type(node.op) is Const or (type(node.op) is View and type(node.args[0].op) is Const)


def data_of(node: Node) -> np.ndarray | None:
    """The node's value if it depends on no input."""
    if isinstance(node.op, Const):
        return node.op.array
    if isinstance(node.op, View) and isinstance(node.args[0].op, Const):
        return strided(node.args[0].op.array, node.op.shape, node.op.index)
    return None


def number_of(node: Node) -> Any:
    """The node's value as a Python number if it is one constant throughout, else None."""
    op = node.args[0].op if type(node.op) is View else node.op
    return op.number if type(op) is Const else None


def _require_room(shape: Shape, kind: str) -> None:
    """A table of all pairs is followed by others, and by its factor."""
    is_square = len(shape) == 2 and shape[0] == shape[1]
    needed = math.prod(shape) * DTYPES[kind].itemsize * (3 if is_square else 1)
    require_bytes(needed, lambda: f"Work on a table of data of shape {shape}", is_square)


def make(op: Op, args: Sequence[Node], shape: Shape, kind: str) -> Node:
    """The node for an op that does not simplify. Work on data alone is done here, once."""
    if 0 in shape:
        return constant(np.empty(shape, DTYPES[kind]))
    if all(map(is_data, args)):
        if shape and not isinstance(op, View):
            _require_room(shape, kind)
        return note_formula(constant(evaluated(op, *map(data_of, args)), kind), op, args)
    return intern(op, tuple(args), shape, kind)


@one_step
@np.errstate(all="ignore")
def evaluated(op: Op, *arrays: Any) -> Any:
    return op.evaluate(*arrays)


@dataclass(frozen=True)
class View(Op):
    """`result[i] = argument[index(i)]`. An axis of the result that drives no position is broadcast."""

    shape: Shape
    index: Index

    @property
    def repeated_axes(self) -> tuple[int, ...]:
        driving = {position.axis for position in self.index}
        return tuple(axis for axis, n in enumerate(self.shape) if n > 1 and axis not in driving)

    def build(self, base: Node) -> Node:
        return view(base, self.shape, self.index)

    def evaluate(self, array: Any) -> np.ndarray:
        return strided(np.asarray(array), self.shape, self.index)

    def pullback(self, node: Node, cotangent: Node, wanted: Sequence[bool], chain: ChainRule) -> list[Any]:
        return [Placement(cotangent, self.index)]


def view(base: Node, shape: Shape, index: Sequence[Step]) -> Node:
    if 0 in shape:
        return constant(np.empty(shape, DTYPES[base.kind]))
    index = compose(tuple(index), aligned(shape)) if index else ()
    if isinstance(base.op, View):
        index, base = compose(base.op.index, index), base.args[0]
    if shape == base.shape and index == aligned(shape):
        return base
    return base.op.viewed(base, shape, index) or make(View(shape, index), [base], shape, base.kind)


def broadcast_to(node: Node, shape: Shape) -> Node:
    if node.shape == shape:
        return node
    trailing = zip(node.shape[::-1], shape[::-1], strict=False)
    if node.shape and (node.ndim > len(shape) or any(n not in (1, m) for n, m in trailing)):
        raise ValueError(f"shape {node.shape} cannot be broadcast to {shape}")
    return view(node, shape, aligned(node.shape, len(shape)))


def compact(node: Node) -> Node:
    """The smallest node that broadcasts to this one."""
    op = node.op
    if not node.shape or (type(op) is not View and node.shape[0] != 1):
        return node
    if type(op) is View and not op.index:  # One number throughout, which is the commonest by far.
        return node.args[0]
    repeated = op.repeated_axes if type(op) is View else ()
    shape = tuple([1 if axis in repeated else n for axis, n in enumerate(node.shape)])
    lead = next((axis for axis, n in enumerate(shape) if n != 1), len(shape))
    if not lead and not repeated:
        return node
    return view(node, shape[lead:], aligned(shape, len(shape) - lead))


def transpose(node: Node, order: Sequence[int | None] | None = None) -> Node:
    """Axes in a new order, by default reversed. None adds an axis; one left out must have length 1."""
    order = list(reversed(range(node.ndim)) if order is None else order)
    if any(n != 1 and axis not in order for axis, n in enumerate(node.shape)):
        raise ValueError(f"an axis of shape {node.shape} that is not of length 1 cannot be dropped")
    index = [Step(0, order.index(axis), 1) if axis in order else Step(0) for axis in range(node.ndim)]
    return view(node, tuple([1 if axis is None else node.shape[axis] for axis in order]), index)


def move_axis(node: Node, source: int, target: int) -> Node:
    order = [axis for axis in range(node.ndim) if axis != source]
    return transpose(node, [*order[:target], source, *order[target:]])


@one_step
def _span(length: int, key: slice) -> tuple[int, int, int]:
    span = range(length)[key]
    return span.start, span.step, len(span)


def index_of(shape: Shape, key: Sequence[int | slice | None]) -> tuple[Shape, Index]:
    """The result's shape and the index for NumPy's basic indexing with `key`."""
    result: list[int] = []
    index: list[Step] = []
    given = sum(entry is not None for entry in key)
    for entry in [*key, *[slice(None)] * (len(shape) - given)]:
        if entry is None:
            result.append(1)
            continue
        length = shape[len(index)]
        if isinstance(entry, slice):
            start, stride, count = _span(length, entry)
            index.append(Step(start, len(result), stride))
            result.append(count)
        elif -length <= entry < length:
            index.append(Step(entry % length))
        else:
            raise IndexError(f"index {entry} is out of range for an axis of length {length}")
    return tuple(result), tuple(index)


def subscript(node: Node, *key: int | slice | None) -> Node:
    """`node[key]`, for integers, slices and None."""
    return view(node, *index_of(node.shape, key))


def diagonal(node: Node, offset: int = 0, first: int = 0, second: int = 1) -> Node:
    """As `numpy.diagonal`: the diagonal is the last axis of the result."""
    others = [axis for axis in range(node.ndim) if axis not in (first, second)]
    starts = {first: max(-offset, 0), second: max(offset, 0)}
    length = max(0, min(node.shape[axis] - start for axis, start in starts.items()))
    index = [
        Step(starts[axis], len(others), 1) if axis in starts else Step(0, others.index(axis), 1)
        for axis in range(node.ndim)
    ]
    return view(node, (*(node.shape[axis] for axis in others), length), index)
