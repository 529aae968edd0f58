"""The special functions on NumPy arrays: NumPy's or SciPy's where they have one, else our formulas."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from ppl_logp.ops.special.formulas import formula_for
from ppl_logp.ops.special.namespace import Flag, Iteration, Namespace, Real


def _digamma(x: Real) -> Real:
    """SciPy's own reflection loses its digits just above each pole."""
    offset = x - np.rint(x)
    reflected = on_arrays.psi(1 - x) - np.pi / np.tan(np.pi * np.where(offset == 0, np.nan, offset))
    return np.where(x < 0, reflected, on_arrays.psi(x))


@functools.cache
def _implementation(name: str) -> Callable[..., Real]:
    f = on_arrays
    if formula := formula_for(name):
        return functools.partial(formula, f)
    spelled_out: dict[str, Callable[..., Real]] = {
        "eq": np.equal,
        "softplus": lambda x: np.logaddexp(0.0, x),
        "sigmoid": lambda x: np.exp(np.minimum(x, 0.0)) / (1 + np.exp(-abs(x))),
        "log1mexp": lambda x: np.where(x < -math.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
        "lgamma": lambda x: np.where((abs(x) < 1e-17) | np.isinf(x), abs(np.log(abs(x))), f.gammaln(x)),
        "digamma": _digamma,
        "trigamma": lambda x: f.polygamma(1.0, x),
        "log_ndtr_dx": lambda x: math.sqrt(2 / math.pi) / f.erfcx(-x / math.sqrt(2)),
    }
    if name in spelled_out:
        return spelled_out[name]
    if isinstance(getattr(np, name, None), np.ufunc):
        return getattr(np, name)
    import scipy.special

    return getattr(scipy.special, name.removeprefix("scipy_"))


class _Arrays(Namespace):
    def apply(self, name: str, *arguments: Real) -> Real:
        with np.errstate(all="ignore"):
            return _implementation(name)(*(np.asarray(x, np.float64) for x in arguments))

    def select(self, condition: Flag, if_true: Real, if_false: Real) -> Real:
        return np.where(condition, if_true, if_false)

    def polynomial(self, x: Real, coefficients: Sequence[float]) -> Real:
        return np.polyval(coefficients[::-1], x)

    def entry(self, name: str, table: Sequence[float], k: Real) -> Real:
        return np.float64(table[int(k) - 1])

    def branch(self, flags: Flag, slow: Callable[[], Sequence[Real]], fast: Sequence[Real]) -> Sequence[Real]:
        return _choose(flags, slow() if np.any(flags) else fast, fast)

    def iterate(self, active: Flag, step: Iteration, state: Sequence[Real], limit: int) -> Sequence[Real]:
        state = _choose(active, state, state)
        for k in range(1, limit + 1):
            if not np.any(active):
                return state
            following, goes_on = step(np.float64(k), *state)
            state, active = _choose(active, following, state), active & goes_on
        return [np.where(active, np.nan, x) for x in state]


def _choose(flags: Flag, if_true: Sequence[Real], if_false: Sequence[Real]) -> list[Real]:
    return [np.where(flags, a, b) for a, b in zip(if_true, if_false, strict=True)]


on_arrays = _Arrays()
"""`on_arrays.NAME(*arrays)` gives float64 results, and warns of nothing."""
