"""The array functions of `pymc.math`. They take any array-like input and compute in float64 and int64."""

from collections.abc import Callable, Sequence
from functools import reduce, wraps
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor import linalg, special
from pytensor.tensor.variable import TensorVariable

from ppl_logp.distributions import inputs
from ppl_logp.expression import Expression, describe_operand, sparse_product
from ppl_logp.ops import special as native

# fmt: off
__all__ = [
    "abs", "all", "and_", "any", "arange", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2",
    "arctanh", "argmax", "argmin", "argsort", "as_tensor", "batched_diag", "betainc", "block_diag",
    "broadcast_arrays", "broadcast_to", "cartesian", "ceil", "cho_solve", "cholesky", "clip", "concatenate",
    "constant", "cos", "cosh", "cumprod", "cumsum", "det", "diag", "diff", "digamma", "dot", "eigh", "eq",
    "erf", "erfc", "erfcinv", "erfinv", "exp", "expand_dims", "expand_packed_triangular", "expm1",
    "extract_diag", "eye", "flat_outer", "flatten", "flatten_list", "floor", "full", "full_like", "gamma",
    "gammainc", "gammaincc", "gammaln", "ge", "gt", "i0", "i1", "invlogit", "invprobit", "iv", "kron",
    "kron_diag", "kron_dot", "kron_matrix_op", "kron_solve_lower", "kron_solve_upper", "kronecker", "kv",
    "le", "linspace", "log", "log1mexp", "log1p", "log1pexp", "log2", "log10", "log_softmax", "logaddexp",
    "logbern", "logdet", "logdiffexp", "logit", "logsumexp", "lt", "matmul", "matrix_inverse", "max",
    "maximum", "mean", "min", "minimum", "moveaxis", "neq", "norm", "ones", "ones_like", "or_", "outer",
    "polygamma", "probit", "prod", "repeat", "reshape", "round", "sgn", "sigmoid", "sign", "sin", "sinh",
    "slogdet", "softmax", "softplus", "solve", "solve_triangular", "sort", "sqr", "sqrt", "square", "squeeze",
    "stack", "std", "sum", "swapaxes", "switch", "take", "tan", "tanh", "tile", "trace", "transpose", "tril",
    "triu", "unique", "var", "where", "zeros", "zeros_like",
]
# fmt: on

_Function = Callable[..., Any]


def _like(arguments: Sequence[Any], result: TensorVariable) -> TensorVariable:
    """Let `result` be evaluated as its arguments are."""
    return next((x.adopt(result) for x in arguments if isinstance(x, Expression)), result)


def _wide(function: _Function, arrays: int | None = None) -> _Function:
    """Wrap a function whose first `arrays` arguments (by default, all) are arrays; the rest pass as given."""
    label = "An argument to ppl.math"

    @wraps(function, assigned=("__name__", "__doc__"), updated=())
    def wrapper(*arguments: Any, **options: Any) -> Any:
        converted = [inputs.as_tensor(x, label) for x in arguments[:arrays]]
        try:
            result = function(*converted, *arguments[len(converted) :], **options)
        except ValueError as error:
            if not converted:
                raise
            operands = " and ".join(map(describe_operand, converted[:4]))
            raise ValueError(f"ppl.math cannot take {operands}: {error}") from None
        if isinstance(result, Variable):
            return _like([*converted, *arguments], inputs.as_tensor(result, label))
        return type(result)(inputs.as_tensor(part, label) for part in result)

    return wrapper


def _numeric(function: _Function, arrays: int | None = None) -> _Function:
    """`_wide`, for a function that PyTensor refuses or miscomputes on booleans. They count as 0 and 1."""

    @wraps(function, assigned=("__name__", "__doc__"), updated=())
    def wrapper(*arguments: Any, **options: Any) -> Any:
        numbers = [x.astype("int64") if x.dtype == "bool" else x for x in arguments[:arrays]]
        return function(*numbers, *arguments[len(numbers) :], **options)

    return _wide(wrapper, arrays)


def _or_sparse(product: _Function) -> _Function:
    """Let either operand of a matrix product be a SciPy sparse matrix."""

    @wraps(product)
    def wrapper(a: Any, b: Any) -> Any:
        result = sparse_product(a, b)
        return product(a, b) if result is None else _like((a, b), result)

    return wrapper


# Element by element.
abs, ceil, floor, sqrt, square = map(_wide, (pt.abs, pt.ceil, pt.floor, pt.sqrt, pt.square))
exp, expm1, log, log1p, log2, log10 = map(_wide, (pt.exp, pt.expm1, pt.log, pt.log1p, pt.log2, pt.log10))
sin, cos, tan, sinh, cosh, tanh = map(_wide, (pt.sin, pt.cos, pt.tan, pt.sinh, pt.cosh, pt.tanh))
arcsin, arccos, arctan, arctan2 = map(_wide, (pt.arcsin, pt.arccos, pt.arctan, pt.arctan2))
arcsinh, arccosh, arctanh = map(_wide, (pt.arcsinh, pt.arccosh, pt.arctanh))
erf, erfc, erfinv, erfcinv = map(_wide, (pt.erf, pt.erfc, pt.erfinv, pt.erfcinv))
gamma, gammaln, digamma, polygamma = map(_wide, (pt.gamma, pt.gammaln, pt.digamma, pt.polygamma))
gammainc, gammaincc, betainc = map(_wide, (pt.gammainc, pt.gammaincc, pt.betainc))
i0, i1, iv, kv, sign = map(_numeric, (pt.i0, pt.i1, pt.iv, pt.kv, pt.sign))
sigmoid, softplus = map(_wide, (pt.sigmoid, pt.softplus))
eq, neq, lt, le, gt, ge, and_, or_ = map(_wide, (pt.eq, pt.neq, pt.lt, pt.le, pt.gt, pt.ge, pt.and_, pt.or_))
maximum, minimum, clip, switch, where = map(_wide, (pt.maximum, pt.minimum, pt.clip, pt.switch, pt.where))
invlogit, log1pexp, sgn, sqr = sigmoid, softplus, sign, square

# Along axes.
sum, prod, mean, std, var = (_wide(f, 1) for f in (pt.sum, pt.prod, pt.mean, pt.std, pt.var))
max, min, argmax, argmin = (_wide(f, 1) for f in (pt.max, pt.min, pt.argmax, pt.argmin))
all, any, cumsum, cumprod = (_wide(f, 1) for f in (pt.all, pt.any, pt.cumsum, pt.cumprod))
sort, argsort, unique = (_wide(f, 1) for f in (pt.sort, pt.argsort, pt.unique))
logsumexp, norm = _numeric(pt.logsumexp, 1), _numeric(linalg.norm, 1)
softmax, log_softmax = _numeric(special.softmax, 1), _numeric(special.log_softmax, 1)

# Making and rearranging arrays.
arange, eye, full, ones, zeros = (_wide(f, 0) for f in (pt.arange, pt.eye, pt.full, pt.ones, pt.zeros))
linspace = _wide(pt.linspace, 0)
as_tensor, constant = _wide(pt.as_tensor, 1), _wide(pt.constant, 1)
ones_like, zeros_like, full_like = _wide(pt.ones_like, 1), _wide(pt.zeros_like, 1), _wide(pt.full_like, 2)
reshape, flatten, squeeze = (_wide(f, 1) for f in (pt.reshape, pt.flatten, pt.squeeze))
transpose, swapaxes, moveaxis = (_wide(f, 1) for f in (pt.transpose, pt.swapaxes, pt.moveaxis))
expand_dims, broadcast_to = _wide(pt.expand_dims, 1), _wide(pt.broadcast_to, 1)
repeat, tile, take = _wide(pt.repeat, 1), _wide(pt.tile, 1), _wide(pt.take, 2)
broadcast_arrays = _wide(pt.broadcast_arrays)

# Matrices.
dot, matmul = _or_sparse(_wide(pt.dot)), _or_sparse(_wide(pt.matmul))
outer, kron, block_diag = map(_wide, (pt.outer, linalg.kron, linalg.block_diag))
diag, tril, trace, extract_diag = (_wide(f, 1) for f in (pt.diag, pt.tril, pt.trace, pt.diagonal))
det, slogdet, matrix_inverse = map(_wide, (linalg.det, linalg.slogdet, linalg.inv))
cholesky, eigh = _wide(linalg.cholesky, 1), _wide(linalg.eigh, 1)
solve, solve_triangular = _wide(linalg.solve, 2), _wide(linalg.solve_triangular, 2)
cho_solve = _wide(linalg.cho_solve, 0)


def round(a: Any, mode: str | None = None) -> TensorVariable:
    """The whole numbers nearest to `a`, by PyTensor's `mode`. Integers and booleans stay as they are."""
    a = as_tensor(a)
    return _wide(pt.round, 1)(a, mode) if a.dtype == "float64" else a


def diff(x: Any, n: int = 1, axis: int = -1) -> TensorVariable:
    """The n-th differences of `x` along an axis. Of booleans, as in NumPy, whether neighbours differ."""
    x = as_tensor(x)
    steps = _numeric(pt.diff, 1)(x, n, axis)
    return neq(steps % 2, 0) if x.dtype == "bool" else steps


def triu(m: Any, k: Any = 0) -> TensorVariable:
    """The entries of `m` on and above the k-th diagonal, with zeros below it."""
    m = as_tensor(m)
    return _numeric(pt.triu, 1)(m, k).astype(m.dtype)


def stack(tensors: Sequence[Any], axis: int = 0) -> TensorVariable:
    """Join the `tensors` along a new axis."""
    parts = [as_tensor(x) for x in tensors]
    return _like(parts, pt.stack(parts, axis=axis))


def concatenate(tensor_list: Sequence[Any], axis: int = 0) -> TensorVariable:
    """Join the arrays in `tensor_list` along an existing axis."""
    parts = [as_tensor(x) for x in tensor_list]
    return _like(parts, pt.concatenate(parts, axis=axis))


def flatten_list(tensors: Sequence[Any]) -> TensorVariable:
    """One vector holding every element of all the `tensors`."""
    return concatenate([flatten(x) for x in tensors])


@_wide
def logaddexp(*terms: TensorVariable) -> TensorVariable:
    """log(exp(a) + exp(b) + ...), without overflow."""
    return reduce(native.logaddexp, terms)


@_numeric
def logdiffexp(a: TensorVariable, b: TensorVariable) -> TensorVariable:
    """log(exp(a) - exp(b)), without overflow."""
    return pt.switch(pt.eq(b, -np.inf), a, a + pt.log1mexp(b - a))


@_numeric
def logit(p: TensorVariable) -> TensorVariable:
    """The log odds of the probability `p`."""
    return pt.log(p) - pt.log1p(-p)


@_wide
def probit(p: TensorVariable) -> TensorVariable:
    """The standard normal quantile of `p`."""
    return -np.sqrt(2.0) * pt.erfcinv(2 * p)


@_numeric
def invprobit(x: TensorVariable) -> TensorVariable:
    """The standard normal distribution function at `x`."""
    return pt.erfc(-x / np.sqrt(2.0)) / 2


@_wide
def logdet(x: TensorVariable) -> TensorVariable:
    """The log of the absolute value of the determinant of `x`."""
    return linalg.slogdet(x)[1]


def log1mexp(x: Any, *, negative_input: bool = True) -> TensorVariable:
    """log(1 - exp(x)), for x <= 0. `negative_input=False` is PyMC 5's log(1 - exp(-x))."""
    return _wide(pt.log1mexp)(x if negative_input else -1.0 * as_tensor(x))


def logbern(log_p: float, rng: np.random.Generator | None = None) -> bool:
    """True with probability exp(log_p), by the generator `rng`. It takes and gives plain numbers."""
    if np.isnan(log_p):
        raise FloatingPointError("logbern was given NaN for a log probability")
    return bool(-np.random.default_rng(rng).standard_exponential() < log_p)


def batched_diag(C: Any) -> TensorVariable:
    """Turn `C` from a stack of vectors into diagonal matrices, or from matrices into their diagonals."""
    C = as_tensor(C)
    if C.ndim == 3:
        return _like([C], pt.diagonal(C, axis1=1, axis2=2))
    if C.ndim != 2:
        raise ValueError(f"batched_diag takes an array of 2 or 3 dimensions, not {C.ndim}.")
    return switch(pt.eye(C.shape[1], dtype="bool"), C[:, :, None], 0.0)


def expand_packed_triangular(
    n: int, packed: Any, lower: bool = True, diagonal_only: bool = False
) -> TensorVariable:
    """The n by n triangular matrix whose n(n+1)/2 entries `packed` lists row by row.

    `lower=False` makes it an upper one, and `diagonal_only` gives just its diagonal.
    """
    packed = as_tensor(packed)
    rows, columns = np.tril_indices(n) if lower else np.triu_indices(n)
    if packed.ndim != 1 or packed.type.shape[0] not in (None, len(rows)):
        raise ValueError(f"A packed {n} by {n} triangle is a vector of {len(rows)}, not {packed.type.shape}.")
    if diagonal_only:
        return packed[np.flatnonzero(rows == columns)]
    return _like([packed], pt.zeros((n, n), dtype=packed.dtype)[rows, columns].set(packed))


def cartesian(*arrays: Any) -> np.ndarray:
    """Every combination of one row from each array, the last varying fastest, as a NumPy array."""
    tables = [np.reshape(x, (len(x), -1)) for x in map(np.asarray, arrays)]
    choices = np.indices([len(table) for table in tables]).reshape(len(tables), -1)
    return np.hstack([table[rows] for table, rows in zip(tables, choices, strict=True)])


def flat_outer(a: Any, b: Any) -> TensorVariable:
    """The outer product of the vectors `a` and `b`, flattened."""
    return outer(a, b).ravel()


def kronecker(*Ks: Any) -> TensorVariable:
    """The Kronecker product of any number of matrices."""
    return reduce(kron, map(as_tensor, Ks))


def kron_diag(*diags: Any) -> TensorVariable:
    """The diagonal of the Kronecker product of diagonal matrices."""
    return reduce(flat_outer, map(as_tensor, diags))


def kron_matrix_op(krons: Sequence[Any], m: Any, op: _Function) -> TensorVariable:
    """Apply each of `krons` to its own axis of `m` by `op`, never forming their Kronecker product."""
    m = as_tensor(m)
    if m.ndim not in (1, 2):
        raise ValueError(f"A Kronecker product applies to a vector or a matrix, not to {m.ndim} dimensions.")
    columns = 1 if m.ndim == 1 else m.shape[1]
    for factor in map(as_tensor, krons):
        # The finished axis moves to the back, which brings the next factor's to the front.
        m = _like([factor, m], op(factor, m.reshape((factor.shape[1], -1)))).T
    return m.reshape((columns, -1)).T


def kron_dot(krons: Sequence[Any], m: Any) -> TensorVariable:
    """kronecker(*krons) @ m. A vector `m` counts as one column."""
    return kron_matrix_op(krons, m, pt.dot)


def kron_solve_lower(krons: Sequence[Any], m: Any) -> TensorVariable:
    """Solve kronecker(*krons) @ x = m for lower triangular factors."""
    return kron_matrix_op(krons, m, lambda a, b: linalg.solve_triangular(a, b, lower=True))


def kron_solve_upper(krons: Sequence[Any], m: Any) -> TensorVariable:
    """Solve kronecker(*krons) @ x = m for upper triangular factors."""
    return kron_matrix_op(krons, m, lambda a, b: linalg.solve_triangular(a, b, lower=False))
