"""A compiler and sampler for probabilistic models, with PyMC's modelling API."""
# ruff: noqa: E402

from functools import partial as _partial
from pathlib import Path as _Path
from typing import TYPE_CHECKING

# In a checkout, `distributions` and `samplers` lie beside this package rather than inside it.
_here = _Path(__file__).resolve().parent
if not (_here / "samplers").is_dir():
    __path__.append(str(_here.parent))

from ppl_logp import distributions, gp, math, model, sampling
from ppl_logp.compiler import CompileError, FallbackWarning, function
from ppl_logp.density import icdf, logccdf, logcdf, logp
from ppl_logp.distributions import *  # noqa: F403
from ppl_logp.math import expand_packed_triangular, invlogit, invprobit, logaddexp, logit, logsumexp, probit
from ppl_logp.messages import ConvergenceWarning, ImputationWarning
from ppl_logp.migration import refuse_name as _refuse_name
from ppl_logp.model import *  # noqa: F403
from ppl_logp.samplers import HMC, NUTS, HamiltonianMC
from ppl_logp.sampling import *  # noqa: F403
from ppl_logp.store import StoreError
from ppl_logp.version import __version__ as __version__

__all__ = [
    "HMC",
    "NUTS",
    "CompileError",
    "ConvergenceWarning",
    "FallbackWarning",
    "HamiltonianMC",
    "ImputationWarning",
    "StoreError",
    "distributions",
    "expand_packed_triangular",
    "function",
    "gp",
    "icdf",
    "invlogit",
    "invprobit",
    "logaddexp",
    "logccdf",
    "logcdf",
    "logit",
    "logp",
    "logsumexp",
    "math",
    "probit",
]
__all__ += distributions.__all__ + model.__all__ + sampling.__all__


def load_ipython_extension(shell: object) -> None:
    """`%load_ext ppl_logp` makes `pymc.sample` run on ppl_logp, until `%unload_ext ppl_logp`."""
    sampling.patch_pymc()


def unload_ipython_extension(shell: object) -> None:
    sampling.unpatch_pymc()


if not TYPE_CHECKING:  # A type checker would take this to mean that every name exists.
    __getattr__ = _partial(_refuse_name, namespace=globals())
