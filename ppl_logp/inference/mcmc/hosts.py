"""A fit whose rows are split among hosts: each has the same model, with its own rows of some likelihoods."""

import hashlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl_logp.compiler.on_devices import DeviceFunction, new_lanes
from ppl_logp.compiler.value_grad import ValueGradFunction
from ppl_logp.inference.mcmc.job import Job
from ppl_logp.messages import list_names, suggest, warn
from ppl_logp.problem import Factor, JointDensity, Problem
from ppl_logp.problem.scheme import scheme_of

if TYPE_CHECKING:
    from ppl_logp.compiler.xla.hosts import Hosts

#: What the hosts must agree on, in the order of `_digests`.
_SHARED = (
    "the names or shapes of the free variables",
    "the labels of the free variables' dimensions",
    "the model's factors",
    "split_rows",
    "the number of chains",
)


@dataclass(frozen=True, eq=False)
class _OfAllHosts(JointDensity):
    """Its factors are those of this host, and its function adds the other hosts' rows."""

    is_whole = False

    def value_and_grad(self, backend: str = "llvm", exclude: tuple[str, ...] = ()) -> ValueGradFunction:
        return self.cached["function"]


@contextmanager
def across_hosts(job: Job, names: Collection[str]) -> Iterator[Job | None]:
    """On the first host, the job with every host's rows. Another serves it to its end, and gets None."""
    from ppl_logp.compiler.xla.hosts import Hosts, failure_of

    hosts, density = Hosts(), job.problem.density
    lanes = new_lanes(job.options.lanes, wrap=hosts.sharing)
    try:
        split = _split_factors(job, names)
        own = JointDensity(density.free, tuple(split), density.summation) if hosts.index else density
        function = DeviceFunction(own.value_and_grad(), lanes)
    except BaseException:
        hosts.gathered(np.ones(1))
        raise
    for host in np.flatnonzero(hosts.gathered(np.zeros(1))):
        raise failure_of(int(host))
    _check_agreement(hosts, job, split)
    if hosts.index:
        hosts.serve()
        yield None
        return
    whole = _OfAllHosts(density.free, density.factors, density.summation)
    whole.cached["function"] = function
    try:
        yield replace(job, problem=job.problem.rebuilt(density=whole), lanes=lanes)
    except BaseException as error:
        hosts.release(error)
        raise
    hosts.release()


def _split_factors(job: Job, names: Collection[str]) -> list[Factor]:
    density = job.problem.density
    free = {x.name for x in density.free}
    scored = {
        name: x for x in density.factors if x.role in ("likelihood", "potential") and (name := _name_in(x))
    }
    for name in names:
        if f"{name.removesuffix('_observed')}_unobserved" in free:
            raise ValueError(
                f"split_rows names {name!r}, whose gaps are imputed, but free variables belong to all hosts. "
                "Drop the rows with gaps"
            )
        if name not in scored:
            reason = "which is no observed variable or Potential"
            raise ValueError(f"split_rows names {name!r}, {reason}{suggest(name, scored)}")
    if (marginal := scheme_of(density, job.options.asked).marginal) is not None:
        raise ValueError(
            f"split_rows needs a gradient in every free variable, and there is none in "
            f"{list_names(marginal.routes())}. For a label on each row, use Mixture"
        )
    return [x for name, x in scored.items() if name in names]


def _name_in(factor: Factor) -> str:
    """A front end's label quotes the name."""
    return factor.label.partition("'")[2].rpartition("'")[0] or factor.label


def _digests(job: Job, split: Collection[Factor]) -> np.ndarray:
    problem = job.problem
    free, labels = problem.density.free, problem.labels
    parts: list[Any] = [
        [(x.name, x.value_shape) for x in free],
        [
            list(map(str, found))
            for x in free
            for dim in x.dims
            if (found := labels.get(dim or "")) is not None
        ],
        [x.label for x in problem.density.factors],
        [x.label for x in split],
        job.options.lanes,
    ]
    return np.array([int.from_bytes(hashlib.sha256(repr(x).encode()).digest()[:6]) for x in parts], float)


def _check_agreement(hosts: "Hosts", job: Job, split: Collection[Factor]) -> None:
    """Every host sees the same numbers, so all of them raise the same error."""
    digests = hosts.gathered(_digests(job, split))
    for host, k in np.argwhere(digests != digests[0]):
        raise ValueError(f"Hosts 0 and {host} differ in {_SHARED[k]}, which must be the same on every host.")
    sums = hosts.gathered(_factor_sums(job.problem, hosts.gathered(job.problem.starts[0].point)[0]))
    columns = dict(zip(job.problem.density.factors, sums.T, strict=True))
    for factor, column in columns.items():
        if factor not in split:
            for host in np.flatnonzero(~np.isclose(column, column[0], rtol=1e-9, atol=1e-9, equal_nan=True)):
                raise ValueError(
                    f"Hosts 0 and {host} differ in {factor.label}. Name it in split_rows if each host has "
                    "its own rows of it. Otherwise give it the same numbers on every host: a mean or a "
                    "scale that is computed from a host's own rows differs."
                )
    for factor in split:
        if len(set(seen := [x for x in columns[factor] if x and np.isfinite(x)])) < len(seen):
            warn(f"Two hosts seem to hold the same rows of {factor.label}, which would then count twice.")


def _factor_sums(problem: Problem, start: np.ndarray) -> np.ndarray:
    """Beside the start, since the data often drop out of a factor at zero."""
    point = start + 0.01 * np.cos(np.arange(len(start)))
    try:
        return np.array([np.sum(x) for x in problem.density.factor_values(point).values()])
    except Exception:  # An index or a user's Op may refuse the point, and the other hosts are waiting.
        return np.full(len(problem.density.factors), np.nan)
