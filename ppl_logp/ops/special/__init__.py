"""Elementwise float64 functions that PyTensor lacks, or computes without enough care in the tails.

All have gradients in every argument, and the compiler runs them as native code.
"""

from ppl_logp.ops.special.scalar import SpecialOp, elementwise

__all__ = [
    "SpecialOp",
    "log1pmx",
    "log_beta",
    "log_betainc",
    "log_betainc_logit",
    "log_gammainc",
    "log_gammaincc",
    "log_i0e",
    "log_ndtr",
    "log_rising",
    "log_rising_ratio",
    "logaddexp",
    "stirling_error",
    "xlog1py",
    "xlogy",
]

log_ndtr = elementwise("log_ndtr", 1)
"""(x): the log of the standard normal cdf."""
log_gammainc = elementwise("log_gammainc", 2)
"""(a, x): the log of the regularised lower incomplete gamma function."""
log_gammaincc = elementwise("log_gammaincc", 2)
"""(a, x): the log of the regularised upper incomplete gamma function."""
log_betainc = elementwise("log_betainc", 3)
"""(a, b, x): the log of the regularised incomplete beta function."""
log_betainc_logit = elementwise("log_betainc_logit", 3)
"""(a, b, t): log_betainc(a, b, sigmoid(t)), where sigmoid(t) may round to one or underflow."""
stirling_error = elementwise("stirling_error", 1)
"""(x): lgamma(x + 1) - ((x + 1/2) log(x) - x + log(2 pi) / 2)."""
log_rising = elementwise("log_rising", 2)
"""(a, n): lgamma(a + n) - lgamma(a), for positive a and a + n."""
log_rising_ratio = elementwise("log_rising_ratio", 2)
"""(a, n): log_rising(a, n) - n log(a), which tends to zero as a grows."""
log_beta = elementwise("log_beta", 2)
"""(a, b): the log of the beta function, for positive arguments."""
log1pmx = elementwise("log1pmx", 1)
"""(x): log(1 + x) - x."""
log_i0e = elementwise("log_i0e", 1)
"""(x): log(I0(x)) - |x|."""
xlogy = elementwise("xlogy", 2)
"""(x, y): x log(y), and zero where x is zero."""
xlog1py = elementwise("xlog1py", 2)
"""(x, y): x log(1 + y), and zero where x is zero."""
logaddexp = elementwise("logaddexp", 2)
"""(x, y): log(exp(x) + exp(y))."""
