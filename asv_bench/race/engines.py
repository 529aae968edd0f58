"""Each engine behind one interface. A library is imported only by its adapter, as part of the first fit."""

import functools
import importlib
import json
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from .cmdstan import Stan
from .entrants import OURS, program
from .schedule import DRAWS

__all__ = ["ADAPTERS", "CORES", "Adapter"]

CORES = 2
_QUIET = {"progressbar": False, "compute_convergence_checks": False}

Collect = Callable[[], tuple[dict[str, np.ndarray], int]]
"""Gives each variable's draws, shaped (chain, draw, ...), and the number of divergences."""


class Adapter:
    version = ""
    is_discrete = False
    excused_seconds = 0.0
    """Of the start, those that the first fit does not count."""

    def prepare(self, setting: str) -> None:
        """Compile and load all that `sample` needs."""

    def sample(self, setting: str, seed: int, chains: int) -> tuple[Collect, float | None]:
        """The second is the engine's own time for warm-up and sampling, where the call's would be unfair."""
        raise NotImplementedError

    def gradient_seconds(self) -> float:
        raise NotImplementedError


def _collect(result: Any) -> Collect:
    def collect() -> tuple[dict[str, np.ndarray], int]:
        divergences = int(np.sum(result.sample_stats.get("diverging", 0)))
        return {name: x.values for name, x in result.posterior.data_vars.items()}, divergences

    return collect


class _OfModel(Adapter):
    """An engine that is given the model as the suite declares it."""

    library, package = "pymc", ""

    def __init__(self, name: str, folder: Path, started: float) -> None:
        from benchmarks import suite

        self.pm = importlib.import_module("pymc" if name in suite.DOWNSTREAM else self.library)
        self.model = suite.build(self.pm, name)
        self.names, self.is_discrete = suite.recorded(name, self.model), bool(self.model.discrete_value_vars)
        if name in suite.DOWNSTREAM:
            self.excused_seconds = time.time() - started
        self.version = version(self.package)


class _Ours(_OfModel):
    library = package = OURS

    def prepare(self, setting: str) -> None:
        """A whole fit, since warm-up compiles the coordinates that it chooses."""
        self.sample(setting, 0, 4)

    def sample(self, setting: str, seed: int, chains: int) -> tuple[Collect, None]:
        import ppl_logp

        options = {"chains": chains, "cores": CORES, "random_seed": seed, "var_names": self.names}
        return _collect(ppl_logp.sample(DRAWS, model=self.model, **options, **_QUIET)), None

    def gradient_seconds(self) -> float:
        from benchmarks.suite.measures import gradient_seconds

        return gradient_seconds(self.model.value_and_grad())


class _PyMC(_OfModel):
    """NUTS beside Metropolis or Gibbs steps."""

    package = "pymc"

    def prepare(self, setting: str) -> None:
        self._sample(2, tune=2, chains=1, random_seed=0)

    def sample(self, setting: str, seed: int, chains: int) -> tuple[Collect, float]:
        result = self._sample(DRAWS, chains=chains, cores=CORES, random_seed=seed)
        return _collect(result), result.sample_stats.attrs["sampling_time"]

    def _sample(self, draws: int, **options: Any) -> Any:
        return self.pm.sample(draws, model=self.model, nuts_sampler="pymc", **options, **_QUIET)


@functools.cache
def _nutpie_loop() -> Any:
    import numba

    @numba.njit
    def loop(callback: Any, q: Any, gradient: Any, logp: Any, data: Any, count: int) -> None:
        for _ in range(count):
            if callback(q.size, q.ctypes, gradient.ctypes, logp.ctypes, data.ctypes.data):
                raise ValueError("The density is not finite where it is to be timed.")

    return loop


class _Nutpie(_OfModel):
    package = "nutpie"

    def __init__(self, name: str, folder: Path, started: float) -> None:
        super().__init__(name, folder, started)
        import nutpie

        # nutpie splits a dim's name at commas, which Bambi's terms have.
        model = self.model
        model.add_coords({dim.replace(",", ""): x for dim, x in model.coords.items() if "," in dim})
        for variable, dims in model.named_vars_to_dims.items():
            model.named_vars_to_dims[variable] = tuple(dim and dim.replace(",", "") for dim in dims)
        self.compiled = nutpie.compile_pymc_model(model, var_names=self.names)
        self._sample = functools.partial(nutpie.sample, self.compiled, progress_bar=False, save_warmup=False)

    def prepare(self, setting: str) -> None:
        self._sample(draws=2, tune=2, chains=1, seed=0, maxdepth=1)

    def sample(self, setting: str, seed: int, chains: int) -> tuple[Collect, None]:
        return _collect(
            self._sample(draws=DRAWS, chains=chains, cores=CORES, seed=seed, adaptation=setting)
        ), None

    def gradient_seconds(self) -> float:
        from benchmarks.suite.measures import least_seconds, point

        callback, q = self.compiled.compiled_logp_func.ctypes, point(self.compiled.n_dim)
        data = self.compiled.user_data.reshape(1).view(np.uint8)
        return least_seconds(
            functools.partial(_nutpie_loop(), callback, q, np.empty_like(q), np.empty(1), data)
        )


class _NumPyro(_OfModel):
    """Its NUTS on PyMC's graph. `MCMC.run` compiles on every call, so a whole chain is compiled ahead."""

    package = "numpyro"

    def __init__(self, name: str, folder: Path, started: float) -> None:
        super().__init__(name, folder, started)
        import numpyro
        from pymc.sampling.jax import get_jaxified_graph

        numpyro.set_host_device_count(CORES)
        numpyro.enable_x64()
        model = self.model
        self.names = self.names or [x.name for x in model.unobserved_RVs]
        outputs = {x.name: x for x in model.unobserved_value_vars}
        self.logp = get_jaxified_graph(model.value_vars, [model.logp()])
        self.record = get_jaxified_graph(model.value_vars, [outputs[name] for name in self.names])
        point = model.initial_point()
        self.centre, self.compiled = [point[x.name] for x in model.value_vars], {}

    def _chains(self, seed: int, first: int) -> tuple[Any, list[np.ndarray]]:
        """Keys and starts for a chain on each device. The starts are jittered as PyMC's are."""
        rng = np.random.default_rng([seed, first])
        starts = [x + rng.uniform(-1, 1, (CORES, *x.shape)) for x in self.centre]
        return rng.integers(2**32, size=(CORES, 2), dtype=np.uint32), starts

    def prepare(self, setting: str) -> None:
        import jax
        from numpyro.infer import MCMC, NUTS

        def chain(key: Any, start: Any) -> Any:
            kernel = NUTS(potential_fn=lambda q: -self.logp(*q)[0], dense_mass=setting == "dense")
            mcmc = MCMC(kernel, num_warmup=1000, num_samples=DRAWS, progress_bar=False)
            mcmc.run(key, init_params=start)
            draws = jax.lax.map(lambda q: self.record(*q), mcmc.get_samples())
            return draws, mcmc.get_extra_fields()["diverging"].sum()

        self.compiled[setting] = jax.pmap(chain).lower(*self._chains(0, 0)).compile()

    def sample(self, setting: str, seed: int, chains: int) -> tuple[Collect, None]:
        import jax

        runs = [
            jax.device_get(self.compiled[setting](*self._chains(seed, k))) for k in range(0, chains, CORES)
        ]
        draws, divergences = jax.tree.map(lambda *parts: np.concatenate(parts), *runs)
        return lambda: (dict(zip(self.names, draws, strict=True)), int(divergences.sum())), None


class _OfProgram(Adapter):
    """An engine that is given the Stan program, and the inputs that the race has left in `folder`."""

    def __init__(self, folder: Path) -> None:
        self.inputs = json.loads((folder / "inputs.json").read_text())

    def _as_in_model(self, draws: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        names = {name: self.inputs["names"].get(name, name) for name in draws if not name.endswith("__")}
        return {new: draws[old] for old, new in names.items() if new}


class _Stanli(_OfProgram):
    def __init__(self, name: str, folder: Path, started: float) -> None:
        super().__init__(folder)
        import stanli

        self.model = stanli.Model(stan_file=str(program(name)), data=self.inputs["data"], fast_math=True)
        self.start = self.inputs["start"] and self.model.unconstrain(self.inputs["start"])
        self.version = version("stanli")

    def sample(self, setting: str, seed: int, chains: int) -> tuple[Collect, None]:
        options = {"parallel_chains": CORES, "metric": f"{setting}_e", "inits": self.start, "refresh": 0}
        fit = self.model.sample(chains=chains, samples=DRAWS, seed=seed, **options)
        return lambda: (
            self._as_in_model({x: fit.draws(x) for x in fit.variables}),
            int(fit.divergences.sum()),
        ), None


class _CmdStan(_OfProgram):
    def __init__(self, name: str, folder: Path, started: float) -> None:
        super().__init__(folder)
        self.stan = Stan(Path(self.inputs["executable"]), self.inputs, folder)
        self.version = self.stan.version()

    def sample(self, setting: str, seed: int, chains: int) -> tuple[Collect, float]:
        method = (
            f"sample num_samples={DRAWS} algorithm=hmc metric={setting}_e random seed={seed} {self.stan.init}"
        )

        def lane(first: int) -> float:
            for k in range(first, chains, CORES):
                self.stan.run(f"{method} id={k + 1}", f"chain{k}")
            return sum(self.stan.own_seconds(f"chain{k}") for k in range(first, chains, CORES))

        def collect() -> tuple[dict[str, np.ndarray], int]:
            each = [self.stan.variables(f"chain{k}") for k in range(chains)]
            draws = {name: np.array([chain[name] for chain in each]) for name in each[0]}
            return self._as_in_model(draws), int(draws["divergent__"].sum())

        with ThreadPoolExecutor(CORES) as pool:
            return collect, max(pool.map(lane, range(CORES)))


ADAPTERS: dict[str, Callable[[str, Path, float], Adapter]] = {
    OURS: _Ours,
    "pymc": _PyMC,
    "nutpie": _Nutpie,
    "numpyro": _NumPyro,
    "stanli": _Stanli,
    "cmdstan": _CmdStan,
}
