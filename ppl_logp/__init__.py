"""A compiler and sampler for probabilistic models, with PyMC's modelling API."""
# ruff: noqa: E402

from pathlib import Path as _Path

# In a checkout, `distributions` and `samplers` lie beside this package rather than inside it.
_here = _Path(__file__).resolve().parent
if not (_here / "samplers").is_dir():
    __path__.append(str(_here.parent))

from ppl_logp import distributions, math
from ppl_logp.density import logccdf, logcdf, logp
from ppl_logp.distributions import *  # noqa: F403
from ppl_logp.messages import ConvergenceWarning, ImputationWarning
from ppl_logp.model import Data, Deterministic, Model, Potential, modelcontext, set_data

__all__ = [
    "ConvergenceWarning",
    "Data",
    "Deterministic",
    "ImputationWarning",
    "Model",
    "Potential",
    "distributions",
    "logccdf",
    "logcdf",
    "logp",
    "math",
    "modelcontext",
    "set_data",
]
__all__ += distributions.__all__
