"""A program's data: arguments that stay on the devices, with their rows shared out."""

import functools
import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ppl_logp.compiler.tensor.node import Shape

_FEWEST_ROWS = 1024
"""A shorter array is copied to every device, since it costs less to repeat its work than to gather it."""
_LITERALS = frozenset([0.0, 0.5, 1.0, 2.0, math.inf])
"""The sizes of the numbers that belong to formulas. Any other may have come from the data."""


def local_devices() -> tuple[Any, ...]:
    """All of this host's devices of JAX's default kind, or only the one that `jax.default_device` names."""
    chosen = jax.config.jax_default_device
    return (chosen,) if isinstance(chosen, jax.Device) else tuple(jax.local_devices(backend=chosen))


def sharding(devices: Sequence[Any], axis: int | None = None) -> NamedSharding:
    spec = PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, "rows")
    return NamedSharding(Mesh(np.array(devices), ("rows",)), spec)


def memory_order(array: np.ndarray) -> list[int]:
    """Its axes, from that of the longest stride."""
    return sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))


class Resident:
    """One array on the devices. Its rows are padded to divide evenly, and the program cuts that off."""

    def __init__(self, array: np.ndarray, devices: Sequence[Any], axis: int | None = None) -> None:
        self._array, self.axis, count = array, axis, 1 if axis is None else len(devices)
        self.shape: Shape = array.shape
        padded = tuple(-(-n // count) * count if k == self.axis else n for k, n in enumerate(array.shape))
        is_narrow = array.dtype.kind == "i" and max(-int(array.min()), int(array.max())) < 2**31
        dtype = np.dtype(np.int32) if is_narrow else array.dtype
        self.form = jax.ShapeDtypeStruct(padded, dtype, sharding=sharding(devices, self.axis))
        self.bytes_each = math.prod(padded) * dtype.itemsize // count

    @property
    def is_placed(self) -> bool:
        return "placed" in vars(self)

    @functools.cached_property
    def placed(self) -> Any:
        return jax.make_array_from_callback(self.form.shape, self.form.sharding, self._shard)

    def _shard(self, key: Any) -> np.ndarray:
        part, shape = (
            np.asarray(self._array[key], self.form.dtype),
            self.form.sharding.shard_shape(self.form.shape),
        )
        if part.shape == shape:
            return part
        return np.pad(part, [(0, n - own) for n, own in zip(shape, part.shape, strict=True)])


_RESIDENTS: weakref.WeakValueDictionary[Any, Resident] = weakref.WeakValueDictionary()
"""Programs share an array by its place in memory, which a resident keeps from being used again."""


class Data:
    """Gathers the arrays that a program needs. While it is traced, `arguments` holds their tracers."""

    def __init__(self, devices: tuple[Any, ...]) -> None:
        self.devices, self.residents, self.numbers = devices, list[Resident](), [0.0]
        self.arguments: Sequence[Any] = ()

    def complete(self) -> list[Resident]:
        """The single numbers come last, in one vector."""
        return [*self.residents, Resident(np.array(self.numbers), self.devices)]

    def row_axis(self, shape: Shape) -> int | None:
        """The axis that the devices share. Any choice is right, and XLA moves what it has to."""
        is_shared = len(self.devices) > 1 and max(shape, default=0) >= _FEWEST_ROWS
        return int(np.argmax(shape)) if is_shared else None

    def keep(self, array: np.ndarray, has_rows: bool = False) -> Callable[[], Any]:
        """What gives the array while the program is traced. A matrix and its transpose are one argument."""
        if not array.size or (not array.ndim and (array.dtype.kind != "f" or _is_literal(float(array)))):
            return lambda: jnp.asarray(array)
        if not array.ndim:
            self.numbers.append(float(array))
            return functools.partial(lambda k: self.arguments[-1][k], len(self.numbers) - 1)
        order = memory_order(array)
        stored = array.transpose(order)
        axis = self.row_axis(stored.shape) if has_rows else None
        key = stored.ctypes.data, stored.shape, stored.strides, stored.dtype, self.devices, axis
        if (resident := _RESIDENTS.get(key)) is None:
            resident = _RESIDENTS[key] = Resident(stored, self.devices, axis)
        if resident not in self.residents:
            self.residents.append(resident)
        position = self.residents.index(resident)

        def read() -> Any:
            whole = jax.lax.slice(self.arguments[position], [0] * array.ndim, stored.shape)
            return whole.transpose(np.argsort(order))

        return read


def _is_literal(number: float) -> bool:
    return abs(number) in _LITERALS or math.isnan(number)
