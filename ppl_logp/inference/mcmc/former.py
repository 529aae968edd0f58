"""Recognising a stored run that another release began, whose digests need not be ours.

A release may write the same density as another graph. So the run's own numbers decide: the model must give
the stored log density and variables at the last draw of each chain. Data must still agree to the bit.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ppl_logp.inference.mcmc.job import AnyChain, Job
from ppl_logp.messages import warn
from ppl_logp.names import result_name
from ppl_logp.problem.fingerprint import DATA_PARTS
from ppl_logp.problem.labels import are_former_spelling
from ppl_logp.results.memory import allocate
from ppl_logp.samplers import Chain
from ppl_logp.store import Identity, Reader
from ppl_logp.store.identity import TOLERANCE


def reconciled(
    identity: Identity, reader: Reader, job: Job, groups: Mapping[str, Any], resume: Callable[[int], AnyChain]
) -> Identity:
    """`identity` with the stored digests if the run is of this job, whose empty `groups` are given."""
    stored = reader.identity
    changed = [part for part, digest in identity.model.items() if stored.model.get(part, digest) != digest]
    if not changed or any(part.startswith(DATA_PARTS) for part in changed):
        return identity
    trusting = replace(identity, model=identity.model | {part: stored.model[part] for part in changed})
    if replace(trusting, starts=stored.starts).difference(stored):
        return trusting  # It is refused for a reason that is certain.
    if trusting.difference(stored) or not _has_layout(reader, groups):
        return identity
    counts = {index: saved.progress.draws for index, saved in enumerate(reader.checkpoints) if saved}
    for index, count in counts.items():
        # A chain does not keep what it drew of the variables that it does not move, nor a ladder its draw.
        chain = resume(index) if count else None
        if (
            isinstance(chain, Chain)
            and not chain.has_others
            and not _gives_last_draw(job, chain.position, reader.groups([index], count))
        ):
            return identity
    warn(
        f"Another release began this stored run, and wrote {changed[0]} differently. The run is taken to be "
        "of this model, which gives its numbers at each chain's start and last draw."
    )
    return trusting


def _has_layout(reader: Reader, groups: Mapping[str, Any]) -> bool:
    """Whether the stored variables have these axes, types and labels."""

    def layout(group: Any) -> dict[str, Any]:
        return {name: (x.dims, x.shape, x.dtype) for name, x in group.items()}

    stored = reader.groups(range(len(reader.checkpoints)), 0)
    return stored.keys() == groups.keys() and all(
        (name == "sample_stats" or layout(stored[name]) == layout(group))
        and all(
            x.variable.equals(stored[name][dim].variable)
            or are_former_spelling(stored[name][dim].values, x.values)
            for dim, x in group.coords.items()
        )
        for name, group in groups.items()
    )


def _gives_last_draw(job: Job, position: np.ndarray, stored: Mapping[str, Any]) -> bool:
    variables = allocate(job.recorder.shapes, (1,), "")
    job.recorder.record(position[None], variables, slice(None))
    pairs = [(x, stored["posterior"][result_name(output.name)]) for output, x in variables.items()]
    pairs.append(
        (np.asarray(job.problem.density.value_and_grad()(position)[0]), stored["sample_stats"]["lp"])
    )
    return all(np.allclose(x, then[:, -1], TOLERANCE, TOLERANCE, equal_nan=True) for x, then in pairs)
