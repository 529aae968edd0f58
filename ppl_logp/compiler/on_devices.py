"""A log density and its gradient on JAX's devices, behind the interface of the native function."""

import importlib.util
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl_logp.compiler.native.executable import Executable
from ppl_logp.compiler.value_grad import ValueGradFunction, latents_of, notes_of
from ppl_logp.messages import warn

if TYPE_CHECKING:
    from ppl_logp.compiler.xla.lanes import Lanes

NEEDS_JAX = 'backend="jax" needs JAX, which is not installed: pip install "ppl_logp[jax]"'


def has_jax() -> bool:
    return importlib.util.find_spec("jax") is not None


def new_lanes(width: int, **options: Any) -> "Lanes":
    """Room on the devices for so many chains at once. It says if those are only the processor."""
    if not has_jax():
        raise ImportError(NEEDS_JAX)
    from ppl_logp.compiler.xla.lanes import Lanes
    from ppl_logp.compiler.xla.program import lacks_gpu

    if lacks_gpu((lanes := Lanes(width, **options)).devices):
        warn('JAX finds no GPU, so backend="jax" runs on the CPU, where the default is usually quicker.')
    return lanes


class DeviceFunction(ValueGradFunction):
    """`f(q)` of the density that `native` was compiled from, after all its transformations."""

    def __init__(self, native: ValueGradFunction, lanes: "Lanes | None" = None) -> None:
        self._source, self._on_devices = native, (lanes or new_lanes(1)).function(native.bound())
        self.ndim, self._latents = native.ndim, latents_of(native)

    def __call__(self, q: Any) -> tuple[float, np.ndarray]:
        return self._on_devices(self._as_point(q))

    def is_current(self) -> bool:
        return self._source.is_current()

    def explain(self) -> str:
        """The rewrites that fired, what was done once, the devices' memory, and each call to the host."""
        return "\n".join([*notes_of(self._source), *self._on_devices.program.describe()])

    @property
    def _native(self) -> Executable:
        raise ValueError("The 'jax' back end has no native code of its own.")

    @property
    def address(self) -> int:
        return self._on_devices.address

    @property
    def cost(self) -> float:
        return self._on_devices.cost

    def new_workspace(self, threads: int = 1) -> Any:
        return self._on_devices.new_workspace()


def placed_on(lanes: "Lanes | None", function: ValueGradFunction) -> ValueGradFunction:
    """The function on those lanes, if there are any and it is not there already."""
    return (
        function if lanes is None or isinstance(function, DeviceFunction) else DeviceFunction(function, lanes)
    )
