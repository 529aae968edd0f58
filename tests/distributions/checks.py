"""What must hold for every row of a table. `CHECKS` lists the checks, each of which takes a `Row`."""

import itertools

import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import integrate, stats

from ppl_logp import density
from ppl_logp.compiler import ValueGradFunction, function
from ppl_logp.distributions.constraints import Range
from tests.distributions.rows import Row

VALUE_TOLERANCE = 1e-9
GRADIENT_TOLERANCE = 1e-7
QUANTILE_TOLERANCE = 1e-13
# A log density passes through zero, where no relative error can hold. A log cdf does not.
FLOORS = {"logp": 1e-13, "logcdf": 1e-300, "logccdf": 1e-300}
# A derivative may be what is left of larger terms. It is negligible if doubling the argument
# would move the value by less than this share.
NEGLIGIBLE_EFFECT = 1e-11
# The chance that a correct sampler fails one test of its draws.
FALSE_ALARM = 1e-5


def methods(row: Row) -> list[str]:
    return ["logp", "logcdf", "logccdf"] if row.tails else ["logp"]


def expression(row: Row, method: str, arguments: dict):
    parameters = {name: value for name, value in arguments.items() if name != "x"}
    return getattr(density, method)(row.build(**parameters), arguments["x"])


def points_of(columns: dict) -> list[dict]:
    return [{name: column[i].tolist() for name, column in columns.items()} for i in range(len(columns["x"]))]


def variables_for(columns: dict, names) -> dict:
    return {name: pt.tensor(name, shape=(None,) * np.ndim(columns[name]), dtype="float64") for name in names}


def mismatches(what: str, points, got, want, tolerance, floor) -> list[str]:
    with np.errstate(invalid="ignore"):
        close = (got == want) | (np.isfinite(want) & (abs(got - want) <= tolerance * abs(want) + floor))
    wrong = np.flatnonzero(~close.reshape(len(points), -1).all(axis=1))
    return [f"{what} at {points[i]}: got {got[i].tolist()}, want {want[i].tolist()}" for i in wrong]


def report(failures: list[str]) -> None:
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)


def check_values(row: Row) -> None:
    """Against mpmath: with constant arguments through `eval`, and with variable ones in native code."""
    failures = []
    # The two tails share most of their work, so they are compiled together.
    for group in filter(None, (["logp"], methods(row)[1:])):
        columns = row.columns(edges=group == ["logp"])
        points = points_of(columns)
        variables = variables_for(columns, [name for name in columns if name not in row.counts])
        compiled = function(
            list(variables.values()), [expression(row, m, columns | variables) for m in group]
        )
        for method, native in zip(group, compiled(*(columns[name] for name in variables)), strict=True):
            want = np.array([row.exact(method, point) for point in points])
            for route, got in (("eval", expression(row, method, columns).eval()), ("compiled", native)):
                what = f"{method} ({route})"
                failures += mismatches(what, points, got, want, VALUE_TOLERANCE, FLOORS[method])
    report(failures)


def check_gradients(row: Row) -> None:
    """The compiled gradient in every continuous argument, against finite differences in mpmath."""
    columns, failures = row.columns(), []
    variables = variables_for(columns, row.differentiable)
    for method in methods(row) if variables else []:
        # Where a log cdf underflows to zero, so does its gradient.
        sizes = np.array([abs(row.exact(method, p)) + (method == "logp") for p in points_of(columns)])
        kept = np.isfinite(sizes) & (sizes > 1e-300)
        chosen = {name: column[kept] for name, column in columns.items()}
        points = points_of(chosen)
        total = expression(row, method, chosen | variables).sum()
        compiled = ValueGradFunction(
            total, list(variables.values()), [chosen[name].shape for name in variables]
        )
        _, gradient = compiled(np.concatenate([chosen[name].ravel() for name in variables]))
        for name in variables:
            argument = chosen[name]
            got, gradient = gradient[: argument.size].reshape(argument.shape), gradient[argument.size :]
            want = np.array([row.exact_slope(method, point, name) for point in points])
            floor = (NEGLIGIBLE_EFFECT * sizes[kept] / np.where(argument == 0, 1, abs(argument)).T).T + 1e-300
            failures += mismatches(f"d {method} / d {name}", points, got, want, GRADIENT_TOLERANCE, floor)
    report(failures)


def check_quantiles(row: Row) -> None:
    """In mpmath, the cdf passes each probability within rounding error of its quantile."""
    if row.tails is None:
        pytest.skip("another row has this family's cdf")
    points = [{"x": q, **row.ordinary.parameters} for q in (1e-40, 0.02, 0.5, 0.83, 1 - 1e-12)]
    points += [{"x": (0.02, 0.83)[k % 2], **case.parameters} for k, case in enumerate(row.cases[1:])]
    columns = {name: np.array([point[name] for point in points], dtype=float) for name in points[0]}
    variables = variables_for(columns, [name for name in columns if name not in row.counts])
    compiled = function(list(variables.values()), expression(row, "icdf", columns | variables))
    pairs = zip(points, compiled(*map(columns.get, variables)), strict=True)
    report([f"icdf at {point}: got {x}" for point, x in pairs if not is_quantile(row, point, x)])


def is_quantile(row: Row, point: dict, x: float) -> bool:
    q, largest = point["x"], np.finfo(float).max
    lower, upper = bounds_of(row.build(**{name: point[name] for name in row.ordinary.parameters}))

    def excess(at: float) -> float:
        """How far the cdf is above q, on the log scale of the nearer tail."""
        if at >= upper or at < lower or (at == lower and not row.dist.is_discrete):
            return np.inf if at >= upper else -np.inf
        if q < 0.5:
            return row.exact("logcdf", point | {"x": at}) - np.log(q)
        return np.log1p(-q) - row.exact("logccdf", point | {"x": at})

    if not np.isfinite(x):
        return np.isinf(x) and excess(np.sign(x) * largest) * x < 0
    if not row.dist.is_discrete and abs(excess(x)) <= VALUE_TOLERANCE:
        return True
    slack = QUANTILE_TOLERANCE * abs(x) + 1e-300
    before, after = (x - 1, x) if row.dist.is_discrete else (x - slack, x + slack)
    return excess(before) <= VALUE_TOLERANCE and excess(after) >= -VALUE_TOLERANCE


def check_against_scipy(row: Row) -> None:
    """SciPy, where it has the family, gives the parameters the same meaning."""
    x = np.array(row.ordinary.values[:3])
    want = [row.exact("logp", {"x": value, **row.ordinary.parameters}) for value in x]
    if row.scipy is not None:
        peer = row.scipy(**row.ordinary.parameters)
        want = peer.logpmf(x) if row.dist.is_discrete else peer.logpdf(x)
        np.testing.assert_allclose(density.logcdf(row.dist, x).eval(), peer.logcdf(x), rtol=1e-9, atol=1e-14)
    np.testing.assert_allclose(density.logp(row.dist, x).eval(), want, rtol=1e-9)


def bounds_of(dist) -> tuple[float, float]:
    support = dist.support
    ends = (
        -np.inf if support.lower is None else support.lower,
        np.inf if support.upper is None else support.upper,
    )
    return tuple(map(float, function([], [pt.as_tensor(end, dtype="float64") for end in ends])()))


def check_total_mass(row: Row) -> None:
    """The density adds up to one, and up to the cdf on the way."""
    lower, upper = bounds_of(row.dist)
    if row.dist.is_discrete:
        cuts = np.arange(lower, min(upper, 400) + 1)
        masses = np.exp(density.logp(row.dist, cuts).eval())
    else:
        inner = [x for x in row.ordinary.values[:3] + row.ordinary.edges if lower < x < upper]
        edges = np.array([lower, *sorted(inner), upper])

        def pdf(x):
            return np.exp(density.logp(row.dist, x).eval())

        cuts, masses = edges[1:], integrate.tanhsinh(pdf, edges[:-1], edges[1:], minlevel=6).integral
    assert masses.sum() == pytest.approx(1, abs=1e-9)
    np.testing.assert_allclose(np.exp(density.logcdf(row.dist, cuts).eval()), np.cumsum(masses), atol=1e-9)


def check_outside_support(row: Row) -> None:
    lower, upper = bounds_of(row.dist)
    below, above = np.array([-np.inf, lower - 1, lower - 1e-9]), np.array([upper + 1e-9, upper + 1, np.inf])
    between = [row.ordinary.values[0] + 0.5] if row.dist.is_discrete else []
    assert np.all(density.logp(row.dist, np.r_[below, above, between]).eval() == -np.inf)
    assert density.logcdf(row.dist, np.r_[below, above]).eval().tolist() == [-np.inf] * 3 + [0] * 3
    assert density.logccdf(row.dist, np.r_[below, above]).eval().tolist() == [0] * 3 + [-np.inf] * 3
    assert density.logp(row.dist, np.zeros(0)).eval().shape == (0,)


def check_draws(row: Row) -> None:
    """The cdf maps draws to uniform numbers; a discrete one after spreading each over its step.

    One parameter differs between the two elements drawn, and the others broadcast.
    """
    parameters = dict(row.ordinary.parameters)
    for name in [name for name in row.differentiable if name != "x"][:1]:
        value = np.array(parameters[name], dtype=float)
        parameters[name] = np.stack([value, value[::-1] if value.ndim else 0.6 * value])
    rng, dist, shape = np.random.default_rng(1), row.build(**parameters).expand(2), (4000, 2)
    draws = dist.random(rng, [x[None] for x in function([], dist.inputs)()], shape)
    assert draws.shape == shape and draws.dtype == dist.dtype
    uniform = np.exp(density.logcdf(dist, draws).eval())
    if dist.is_discrete:
        uniform -= rng.random(shape) * np.exp(density.logp(dist, draws).eval())
    assert np.all(stats.kstest(uniform, "uniform").pvalue > FALSE_ALARM)


def check_initial_point(row: Row) -> None:
    """In every case, the initial point has a finite density and a finite unconstrained value."""
    for case in row.cases:
        dist = row.build(**case.parameters)
        point, transform = dist.support_point(), dist.default_transform()
        free = point if transform is None else transform.forward(point)
        results = function([], [free, dist.transformed_logp(free, transform)])()
        assert np.isfinite(results).all(), (case.parameters, results)


def invalid_values(row: Row, name: str) -> list[float]:
    """Numbers just outside the declared domain of a parameter."""
    domain = getattr(getattr(type(row.dist), name, None), "constraint", None)
    if not isinstance(domain, Range):
        return []
    found = [] if domain.lower is None else [domain.lower - (not domain.open_lower)]
    found += [] if domain.upper is None else [domain.upper + (not domain.open_upper)]
    return found + [row.ordinary.parameters[name] + 0.5] * domain.whole if domain.whole else found


def check_invalid_parameters(row: Row) -> None:
    """A constant is refused by name, and a variable gives -inf."""
    arguments = {"x": row.ordinary.values[0], **row.ordinary.parameters}
    for name, ordinary in row.ordinary.parameters.items():
        invalid = invalid_values(row, name)
        for value in [*invalid, np.nan]:
            with pytest.raises(ValueError, match=rf"\b{name}\b"):
                row.build(**row.ordinary.parameters | {name: np.full(np.shape(ordinary), value)})
        if invalid:
            variable = variables_for(arguments, [name])
            chosen = ["logp"] if name in row.counts else methods(row)
            compiled = function([variable[name]], [expression(row, m, arguments | variable) for m in chosen])
            for value in invalid:
                assert compiled(np.full(np.shape(ordinary), value)) == [-np.inf] * len(chosen), (name, value)


def check_integer_dtypes(row: Row) -> None:
    """Whole-number arguments in the narrowest integer type give what their float64 values do."""
    arguments = {"x": row.ordinary.values[1], **row.ordinary.parameters}
    whole = {name: np.asarray(x) for name, x in arguments.items() if np.all(np.mod(x, 1) == 0)}
    narrow = {
        name: x.astype(bool if np.isin(x, (0, 1)).all() else np.min_scalar_type(int(x.min())))
        for name, x in whole.items()
    }
    ways = [{}, *({name: wrap(x) for name, x in narrow.items()} for wrap in (np.asarray, pt.constant))]
    results = function([], [expression(row, m, arguments | way) for way in ways for m in methods(row)])()
    want, *others = np.reshape(results, (len(ways), -1)).tolist()
    assert others == [want, want]


def check_argument_roles(row: Row) -> None:
    """Each argument as a scalar or vector, constant or variable: native code against the reference."""
    rng, length = np.random.default_rng(2), 67
    scalars = {"x": row.ordinary.values[1], **row.ordinary.parameters}
    vectors = {name: np.array([value] * length, dtype=float) for name, value in scalars.items()}
    vectors["x"] = rng.choice(np.array(row.ordinary.values[:3], dtype=float), length)
    for name in set(row.differentiable) - {"x"}:
        vectors[name] *= rng.uniform(0.99, 1.01, length) if vectors[name].ndim == 1 else 1
    roles = list(itertools.product((scalars, vectors), (True, False)))
    # Every argument takes every role: once all together, and once each in a different one.
    terms, variables = [], {}
    for shift, stride in itertools.product(range(4), (0, 1)):
        arguments = {}
        for position, name in enumerate(scalars):
            source, is_variable = roles[(shift + stride * position) % 4]
            arguments[name] = value = np.array(source[name], dtype=float)
            if is_variable and name in row.differentiable:
                arguments[name] = pt.tensor(name, shape=value.shape, dtype="float64")
                variables[arguments[name]] = value
        terms.append(expression(row, "logp", arguments).sum())
    offset = pt.dscalar("offset")
    variables[offset] = np.zeros(())
    signature = pt.add(offset, *terms), list(variables), [x.shape for x in variables.values()]
    compiled, reference = ValueGradFunction(*signature), ValueGradFunction(*signature, backend="pytensor")
    position = np.concatenate([x.ravel() for x in variables.values()])
    (value, gradient), (true_value, true_gradient) = compiled(position), reference(position)
    assert np.isfinite(true_value) and value == pytest.approx(true_value, rel=1e-11)
    np.testing.assert_allclose(gradient, true_gradient, rtol=1e-8, atol=1e-10, equal_nan=False)


CHECKS = [
    check_values,
    check_gradients,
    check_quantiles,
    check_against_scipy,
    check_total_mass,
    check_outside_support,
    check_draws,
    check_initial_point,
    check_invalid_parameters,
    check_integer_dtypes,
    check_argument_roles,
]
