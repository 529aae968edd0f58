"""The JAX back end on its default device, at a tenth of the race's sizes. It is skipped without JAX."""

import time
import warnings

import ppl_logp as ppl
from ppl_logp.compiler.on_devices import DeviceFunction, has_jax, new_lanes

from .suite import large
from .suite.measures import least_seconds, point
from .trial import cases


class OnDevices:
    params = cases(large.ROWS)
    param_names = ("model",)
    unit = "seconds"
    timeout = 300

    def setup(self, name: str) -> None:
        if not has_jax():
            raise NotImplementedError("JAX is not installed")
        warnings.filterwarnings("ignore", "JAX finds no GPU")
        native = large.build(ppl, name, large.simulate(name, large.ROWS[name] // 10)).value_and_grad()
        lanes, start = new_lanes(4), time.perf_counter()
        self.function = DeviceFunction(native, lanes)
        self.seconds = time.perf_counter() - start

    def track_compilation(self, name: str) -> float:
        return self.seconds

    def track_gradient_of_four_chains(self, name: str) -> float:
        q = point(self.function.ndim)
        return least_seconds(lambda count: [self.function(q) for _ in range(count)], repeats=5)
