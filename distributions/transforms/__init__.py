"""Bijections for `transform=` and `default_transform=`."""

from ppl_logp.distributions.transforms.base import Chain, ChainedTransform, Transform
from ppl_logp.distributions.transforms.cholesky import (
    CholeskyCorrTransform,
    CholeskyCovPacked,
    CholeskyCovTransform,
)
from ppl_logp.distributions.transforms.ordering import Ordered, ordered
from ppl_logp.distributions.transforms.scalar import (
    Circular,
    Interval,
    Log,
    LogExpM1,
    LogOdds,
    circular,
    log,
    log_exp_m1,
    logodds,
)
from ppl_logp.distributions.transforms.simplex import Simplex, simplex
from ppl_logp.distributions.transforms.zero_sum import ZeroSumTransform

#: PyMC's names for the classes.
CircularTransform, LogTransform, LogOddsTransform, SimplexTransform = Circular, Log, LogOdds, Simplex
#: PyMC 5's spellings.
univariate_ordered = multivariate_ordered = ordered

__all__ = [
    "Chain",
    "ChainedTransform",
    "CholeskyCorrTransform",
    "CholeskyCovPacked",
    "CholeskyCovTransform",
    "CircularTransform",
    "Interval",
    "LogExpM1",
    "LogOddsTransform",
    "LogTransform",
    "Ordered",
    "SimplexTransform",
    "Transform",
    "ZeroSumTransform",
    "circular",
    "log",
    "log_exp_m1",
    "logodds",
    "multivariate_ordered",
    "ordered",
    "simplex",
    "univariate_ordered",
]
