"""What `backend=` and `split_rows=` ask of a fit."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

from ppl_logp.compiler.on_devices import NEEDS_JAX, has_jax, new_lanes
from ppl_logp.inference.mcmc.hosts import across_hosts
from ppl_logp.inference.mcmc.job import Job
from ppl_logp.messages import warn


def asks_for_devices(backend: Any, split_rows: Any, executor: Any) -> bool:
    """PyMC's other back ends only say how to compute, and so does this one unless rows are split."""
    is_asked = isinstance(backend, str) and backend.lower() == "jax"
    if split_rows is not None:
        if not is_asked or executor is not None:
            raise ValueError('split_rows= needs backend="jax", and no executor=')
        if not has_jax():
            raise ImportError(NEEDS_JAX)
    elif is_asked and not has_jax():
        warn(f"{NEEDS_JAX}. The default back end runs this fit.")
        return False
    return is_asked


def placed(job: Job, split_rows: Any, executor: Any) -> AbstractContextManager[Job | None]:
    """The job with room on the devices, if it has any here. A host that only lends its rows gets None."""
    if split_rows is not None:
        if job.options.tempering:
            raise ValueError("tempering=True needs all the rows on one host, so it does not take split_rows=")
        return across_hosts(job, _names(split_rows))
    if job.options.on_devices and executor is None:
        return nullcontext(replace(job, lanes=new_lanes(job.options.lanes)))
    return nullcontext(job)


def _names(split_rows: Any) -> list[str]:
    items = (
        split_rows if isinstance(split_rows, Iterable) and not hasattr(split_rows, "name") else [split_rows]
    )
    names: list[Any] = [split_rows] if isinstance(split_rows, str) else [getattr(x, "name", x) for x in items]
    if not names or not all(isinstance(name, str) for name in names):
        raise TypeError(
            f"split_rows must name one or more observed variables or Potentials, not {split_rows!r}"
        )
    return names
