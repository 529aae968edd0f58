"""A compiler and sampler for probabilistic models, with PyMC's modelling API."""
# ruff: noqa: E402

import sys as _sys
from pathlib import Path as _Path

# In a checkout, `distributions` and `samplers` lie beside this package rather than inside it.
_here = _Path(__file__).resolve().parent
if not (_here / "samplers").is_dir():
    __path__.append(str(_here.parent))

from ppl_logp import aliases as _aliases
from ppl_logp import distributions, gp, math, model, ode, sampling
from ppl_logp.compiler import CompileError, FallbackWarning, function
from ppl_logp.compiler.errors import HostError
from ppl_logp.constrained_prior import find_constrained_prior
from ppl_logp.density import icdf, logccdf, logcdf, logp
from ppl_logp.distributions import *  # noqa: F403
from ppl_logp.gallery import get_data
from ppl_logp.math import expand_packed_triangular, invlogit, invprobit, logaddexp, logit, logsumexp, probit
from ppl_logp.messages import ConvergenceWarning, ImputationWarning, SamplingError
from ppl_logp.model import *  # noqa: F403
from ppl_logp.pytensorf import floatX, intX
from ppl_logp.samplers import HMC, NUTS, HamiltonianMC
from ppl_logp.sampling import *  # noqa: F403
from ppl_logp.sampling import callbacks
from ppl_logp.store import StoreError
from ppl_logp.version import __version__ as __version__

__all__ = [
    "HMC",
    "NUTS",
    "CompileError",
    "ConvergenceWarning",
    "FallbackWarning",
    "HamiltonianMC",
    "HostError",
    "ImputationWarning",
    "SamplingError",
    "StoreError",
    "callbacks",
    "distributions",
    "expand_packed_triangular",
    "find_constrained_prior",
    "floatX",
    "function",
    "get_data",
    "gp",
    "icdf",
    "intX",
    "invlogit",
    "invprobit",
    "logaddexp",
    "logccdf",
    "logcdf",
    "logit",
    "logp",
    "logsumexp",
    "math",
    "ode",
    "probit",
]
__all__ += distributions.__all__ + model.__all__ + sampling.__all__


def load_ipython_extension(shell: object) -> None:
    """`%load_ext ppl_logp` makes `pymc.sample` run on ppl_logp, until `%unload_ext ppl_logp`."""
    sampling.patch_pymc()


def unload_ipython_extension(shell: object) -> None:
    sampling.unpatch_pymc()


_aliases.install(_sys.modules[__name__])
