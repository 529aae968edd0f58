"""What a Problem is told of where each free variable lies."""

import numpy as np

from ppl_logp.distributions import StickBreakingWeights, transforms
from ppl_logp.distributions.transforms.cholesky import (
    CholeskyCorrTransform,
    CholeskyCovPacked,
    CholeskyCovTransform,
    layout_of_correlations,
    layout_of_covariance,
)
from ppl_logp.model.entries import Free, Imputed
from ppl_logp.model.registry import Registry
from ppl_logp.model.start import start_values
from ppl_logp.problem import Support


def support_of(registry: Registry, entry: Free) -> Support:
    transform = entry.transform
    if entry.dist.is_discrete:
        return Support("discrete", typical=_typical_size(registry, entry))
    if isinstance(entry, Imputed):
        return Support("other")
    if transform is None:
        return Support("real")
    if transform == transforms.circular:
        return Support("angle")
    if transform == transforms.simplex:
        return Support("sticks" if isinstance(entry.dist, StickBreakingWeights) else "simplex")
    if isinstance(transform, CholeskyCovPacked | CholeskyCovTransform):
        return Support("cholesky", layout=layout_of_covariance(transform.n or registry.shape(entry)[-1]))
    if isinstance(transform, CholeskyCorrTransform):
        return Support("cholesky", layout=layout_of_correlations(transform.n))
    if isinstance(transform, transforms.ZeroSumTransform):
        axes = len(transform.zerosum_axes)
        return Support("zero_sum", axes=axes) if axes == transform.ndim_supp else Support("other")
    if transform in (transforms.log, transforms.logodds):
        return Support("interval", 0.0, np.inf if transform == transforms.log else 1.0)
    if isinstance(transform, transforms.Interval) and transform.lower is not None:
        bounds = [transform.lower] if transform.upper is None else [transform.lower, transform.upper]
        if (values := registry.analysis.fixed_values(bounds, entry.label)) is not None:
            return Support("interval", values[0], np.inf if transform.upper is None else values[1])
    return Support("other")


def _typical_size(registry: Registry, entry: Free) -> float:
    """Gaps are like the observations beside them, and other values like their start."""
    if isinstance(entry, Imputed):
        values = np.nan_to_num(entry.whole.data.data)
    else:
        values = registry.cached("seeded start", lambda: start_values(registry, random_seed=0))[entry.value]
    return float(np.abs(values).max(initial=0))
