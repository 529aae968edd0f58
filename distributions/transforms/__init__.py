"""Bijections for `transform=` and `default_transform=`."""

from ppl_logp.distributions.transforms.base import Chain, Transform
from ppl_logp.distributions.transforms.ordering import Ordered, ordered
from ppl_logp.distributions.transforms.scalar import Interval, circular, log, log_exp_m1, logodds

__all__ = [
    "Chain",
    "Interval",
    "Ordered",
    "Transform",
    "circular",
    "log",
    "log_exp_m1",
    "logodds",
    "ordered",
]
