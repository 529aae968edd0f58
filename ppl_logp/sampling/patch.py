"""Making `pymc.sample` run on ppl_logp."""

import inspect
from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from types import FunctionType
from typing import Any

import numpy as np

from ppl_logp.compiler import FallbackWarning
from ppl_logp.compiler.on_devices import has_jax
from ppl_logp.inference.recorder import recorder_for
from ppl_logp.messages import suggest, warn
from ppl_logp.problem.scheme import Assignment, scheme_of
from ppl_logp.samplers.settings import HOW_OF_NUTS
from ppl_logp.sampling.front_ends import front_end_for
from ppl_logp.sampling.mcmc import IDATA_KWARGS, sample
from ppl_logp.sampling.options import asked_in
from ppl_logp.sampling.steps import NUTS_ARGUMENTS, STEP_ARGUMENTS, read_steps

_SHARED = ["model", "draws", "tune", "chains", "cores", "target_accept", "initvals", "var_names"]
_SHARED += [
    "progressbar",
    "quiet",
    "compute_convergence_checks",
    "idata_kwargs",
    "callback",
    "discard_tuned_samples",
]
_ONLY_OURS = ["metric", "reparameterize", "marginalize", "tempering", "store", "executor", "split_rows"]
#: Any value but PyMC's default asks for something that we do not give.
_DEFAULTS_ONLY = {
    "keep_warning_stat": "our statistics hold no warnings",
    "return_inferencedata": "our MultiTrace is not PyMC's class",
    "trace": "we write to no trace backend",
}

#: A copy of PyMC's own function, while the patch is on.
_original: FunctionType | None = None


def patch_pymc() -> AbstractContextManager[Any]:
    """Make `pymc.sample` run on ppl_logp, until `unpatch_pymc()` or the end of a `with` block.

    What ppl_logp cannot run goes to PyMC's own sampler, with a `FallbackWarning` that says why.
    """
    global _original
    from pymc.sampling.mcmc import sample as theirs

    undo = ExitStack()
    if _original is None:
        # The function object stays, so whoever holds it follows the patch, and lets go of it again.
        _original = FunctionType(theirs.__code__, theirs.__globals__, theirs.__name__, theirs.__defaults__)
        _original.__kwdefaults__ = theirs.__kwdefaults__
        theirs.__signature__, theirs.__code__ = inspect.signature(theirs), _entry.__code__
        undo.callback(unpatch_pymc)
    return undo


def unpatch_pymc() -> None:
    """Give `pymc.sample` back to PyMC."""
    global _original
    if _original is not None:
        from pymc.sampling.mcmc import sample as theirs

        theirs.__code__, _original = _original.__code__, None
        del theirs.__signature__


def _entry(*args: Any, **kwargs: Any) -> Any:
    """Its code runs among the globals of PyMC's module."""
    from ppl_logp.sampling.patch import _sample

    return _sample(args, kwargs)


def _sample(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    import pymc

    assert (theirs := _original) is not None
    parameters = (signature := inspect.signature(theirs)).parameters
    given = signature.bind(*args, **kwargs).arguments
    given |= given.pop("kwargs", {})
    steps = {method.name for method in pymc.step_methods.STEP_METHODS} - {"nuts"}
    known = [
        *parameters,
        *HOW_OF_NUTS,
        *NUTS_ARGUMENTS,
        *_SHARED,
        *_ONLY_OURS,
        *steps,
        *STEP_ARGUMENTS,
        "Emax",
    ]
    for name in given.keys() - known:
        raise TypeError(f"sample has no argument {name!r}{suggest(name, known)}")
    given["model"] = pymc.modelcontext(given.get("model"))
    try:
        for name in given:
            if name in _DEFAULTS_ONLY and given[name] not in (parameters[name].default,):
                raise NotImplementedError(f"{name}= was given, and {_DEFAULTS_ONLY[name]}")
            if name in (*steps, "Emax") and name not in STEP_ARGUMENTS:
                raise NotImplementedError(f"{name}= was given, which our NUTS does not take")
        ours = _our_arguments(given)
        asked = replace(read_steps(given.get("step"), given)[1], marginalize=given.get("marginalize", True))
        _compile(given["model"], given.get("var_names"), asked)
    except Exception as error:
        if isinstance(error, Warning | MemoryError) or not given.keys().isdisjoint(_ONLY_OURS):
            raise
        message = f"PyMC's own sampler runs this fit, since ppl_logp cannot: {error}"
    else:
        return sample(**ours)
    warn(message, FallbackWarning)
    return theirs(*args, **kwargs)


def _our_arguments(given: Mapping[str, Any]) -> dict[str, Any]:
    ours = {name: given[name] for name in (*_SHARED, *_ONLY_OURS) if name in given}
    ours |= {name: given[name] for name in ("step", *NUTS_ARGUMENTS) if name in given}
    if "backend" in given and (has_jax() or "split_rows" in given):
        ours["backend"] = given["backend"]
    for name in asked_in(given.get("idata_kwargs")).keys() - IDATA_KWARGS:
        raise NotImplementedError(f"idata_kwargs asks for {name!r}")
    if given.get("draws") == 0:
        raise NotImplementedError("no draws are asked for")
    if given.get("chains") is None:  # PyMC takes their number from the cores.
        initvals, cores = given.get("initvals"), given.get("cores") or 4
        ours["chains"] = len(initvals) if isinstance(initvals, list | tuple) else max(2, cores)
    seed = given.get("random_seed")
    if isinstance(seed, list | tuple | np.ndarray) and len(seed) != ours["chains"]:
        seed = np.random.default_rng(seed)
    return ours | {"random_seed": seed}


def _compile(model: Any, var_names: Any, asked: Assignment) -> None:
    """Raises what we cannot do with the model. A mistake in the arguments is left for the fit to name."""
    front_end = front_end_for(model, "sample")
    if var_names is not None:
        recordable = {x.name for x in model.unobserved_RVs}
        var_names = [x for x in var_names if getattr(x, "name", x) in recordable] or model.free_RVs
    problem = front_end.problem(var_names, [None], [0], jacobian=True)
    scheme_of(problem.density, asked).function  # noqa: B018
    recorder_for(problem)
