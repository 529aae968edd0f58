"""The ways to grow a random graph: between them, the compiler's Ops and every rule's pattern."""

import functools
import math

import numpy as np
import pytensor
import pytensor.tensor as pt
import scipy.sparse
from pytensor.compile.builders import OpFromGraph
from pytensor.gradient import disconnected_grad
from pytensor.raise_op import Assert
from pytensor.tensor import linalg, signal

from ppl_logp.ops import special
from ppl_logp.ops.variadic import StableSum, VariadicProduct, VariadicSum
from tests.fuzz.graphs import MAX_SIZE, Unsuitable

__all__ = ["STEPS", "affine_recurrence"]


def _any(x):
    return x


def _positive(x):
    return x * x + 0.25


def _moderate(x):
    return 3 + 2.5 * pt.tanh(x)


def _unit(x):
    return 0.5 + 0.45 * pt.tanh(x)


# A function, then for each argument a map into its domain.
_COMMON = [
    *[
        (f, _any)
        for f in (pt.exp, pt.neg, pt.abs, pt.square, pt.tanh, pt.sigmoid, pt.softplus, pt.sin, pt.expm1)
    ],
    *[(f, _positive) for f in (pt.log, pt.sqrt, pt.log1p, pt.reciprocal)],
    *[(f, _any, _any) for f in (pt.add, pt.sub, pt.mul, pt.add, pt.mul, pt.maximum, pt.minimum)],
    (pt.true_div, _any, _positive),
    (pt.pow, _positive, pt.tanh),
    (lambda x: x.copy(name="named"), _any),
]
_RARE = [
    *[(f, _any) for f in (pt.cos, pt.tan, pt.sinh, pt.cosh, pt.arctan, pt.arcsinh, pt.exp2, pt.erf, pt.erfc)],
    *[(f, _any) for f in (pt.sign, pt.floor, pt.ceil, pt.trunc, pt.round, pt.deg2rad, pt.rad2deg)],
    *[(f, _any) for f in (special.log_ndtr, special.log_i0e, pt.zeros_like)],
    *[(f, _unit) for f in (pt.arcsin, pt.arccos, pt.arctanh, pt.erfinv, pt.erfcinv, special.log1pmx)],
    *[(f, _positive) for f in (pt.log2, pt.log10, pt.gammaln, pt.psi, pt.erfcx, special.stirling_error)],
    (pt.arccosh, lambda x: _positive(x) + 1),
    (pt.log1mexp, lambda x: -_positive(x)),
    *[(f, _any, _any) for f in (pt.arctan2, pt.logaddexp, special.logaddexp)],
    *[(f, _any, _positive) for f in (special.xlogy, special.xlog1py, pt.mod, pt.int_div)],
    *[(f, _any, _any, _any) for f in (pt.add, pt.mul, VariadicSum(), VariadicProduct(), pt.clip)],
    *[(lambda x, p=p: x**p, _any) for p in (0, 1, 2, 3, 4, 7)],
    *[(lambda x, p=p: x**p, _positive) for p in (-2, -1, -0.5, 0.5, 1.5)],
]
# Their own tests cover their extremes, where SciPy is no judge, so these stay inside their domains.
_GUARDED = [
    *[(f, _moderate) for f in (pt.gamma, pt.tri_gamma, pt.i0, pt.i1, pt.j0, pt.j1)],
    *[(f, _moderate, _moderate) for f in (special.log_gammainc, special.log_gammaincc, special.log_beta)],
    *[(f, _moderate, _moderate) for f in (special.log_rising, special.log_rising_ratio, pt.owens_t)],
    *[(functools.partial(f, 2.5), _moderate) for f in (pt.gammainc, pt.gammaincc, pt.iv, pt.kv, pt.jv)],
    (functools.partial(pt.betainc, 2.5, 1.5), _unit),
    (special.log_betainc, _moderate, _moderate, _unit),
]


def _from_table(d, table, unguarded):
    function, *domains = d.choice(table)
    operands = [x := d.operand(), *(d.like(x) for _ in domains[1:])]
    d.random.shuffle(operands)
    return function(
        *[x if d.chance(unguarded) else into(x) for x, into in zip(operands, domains, strict=True)]
    )


def common_function(d):
    return _from_table(d, _COMMON, 0.15)


def rare_function(d):
    return _from_table(d, _GUARDED, 0) if d.chance(0.2) else _from_table(d, _RARE, 0.15)


def _condition(d, x):
    compare = d.choice([pt.lt, pt.le, pt.gt, pt.ge, pt.eq, pt.neq])
    condition = compare(x, d.like(x) if d.chance(0.6) else d.choice([0, 1, 0.5]))
    other = d.choice([None, None, None, ~pt.isnan(x), pt.isinf(x), x > -0.5])
    return condition if other is None else d.choice([pt.and_, pt.or_, pt.xor])(condition, other)


def branch(d):
    x = d.operand()
    y, ok = d.like(x), _condition(d, x)
    return d.choice(
        [
            lambda: pt.switch(ok, x, y),
            lambda: pt.switch(ok, pt.exp(x), pt.exp(y)),
            lambda: pt.switch(x > 0, pt.log(x), y),
            lambda: pt.switch(x > 0, y * pt.sqrt(x), 0.0),
            lambda: pt.switch(ok | (abs(x) < 30), x, -np.inf),
            lambda: ok * y,
            lambda: ok.astype("int64").sum(d.axes(ok)),
            lambda: d.choice([pt.all, pt.any])(ok, d.axes(ok)),
            lambda: pytensor.ifelse(y.sum() > 0, pt.sin(x), 2 * x),
            lambda: (pt.floor(3 * pt.tanh(pt.switch(pt.isnan(x), 0, x))).astype("int64") * 5 - 2) % 3 // 2,
            lambda: disconnected_grad(x) * y if d.chance(0.3) else x * y * x,
        ]
    )()


def _whole_numbers(d, x, dtype):
    """Booleans or small integers in the shape of `x`: data, an input, or a function of variables."""
    if d.chance(0.5):
        numbers = d.numbers.integers(0, 2 if dtype == "bool" else 120, d.shape(x))
        return d.holding(np.asarray(numbers, dtype), d.choice(["input", "constant", "shared"]))
    y = d.like(x, broadcast=False)
    return y > 0.3 if dtype == "bool" else (40 * (y > 0.3) + 70 * (y < 1.1)).astype(dtype)


def narrow_types(d):
    x = d.operand(least=1, most=2)
    dtypes = ["bool", "bool", "bool", "int8", "uint8", "int16", "uint32", "int64", "float32"]
    dtype, axis = d.choice(dtypes), d.axis(x) % x.ndim
    a, b = (_whole_numbers(d, x, each) for each in (dtype, d.choice([dtype, *dtypes])))
    if not d.value(x).size:
        raise Unsuitable
    pairs = [pt.add, pt.mul, pt.int_div, pt.mod, pt.maximum, pt.minimum, pt.lt, pt.eq]
    along = [pt.cumsum, pt.cumsum, pt.sum, pt.max, pt.min, pt.mean, pt.any, pt.sort]
    result = d.choice(
        [
            lambda: d.choice(pairs)(a, b),
            lambda: d.choice(along)(a, axis=axis),
            lambda: d.choice(pairs)(pt.cumsum(a, axis), pt.cumprod(b > 0, axis)),
            lambda: d.choice(along)(pt.cumsum(a, axis), axis=axis)[..., None][::-1],
            lambda: d.choice([pt.sqrt, pt.log1p, pt.sigmoid, pt.square, pt.abs])(a),
            lambda: pt.switch(a, b, pt.square(a)) + a + b,
            lambda: pt.dot(a.ravel(), b.ravel()),
            lambda: a if dtype == "float32" else ~a,
        ]
    )()
    return result * (x if d.shape(result) == d.shape(x) else d.leaf(()))


def plain_formula(d):
    x = d.operand()
    y, axes = d.like(x), d.axes(x)
    p = d.choice([pt.sigmoid(x), 1 / (1 + pt.exp(-x)), pt.exp(x) / (1 + pt.exp(x)), pt.exp(-_positive(x))])
    if d.chance(0.3):
        p = d.choice([lambda: p.T, lambda: p[_key(d, p)], lambda: pt.switch(y > 0, p, 0.5)])()
    return d.choice(
        [
            lambda: pt.log(p),
            lambda: pt.log(1 - p),
            lambda: 1 - p,
            lambda: pt.log1p(-(1 - p)),
            lambda: pt.log1p(pt.expm1(x)),
            lambda: 1 - pt.erf(x),
            lambda: pt.log1p(-pt.sigmoid(x) * pt.sigmoid(y)),
            lambda: pt.log(1 - (0.25 + 0.75 * d.choice([p, 0.5 + 0.5 * pt.erf(x), pt.tanh(_positive(x))]))),
            lambda: pt.log(pt.sigmoid(x + _positive(y)) - pt.sigmoid(x)),
            lambda: pt.switch((p >= 0) & (p <= 1), pt.log1p(-p), -np.inf),
            lambda: special.xlogy(pt.floor(p * 3), p),
            lambda: pt.special.xlog1py(1 + p, -p),
            lambda: pt.log(pt.stack([p, 1 - p])),
            lambda: pt.log(1 + pt.exp(x)),
            lambda: pt.log(_positive(y) + 1 + x * x),
            lambda: pt.log(_positive(y) * pt.exp(x)),
            lambda: pt.log(pt.exp(x) / _positive(y)),
            lambda: pt.log(pt.exp(x) + pt.exp(y)),
            lambda: pt.log(pt.exp(x + _positive(y)) - pt.exp(x)),
            lambda: pt.log(pt.exp(_positive(x)) - 1),
            lambda: pt.log(pt.exp(x).sum(axes, keepdims=d.chance(0.5))),
            lambda: pt.log(pt.exp(x) / pt.exp(x).sum(axes, keepdims=True)),
            lambda: pt.log(d.choice([_any, lambda p: 1 - p])(pt.erfc(x) / 2)),
        ]
    )()


def reduction(d):
    x = d.operand(least=1)
    reduce = d.choice([pt.sum, pt.sum, pt.mean, pt.prod, pt.max, pt.min, pt.logsumexp, pt.var])
    result = reduce(
        pt.tanh(x) + 0.5 if reduce is pt.prod and d.chance(0.5) else x, d.axes(x), keepdims=d.chance(0.3)
    )
    return x - result if d.chance(0.2) else result


def along_axis(d):
    x = d.operand(least=1)
    if not d.value(x).size:
        return pt.cumsum(x, d.axis(x))
    function = d.choice(
        [pt.special.softmax, pt.special.log_softmax, pt.cumsum, pt.cumsum, pt.cumprod, pt.sort, pt.argmax]
    )
    if function in (pt.sort, pt.argmax):
        return function(x, axis=d.axis(x) % x.ndim)
    return function(x, axis=None if d.chance(0.15) else d.axis(x))


def total(d):
    x = d.operand()
    return StableSum()(x, d.operand(), x.sum()) if d.chance(0.5) else x.sum() + d.operand().sum() + 1


def _slice(d, length):
    start, stop = (None if d.chance(0.5) else d.random.randint(-length - 1, length + 1) for _ in range(2))
    step = d.choice([None, None, None, -1, 2, -2, 3])
    is_empty = not range(length)[start:stop:step]
    return slice(stop, start, step) if is_empty and not d.chance(0.1) else slice(start, stop, step)


def _key(d, x, arrays=True):
    block, key = d.new_shape(d.choice([1, 1, 1, 2])), []
    for length in d.shape(x)[: d.random.randint(1, max(x.ndim, 1))]:
        kind = d.choice(["slice", "whole", "integer", "scalar", *["array", "array", "mask"] * arrays])
        if kind in ("slice", "whole") or not length:
            key.append(_slice(d, length) if kind == "slice" else slice(None))
        elif kind == "integer":
            key.append(d.random.randrange(-length, length))
        elif kind == "mask" and all(isinstance(entry, int | slice) for entry in key):
            return (*key, d.numbers.random(length) < 0.6)
        else:
            key.append(d.indices(length, () if kind == "scalar" else block[d.chance(0.2) :]))
    return tuple(key)


def index(d):
    x = d.operand(least=1)
    result = x[_key(d, x, arrays=d.chance(0.6))]
    return result + x[_key(d, x)].sum() if d.chance(0.2) else result


def part_of_a_result(d):
    """An index straight after the Ops through which one is lifted."""
    x = d.choice([reduction, rearrange, rearrange, join, product, _three_operands])(d)
    if not x.ndim or d.value(x).size > MAX_SIZE:
        x = d.operand(least=2).sum(0)
    return x[_key(d, x, arrays=d.chance(0.3))]


def _three_operands(d):
    return d.choice([pt.add, pt.mul])(x := d.operand(least=1), d.like(x), d.like(x))


def gathers(d):
    """Several uses of one index that makes more rows than it reads."""
    x = d.operand(least=1, most=2)
    axis = d.axis(x) % x.ndim
    length = d.shape(x)[axis]
    rows = d.choice([2 * length + 1, 5 * length, 70])
    if d.chance(0.4):
        positions = d.holding(d.numbers.permutation(rows) % max(length, 1), "constant")
    else:
        positions = d.indices(length, (rows,))
    if not length:
        raise Unsuitable
    a, b = (each[(*[slice(None)] * axis, positions)] for each in (x, d.like(x, broadcast=False)))
    return d.choice(
        [
            lambda: pt.exp(a),
            lambda: a * b,
            lambda: a + b + d.like(a),
            lambda: pt.log(_positive(a)) + d.like(a) / _positive(b),
            lambda: pt.exp(a[..., None] * d.leaf((2,))),
            lambda: (a * b).sum(-1 - axis),
            lambda: a @ d.leaf(d.shape(a)[-1:]),
        ]
    )()


def update(d):
    x = d.operand(least=1)
    key = _key(d, x, arrays=d.chance(0.6))
    part = (pt.zeros_like(x) if d.chance(0.3) else x)[key]
    values = d.like(part)
    if d.shape(part + values) != d.shape(part):
        raise Unsuitable
    if d.chance(0.5):
        return part.inc(values)
    # Where one position is set twice, PyTensor's gradient credits both values.
    positions = np.arange(d.value(x).size).reshape(d.shape(x))
    written = d.value(pt.constant(positions)[key])
    return part.set(values) if np.unique(written).size == written.size else part.set(np.float64(1.5))


def rearrange(d):
    x = d.operand()
    shape = d.shape(x)
    size, order = math.prod(shape), d.random.sample(range(x.ndim), x.ndim)
    factor = d.choice(n for n in range(1, size + 2) if size % n == 0)
    return d.choice(
        [
            lambda: x.transpose(order),
            lambda: pt.expand_dims(x, d.random.randint(0, x.ndim)) if x.ndim < 4 else x.squeeze(),
            lambda: x.ravel(),
            lambda: x.reshape((factor, size // factor)),
            lambda: x.reshape((*x.shape[:1], -1)) if size else x,
            lambda: x.reshape([shape[axis] for axis in order]),
            lambda: pt.specify_shape(x, shape).squeeze(),
            lambda: pt.broadcast_to(x, (3, *x.shape)) if x.ndim < 3 else pt.flip(x),
            lambda: pt.tile(x, 2) if d.chance(0.5) else pt.repeat(x, 2, axis=d.axis(x) if x.ndim else None),
            lambda: Assert()(x, pt.eq(x.size, size)),
            lambda: x * pt.arange(x.shape[-1]) if x.ndim else x,
            # The judge cannot see rounding inside a body, so the term beside 1 is never tiny.
            lambda: OpFromGraph([y := x.type()], [pt.log(1 + pt.exp(pt.sin(y)))])(x),
        ]
    )()


def matrix_part(d):
    x = d.operand(least=1, most=2)
    if x.ndim == 1:
        return d.choice([pt.diag, pt.diff, lambda x: pt.roll(x, 2), lambda x: pt.outer(x, x[:3])])(x)
    return d.choice([pt.diagonal, pt.tril, lambda x: pt.triu(x, 1), lambda x: x + pt.eye(*x.shape)])(x)


def join(d):
    x = d.operand(most=3)
    if not x.ndim or d.chance(0.3):
        parts = [x, *(d.like(x, broadcast=False) for _ in range(d.random.randint(1, 3)))]
        return pt.stack(parts, axis=d.random.randint(0, x.ndim))
    axis = d.axis(x)
    shape = list(d.shape(x))
    if d.chance(0.2):
        cut = d.random.randint(0, shape[axis])
        return pt.concatenate(
            pt.split(x, [cut, shape[axis] - cut], n_splits=2, axis=axis % x.ndim)[::-1], axis
        )
    shape[axis] = d.choice([1, 2, 5, 0, 16])
    return pt.concatenate(d.random.sample([x, d.leaf(tuple(shape)), pt.sin(x)], d.random.randint(2, 3)), axis)


def product(d):
    x = d.operand(least=1, most=3)
    (n,), shape = d.new_shape(1), d.shape(x)
    if d.chance(0.3):
        return d.leaf((n, shape[-min(x.ndim, 2)])) @ x
    other = d.leaf(d.choice([shape[-1:], (shape[-1], n), (*shape[:-2], shape[-1], n)]))
    if other.ndim == 1 and d.chance(0.3):
        return pt.einsum("...i,i->...", x, other)
    return pt.dot(x, other) if other.ndim < 3 and d.chance(0.5) else x @ other


def sparse_product(d):
    from pytensor import sparse

    x = d.operand(least=1, most=1)
    dense = d.numbers.normal(size=(*d.new_shape(1), *d.shape(x)))
    matrix = scipy.sparse.csr_matrix(dense * (d.numbers.random(dense.shape) < 0.3))
    return sparse.structured_dot(sparse.as_sparse_variable(matrix), x[:, None])[:, 0]


def linear_algebra(d):
    n, batch = d.choice([2, 3, 1, 4, 6, 9, 20]), d.choice([(), (), (2,)])
    scale = d.operand().mean() if d.results else 1.0
    root = pt.tanh(d.leaf((*batch, n, n)) + scale)
    if not np.isfinite(d.value(root)).all():
        raise Unsuitable  # SciPy refuses such matrices.
    matrix, right = root @ root.mT + np.eye(n), pt.tanh(d.leaf(d.choice([(n,), (n, 2)])))
    lower, options = linalg.cholesky(matrix), {"b_ndim": right.ndim}
    return d.choice(
        [
            lambda: lower,
            lambda: linalg.cholesky(matrix, lower=False),
            lambda: linalg.solve_triangular(lower, right, lower=True, **options),
            lambda: linalg.solve_triangular(lower.mT, right, lower=False, **options),
            lambda: linalg.cho_solve((lower, True), right, **options),
            lambda: linalg.solve(matrix + root, right, **options),
            lambda: linalg.solve(matrix, right, assume_a="pos", **options),
            lambda: linalg.inv(matrix + root),
            lambda: linalg.det(matrix + root),
            lambda: linalg.slogdet(matrix + root)[1],
            lambda: pt.log(linalg.det(matrix)),
            lambda: linalg.block_diag(matrix, root),
            lambda: linalg.eigh(matrix)[0],
            lambda: linalg.expm(root),
        ]
    )()


def arrangement(d):
    x = d.operand(least=1, most=2)
    if not d.value(x).size or np.isnan(d.value(x)).any():
        raise Unsuitable
    flat = x.ravel()
    return d.choice(
        [
            lambda: flat[pt.argsort(flat, kind="stable")[::2]],
            lambda: pt.searchsorted(np.linspace(-2, 2, 7), x) * x,
            lambda: pt.repeat(x, d.numbers.integers(0, 3, d.shape(x)[0]), axis=0),
            lambda: pt.fill_diagonal(pt.outer(flat[:5], flat[:5]), d.leaf(())),
            lambda: _convolution(d, flat, d.leaf((d.choice([1, 2, 5]),))),
            lambda: pt.exp(x[x > 0]).sum(),
        ]
    )()


def _convolution(d, *operands):
    # The full one pads with zeros, which an infinite operand turns into NaN.
    may_pad = all(np.isfinite(d.value(x)).all() for x in operands)
    return signal.convolve1d(*operands, mode="full" if d.chance(0.5) and may_pad else "valid")


def mixture(d):
    x = d.operand()
    y, w, axes = d.like(x), d.like(x), d.axes(x)
    w = d.choice([w, abs(w), pt.sigmoid(w), pt.maximum(w, 0)])
    return d.choice(
        [
            lambda: pt.log(pt.exp(x).mean(axes)),
            lambda: pt.log((w * pt.exp(x)).sum(axes, keepdims=d.chance(0.5))),
            lambda: pt.log(w * pt.exp(x) + (1 - w) * pt.exp(y)),
            lambda: pt.log((total := w * pt.exp(x) + 2)[_key(d, total)]),
            lambda: pt.log(pt.exp(x) @ abs(d.leaf(d.shape(x)[-1:] + d.choice([(), (1,), (3,)])))),
            lambda: pt.log(abs(w) + pt.exp(x)),
        ]
    )()


def likelihood(d):
    """A sum over rows that repeat, which the data reduction may merge, sort or factorise."""
    rows, groups, columns = d.choice([17, 40, 130, 400]), d.choice([1, 3, 8, 30]), d.choice([1, 2, 5])
    design = (
        d.numbers.integers(0, 2, (rows, columns)) if d.chance(0.6) else d.numbers.normal(size=(rows, columns))
    )
    design = d.holding(design.astype(float), "constant")
    group, slopes = d.holding(d.numbers.integers(0, groups, rows), "shared"), d.leaf((columns,))
    terms = [
        lambda: pt.tanh(d.operand().sum()),
        lambda: design @ slopes,
        lambda: (design * slopes).sum(1),
        lambda: d.leaf((groups,))[group],
        lambda: d.leaf((groups,))[group] * design[:, 0],
        lambda: d.leaf((3,))[d.numbers.integers(0, 3, rows)],
    ]
    eta = sum(term() for term in d.random.sample(terms, d.random.randint(1, 3)))
    scale = pt.exp(d.leaf(()) if d.chance(0.6) else d.leaf((groups,))[group])
    y, counts = d.numbers.normal(size=rows), d.numbers.integers(0, 2 + 3 * d.chance(0.5), rows)
    logp = d.choice(
        [
            lambda: pt.switch(scale > 0, -0.5 * ((y - eta) / scale) ** 2 - pt.log(scale), -np.inf),
            lambda: -0.5 * scale * (eta - y) ** 2 * (1 + counts),
            lambda: -pt.softplus((1 - 2 * (counts > 0)) * eta),
            lambda: counts * pt.log(mu := pt.exp(eta)) - mu - pt.gammaln(counts + 1.0),
            lambda: -3 * pt.log1p(((counts - eta) / scale) ** 2),
        ]
    )()
    return StableSum()(logp) if d.chance(0.5) else logp.sum()


def recurrence(d):
    x = d.operand(least=1, most=2)
    if not d.value(x).size:
        raise Unsuitable
    row = d.shape(x)[1:]
    start, weight = d.leaf((2, *row)), d.like(x[0])
    if d.shape(x[0] * weight) != row:
        raise Unsuitable
    start = pt.specify_shape(start, (2, *row))
    options = {"go_backwards": d.chance(0.2), "return_updates": False}
    if d.chance(0.5):
        state, extra = pytensor.scan(
            lambda u, s, w: (pt.specify_shape(pt.log(1 + pt.exp(pt.tanh(s) * w + u)), row), (s * u).sum()),
            [x],
            [start[0], None],
            [weight],
            **options,
        )
        return d.choice([state, state[-1], extra, state.sum() + extra])
    return pytensor.scan(
        lambda u, old, new, w: pt.specify_shape(pt.sin(old) * w + 0.5 * new + u, row),
        [x],
        [{"initial": start, "taps": [-2, -1]}],
        [weight],
        **options,
    )


_AFFINE_STEPS = [
    lambda u, v, old, new, w: w * new + u,
    lambda u, v, old, new, w: new + pt.sigmoid(v) * (u - new),
    lambda u, v, old, new, w: pt.switch(v > 0.5, u, new / (1 + w**2) - u),
    lambda u, v, old, new, w: pt.sqrt(u**2 + 0.5 * new**2 + w),
    lambda u, v, old, new, w: u + 0.5 * new - 0.4 * pt.tanh(v * w) * old,
    lambda u, v, old, new, w: u + new.mean() * 0.7 - 0.2 * old,
]


def affine_recurrence(d):
    """Long and narrow enough to run in vectors."""
    shape = (d.choice([32, 33, 39, 43]), *d.choice([(), (), (), (1,), (2,)]))
    earlier = [x for x in d.results if d.shape(x) == shape]
    x, step = d.choice(earlier) if earlier else d.leaf(shape), d.choice(_AFFINE_STEPS)
    start = pt.specify_shape(d.leaf((2, *shape[1:])), (2, *shape[1:]))
    state, extra = pytensor.scan(
        lambda *args: (new := pt.specify_shape(step(*args), shape[1:]), pt.sin(new) * args[2]),
        [x, d.leaf(shape)],
        [{"initial": start, "taps": [-2, -1]}, None],
        [d.leaf(())],
        go_backwards=d.chance(0.2),
        return_updates=False,
    )
    return d.choice([state, state[-1], extra, state + extra])


STEPS = [
    *[common_function, index, reduction] * 6,
    *[rare_function, branch, plain_formula, rearrange, part_of_a_result] * 4,
    *[gathers, update, join, product, along_axis, narrow_types] * 3,
    *[likelihood, linear_algebra] * 2,
    *[total, arrangement, matrix_part, recurrence, affine_recurrence, sparse_product, mixture],
]
