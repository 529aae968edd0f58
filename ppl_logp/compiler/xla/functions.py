"""Each elementwise function on JAX's arrays, by name. Most special ones come from the shared formulas."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy import special

from ppl_logp.compiler.tensor.node import FLOAT
from ppl_logp.compiler.xla.callbacks import call_host
from ppl_logp.ops.special.arrays import on_arrays
from ppl_logp.ops.special.coefficients import ERFCINV, ERFCX, ERFINV, TRIGAMMA
from ppl_logp.ops.special.formulas import formula_for
from ppl_logp.ops.special.namespace import Flag, Iteration, Namespace, Real

FROM_SCIPY = frozenset(
    {"ndtri_exp", "owens_t", "j0", "j1", "jv", "ive", "kve", "gammaincinv", "gammainccinv", "betaincinv"}
    | {"scipy_hyp2f1"}
)
"""These run on the host, since JAX has no form of them that is accurate everywhere."""


def calls_host(name: str) -> bool:
    return name in FROM_SCIPY or name == "hyp2f1"


class _OnDevice(Namespace):
    def apply(self, name: str, *arguments: Real) -> Real:
        return function_emitter(name)(*(jnp.asarray(x, jnp.float64) for x in arguments))

    def select(self, condition: Flag, if_true: Real, if_false: Real) -> Real:
        return jnp.where(condition, if_true, if_false)

    def polynomial(self, x: Real, coefficients: Sequence[float]) -> Real:
        return functools.reduce(lambda total, next: total * x + next, reversed(coefficients))

    def entry(self, name: str, table: Sequence[float], k: Real) -> Real:
        return jnp.asarray(table)[k.astype(jnp.int32) - 1]

    def branch(self, flags: Flag, slow: Callable[[], Sequence[Real]], fast: Sequence[Real]) -> Sequence[Real]:
        """Both sides are computed: asking whether any element needs one would end the fused loop."""
        return [jnp.where(flags, a, b) for a, b in zip(slow(), fast, strict=True)]

    def iterate(self, active: Flag, step: Iteration, state: Sequence[Real], limit: int) -> Sequence[Real]:
        def advance(carried: Any) -> Any:
            k, going, values = carried
            following, goes_on = step(k, *values)
            return k + 1, going & goes_on, self.branch(going, lambda: following, values)

        active, *values = jnp.broadcast_arrays(active, *(jnp.asarray(x, jnp.float64) for x in state))
        start = jnp.float64(1), active, values
        _, going, values = lax.while_loop(lambda x: x[1].any() & (x[0] <= limit), advance, start)
        return [jnp.where(going, math.nan, x) for x in values]


_f = _OnDevice()


def _floor_divide(a: Real, b: Real) -> Real:
    if a.dtype.kind != "f":
        return jnp.where(b == 0, 0, a // b)
    rest = jnp.fmod(a, b)
    whole = jnp.rint((a - rest) / b)
    return jnp.where(b == 0, a / b, jnp.where((rest != 0) & ((rest < 0) ^ (b < 0)), whole - 1, whole))


def _to_int(x: Real) -> Real:
    return (jnp.where(abs(x) < 2.0**63, x, -(2.0**63)) if x.dtype.kind == "f" else x).astype(jnp.int64)


def _decay(x: Real) -> Real:
    return jnp.exp(-abs(x))


def _logaddexp(x: Real, y: Real) -> Real:
    return jnp.maximum(x, y) + jnp.log1p(_decay(jnp.where(x == y, 0.0, x - y)))


def _erfcx_of_size(x: Real) -> Real:
    return _f.ratio(jnp.minimum(abs(x), 1e16), ERFCX) * jnp.minimum(1e16 / abs(x), 1.0)


def _erfc(x: Real) -> Real:
    tail = jnp.exp(-x * x) * _erfcx_of_size(x)
    return jnp.where(x < 0, 2 - tail, tail)


def _inverse_erf(x: Real, rest: Real) -> Real:
    """`rest` is 1 - |x|."""
    w = jnp.sqrt(-jnp.log(rest))
    tail = jnp.where(rest == 0, math.inf, w * _f.ratio(jnp.sqrt(w) - 1, ERFCINV))
    return jnp.where(rest < 0.25, jnp.copysign(tail, x), x * _f.ratio(0.5625 - x * x, ERFINV))


def _log_ndtr(x: Real) -> Real:
    scaled, exponent = 0.5 * _erfcx_of_size(x * math.sqrt(0.5)), -0.5 * x * x
    return jnp.where(x < 0, jnp.log(scaled) + exponent, jnp.log1p(-scaled * jnp.exp(exponent)))


def _log_ndtr_dx(x: Real) -> Real:
    scaled, gaussian = 0.5 * _erfcx_of_size(x * math.sqrt(0.5)), jnp.exp(-0.5 * x * x)
    return jnp.where(x < 0, 1 / scaled, gaussian / (1 - scaled * gaussian)) / math.sqrt(2 * math.pi)


def _trigamma(x: Real) -> Real:
    size = abs(x)
    inverse, pole = 1 / jnp.where(size < 1, size + 1, size), jnp.square(1 / size)
    rest = inverse + inverse * inverse * (0.5 + inverse * _f.ratio(inverse, TRIGAMMA))
    value = rest + jnp.where(size < 1, pole, 0.0)
    reflected = jnp.square(math.pi / jnp.sin(math.pi * (x - jnp.rint(x)))) - (value - pole)
    return jnp.where(x < -1e-18, reflected, value)


def _digamma(x: Real) -> Real:
    return jnp.where(x == 0, -1 / x, jnp.where(x == math.inf, x, lax.digamma(x)))


_LIKE_NUMPY = (
    "sqrt floor ceil trunc rint sign isnan isinf square mod exp expm1 log log2 log10 log1p sinh cosh"
)
_LIKE_NUMPY += " tanh arcsinh arccosh arctanh sin cos tan arcsin arccos arctan arctan2 hypot"
_OPERATORS = ("add", "sub", "mul", "neg", "abs", "lt", "le", "eq", "ne", "xor")

_DIRECT: dict[str, Callable[..., Real]] = {
    **{name: getattr(jnp, name) for name in _LIKE_NUMPY.split()},
    **{name: getattr(operator, name) for name in _OPERATORS},
    **dict.fromkeys(("copy", "stop_gradient", "surrogate"), lambda x, *_: x),
    "div": operator.truediv,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "max": jnp.maximum,
    "min": jnp.minimum,
    "floordiv": _floor_divide,
    "select": jnp.where,
    "to_float": lambda x: x.astype(jnp.float64),
    "to_int": _to_int,
    "decay": _decay,
    "pow": jnp.power,
    "exp2": lambda x: jnp.power(2.0, x),
    "softplus": lambda x: jnp.maximum(x, 0.0) + jnp.log1p(_decay(x)),
    "sigmoid": lambda x: jnp.where(x > 0, 1.0, _decay(x)) / (1 + _decay(x)),
    "log1mexp": lambda x: jnp.where(x < -math.log(2), jnp.log1p(-jnp.exp(x)), jnp.log(-jnp.expm1(x))),
    "logaddexp": _logaddexp,
    "gamma": special.gamma,
    "lgamma": lambda x: jnp.where((x == 1) | (x == 2), 0.0, lax.lgamma(x)),
    "digamma": _digamma,
    "trigamma": _trigamma,
    "erf": lax.erf,
    "erfc": _erfc,
    "erfcx": lambda x: jnp.where(x < 0, 2 * jnp.exp(x * x) - _erfcx_of_size(x), _erfcx_of_size(x)),
    "erfinv": lambda x: _inverse_erf(x, 1 - abs(x)),
    "erfcinv": lambda y: _inverse_erf(1 - y, jnp.minimum(y, 2 - y)),
    "log_ndtr": _log_ndtr,
    "log_ndtr_dx": _log_ndtr_dx,
}


def _from_scipy(name: str, *arrays: Real) -> Real:
    wide = jnp.broadcast_arrays(*arrays)
    return call_host(lambda *x: [on_arrays.apply(name, *x)], wide, [(wide[0].shape, FLOAT)])[0]


@functools.cache
def function_emitter(name: str) -> Callable[..., Real]:
    """A formula is traced once for each shape, however many others use it."""
    if formula := formula_for(name):
        return jax.jit(lambda *arrays: formula(_f, *jnp.broadcast_arrays(*arrays)))
    return functools.partial(_from_scipy, name) if name in FROM_SCIPY else _DIRECT[name]
