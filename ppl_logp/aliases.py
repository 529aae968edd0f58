"""PyMC's module paths and ArviZ's functions as attributes of the package, and errors for what is not."""

import sys
from difflib import get_close_matches
from dis import opname
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any

from ppl_logp.migration import advice_on

#: PyMC's paths. Each is a view of the package's top level, where a module of our own does not have the name.
PATHS = """
backends backends.arviz backends.base data distributions distributions.censored distributions.continuous
distributions.custom distributions.discrete distributions.dist_math distributions.distribution
distributions.mixture distributions.multivariate distributions.timeseries distributions.transforms
distributions.truncated exceptions func_utils gp.util logprob logprob.basic logprob.utils math model
model.core model.fgraph model.transform model.transform.basic model.transform.conditioning
model.transform.optimization model_graph plots pytensorf sampling sampling.deterministic sampling.forward
sampling.mcmc stats stats.log_density step_methods step_methods.compound step_methods.hmc step_methods.hmc.hmc
step_methods.hmc.nuts step_methods.metropolis step_methods.slicer tuning tuning.starting variational
variational.approximations variational.inference variational.opvi variational.updates
""".split()  # noqa: SIM905
#: Those in the table of what we lack. They import, so that using them gives its advice.
LACKING = """
blocking dims distributions.shape_utils initial_point logprob.abstract printing progress_bar sampling.jax
smc smc.kernels step_methods.arraystep step_methods.hmc.quadpotential testing util vartypes
""".split()  # noqa: SIM905
#: PyMC's second paths to modules that we have.
SAME = {"gp.gp": "gp", "logprob.transforms": "distributions.transforms", "ode.ode": "ode"}
SAME["variational.callbacks"] = "sampling.callbacks"
_ARVIZ = ("plot_", "loo", "psense")
_ARVIZ_NAMES = ("bfmi", "compare", "ess", "eti", "hdi", "mcse", "r2_score", "rhat", "summary", "waic")
_RENAMED_IN_ARVIZ = {"plot_posterior": "plot_dist", "plot_ppc": "plot_ppc_dist", "plot_kde": "plot_dist"}


def install(package: ModuleType) -> None:
    """Only the package's own modules and names are touched."""
    for path in [*PATHS, *LACKING]:
        name = f"{package.__name__}.{path}"
        parent, _, leaf = name.rpartition(".")
        own = PathFinder.find_spec(name, getattr(sys.modules[parent], "__path__", []))
        if own is not None and own.has_location:
            import_module(name)
        else:
            sys.modules[name] = module_from_spec(ModuleSpec(name, None))
            if path in PATHS:
                setattr(sys.modules[parent], leaf, sys.modules[name])
        vars(sys.modules[name])["__getattr__"] = partial(_find, package, path)
    for path, same in SAME.items():
        parent, _, leaf = (name := f"{package.__name__}.{path}").rpartition(".")
        sys.modules[name] = vars(sys.modules[parent])[leaf] = sys.modules[f"{package.__name__}.{same}"]
    vars(package)["__getattr__"] = partial(_find, package, "")


def _find(package: ModuleType, path: str, name: str) -> Any:
    message = f"module {f'{package.__name__}.{path}'.rstrip('.')!r} has no attribute {name!r}"
    if name.startswith("_"):
        raise AttributeError(message)
    if name in package.__all__ and not isinstance(found := vars(package)[name], ModuleType):
        return found
    places = (path, path.partition(".")[0]) if path in LACKING else (f"{path}.{name}", name)
    if advice := next(filter(None, map(advice_on, places)), ""):
        # `from ... import` would replace an AttributeError with one of its own, without the advice.
        caller = sys._getframe(1)
        is_import = opname[caller.f_code.co_code[caller.f_lasti]] == "IMPORT_FROM"
        raise (ImportError if is_import else AttributeError)(f"{message}. {advice}")
    if path in ("stats", "plots") or (not path and (name in _ARVIZ_NAMES or name.startswith(_ARVIZ))):
        return _from_arviz(name, message)
    raise AttributeError(message + _hint(package, path, name))


def _from_arviz(name: str, message: str) -> Any:
    arviz = import_module("arviz")
    if name in dir(arviz):
        return getattr(arviz, name)
    guesses = (
        [_RENAMED_IN_ARVIZ[name]] if name in _RENAMED_IN_ARVIZ else get_close_matches(name, dir(arviz), 1)
    )
    hint = f": did you mean {guesses[0]!r}?" if guesses else ""
    raise AttributeError(f"{message}, nor has ArviZ {arviz.__version__}{hint}")


def _hint(package: ModuleType, path: str, name: str) -> str:
    if name in package.math.__all__:
        return f": use ppl_logp.math.{name}"
    if path == "math" and name in dir(import_module("pytensor.tensor")):
        return f": use pytensor.tensor.{name}"
    known = getattr(sys.modules.get(f"{package.__name__}.{path}"), "__all__", package.__all__)
    return next((f": did you mean {guess!r}?" for guess in get_close_matches(name, known, 1, 0.8)), "")
