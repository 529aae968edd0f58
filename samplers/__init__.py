"""Self-tuning NUTS and HMC on a C function pointer."""

from ppl_logp.samplers.chain import Adaptation, Chain, Progress
from ppl_logp.samplers.groups import Correlation, Formula, Group, Linear, Noise, Series
from ppl_logp.samplers.layout import STATS
from ppl_logp.samplers.runner import run_chains
from ppl_logp.samplers.settings import HMC, NUTS, HamiltonianMC, Settings
from ppl_logp.samplers.target import Target

__all__ = [
    "HMC",
    "NUTS",
    "STATS",
    "Adaptation",
    "Chain",
    "Correlation",
    "Formula",
    "Group",
    "HamiltonianMC",
    "Linear",
    "Noise",
    "Progress",
    "Series",
    "Settings",
    "Target",
    "run_chains",
]
