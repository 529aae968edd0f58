"""A compiler and sampler for probabilistic models, with PyMC's modelling API."""

from pathlib import Path as _Path

# In a checkout, `distributions` and `samplers` lie beside this package rather than inside it.
_here = _Path(__file__).resolve().parent
if not (_here / "samplers").is_dir():
    __path__.append(str(_here.parent))
