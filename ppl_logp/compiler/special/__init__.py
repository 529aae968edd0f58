"""The special functions of the tensor IR: NumPy definitions and derivatives, by name."""

from ppl_logp.compiler.special.table import FUNCTIONS
from ppl_logp.compiler.special.table import ScalarFunction as Function

__all__ = ["FUNCTIONS", "Function"]
