"""The special functions of the tensor IR: NumPy definitions and derivatives, by name."""

from ppl_logp.compiler.special.spec import ScalarFunction as Function
from ppl_logp.compiler.special.table import FUNCTIONS

__all__ = ["FUNCTIONS", "Function"]
