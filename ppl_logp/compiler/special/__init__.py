"""The special functions: NumPy references, derivatives and vectorised native code, by name."""

from ppl_logp.compiler.special.spec import Function
from ppl_logp.compiler.special.table import FUNCTIONS

__all__ = ["FUNCTIONS", "Function"]
