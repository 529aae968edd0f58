"""What must hold for every multivariate family and time series."""

import itertools

import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import stats

import ppl_logp as ppl
from ppl_logp.compiler import function
from tests.composite.helpers import assert_mean_is_zero, draw, value_and_gradients, value_of
from tests.composite.table_joint import ROWS
from tests.distributions.checks import FALSE_ALARM, GRADIENT_TOLERANCE, VALUE_TOLERANCE, expression

# A fallback to PyTensor warns.
pytestmark = pytest.mark.filterwarnings("error")

every_row = pytest.mark.parametrize("row", ROWS, ids=str)
continuous_rows = pytest.mark.parametrize("row", [r for r in ROWS if not r.dist.is_discrete], ids=str)
discrete_rows = pytest.mark.parametrize("row", [r for r in ROWS if r.dist.is_discrete], ids=str)


def points_of(row, edges=False):
    for case in row.cases:
        for x in case.values + case.edges * edges:
            yield {name: np.array(value, float) for name, value in {"x": x, **case.parameters}.items()}


def density_in(row, names, point):
    return lambda *values: expression(row, "logp", point | dict(zip(names, values, strict=True)))


@every_row
def test_values(row):
    for point in points_of(row, edges=True):
        want = row.exact("logp", point)
        np.testing.assert_allclose(expression(row, "logp", point).eval(), want, VALUE_TOLERANCE)
        compiled, _ = value_and_gradients(density_in(row, point, point), *point.values())
        np.testing.assert_allclose(compiled, want, VALUE_TOLERANCE)


@pytest.mark.parametrize("row", [row for row in ROWS if row.scipy], ids=str)
def test_scipy_gives_the_parameters_the_same_meaning(row):
    peer, x = row.scipy(**row.ordinary.parameters), np.array(row.ordinary.values[0])
    want = peer.logpmf(x) if row.dist.is_discrete else peer.logpdf(x)
    np.testing.assert_allclose(ppl.logp(row.dist, x).eval(), want, VALUE_TOLERANCE)


@every_row
def test_gradients(row):
    # Off a constrained support the slope is arbitrary; the test of draws covers the slope along it.
    names = [name for name in row.differentiable if name != "x" or row.dist.default_transform() is None]
    for point in points_of(row):
        value, gradients = value_and_gradients(density_in(row, names, point), *(point[n] for n in names))
        for name, got in zip(names, gradients, strict=True):
            want = row.exact_slope("logp", point, name)
            # As in the univariate table, a slope is negligible if doubling its argument would barely show.
            floor = 1e-11 * (1 + abs(value)) / np.abs(point[name]).max(initial=1e-300)
            is_interior = (point[name] != 0) | (name != "p")
            assert np.isfinite(got).all()
            np.testing.assert_allclose(
                got[is_interior],
                want[is_interior],
                GRADIENT_TOLERANCE,
                min(floor, 1e-3),
                err_msg=f"{name} {point}",
            )


def batches(row):
    """Arguments in which one at a time, and then all at once, have batch axes that broadcast to (3, 2)."""
    plain = next(points_of(row))
    values = draw(row.dist, 6).reshape(3, 2, *plain["x"].shape).astype(float)
    varied = {"x": values}
    for position, name in enumerate(row.ordinary.parameters):
        factors = np.array([[1.0], [1.25], [1.5]]) if position % 2 else np.array([1.0, 1.25])
        varied[name] = np.multiply.outer(factors ** (name not in row.counts), plain[name])
    return plain, [plain | {name: value} for name, value in varied.items()] + [varied]


@every_row
def test_batch_axes_broadcast(row):
    plain, cases = batches(row)
    for point in cases:
        batch = np.broadcast_shapes(*(x.shape[: x.ndim - plain[k].ndim] for k, x in point.items()))
        whole = {name: np.broadcast_to(x, batch + plain[name].shape) for name, x in point.items()}
        want = [row.exact("logp", {k: x[index] for k, x in whole.items()}) for index in np.ndindex(batch)]
        got = expression(row, "logp", point).eval()
        np.testing.assert_allclose(got, np.reshape(want, batch), VALUE_TOLERANCE, strict=True)


@every_row
def test_native_code_matches_the_reference(row):
    plain, cases = batches(row)
    many = plain | {"x": draw(row.dist, 67).astype(float)}
    for point, fixed in [(many, True), (many, False), (cases[1], False), (cases[-1], True)]:
        names = row.differentiable
        arguments = density_in(row, names, point), *(point[name] for name in names)
        value, gradients = value_and_gradients(*arguments, fixed_shapes=fixed)
        true_value, true_gradients = value_and_gradients(*arguments, fixed_shapes=fixed, backend="pytensor")
        assert np.isfinite(true_value) and value == pytest.approx(true_value, rel=1e-11)
        for got, want in zip(gradients, true_gradients, strict=True):
            np.testing.assert_allclose(got, want, 1e-8, 1e-10, equal_nan=False)


@continuous_rows
def test_draws_follow_the_density(row):
    """Stein's identities in unconstrained space, E[score] = 0 and E[u score'] = -I, tie draws to density."""
    dist, transform = row.dist, row.dist.default_transform()
    draws = draw(dist, 20_000)
    assert np.all(np.isfinite(ppl.logp(dist, draws[:100]).eval()))
    free = draws if transform is None else value_of(transform.forward(pt.constant(draws)))
    _, (score,) = value_and_gradients(lambda u: dist.transformed_logp(u, transform), free)
    score, free = score.reshape(len(draws), -1), free.reshape(len(draws), -1)
    assert_mean_is_zero(score)
    assert_mean_is_zero((free - free.mean(axis=0))[:, :, None] * score[:, None, :] + np.eye(free.shape[1]))


@every_row
def test_total_mass_does_not_depend_on_the_parameters(row):
    """Then the score in each parameter has mean zero."""
    point = next(points_of(row)) | {"x": draw(row.dist, 5000)}
    names = [name for name in row.differentiable if name != "x"]
    copies = [np.broadcast_to(point[name], (5000, *point[name].shape)) for name in names]
    for score in value_and_gradients(density_in(row, names, point), *copies)[1]:
        assert_mean_is_zero(score)


@discrete_rows
def test_masses_add_up_to_one_and_match_the_draws(row):
    grid = np.array(list(itertools.product(range(-1, 8), repeat=3)))
    masses = np.exp(ppl.logp(row.dist, grid).eval())
    assert masses.sum() == pytest.approx(1, abs=1e-12)
    counts = (draw(row.dist, 4000)[:, None] == grid).all(axis=-1).sum(axis=0)
    assert counts.sum() == 4000
    tails = np.minimum(stats.binom.cdf(counts, 4000, masses), stats.binom.sf(counts - 1, 4000, masses))
    assert tails.min() > FALSE_ALARM / (2 * np.count_nonzero(masses))


@every_row
def test_each_member_of_a_batch_draws_with_its_own_parameters(row):
    plain, cases = batches(row)
    dist = row.build(**{name: x for name, x in cases[-1].items() if name != "x"})
    draws = draw(dist.expand((3, 2, *plain["x"].shape)), 3000)
    assert draws.shape == (3000, 3, 2, *plain["x"].shape) and draws.dtype == dist.dtype
    for index in [(0, 1), (2, 0)]:
        own = {
            k: np.broadcast_to(x, (3, 2, *plain[k].shape))[index] for k, x in cases[-1].items() if k != "x"
        }
        member = row.build(**own)
        got, want = (
            ppl.logp(member, x).eval().round(9) for x in (draws[:, *index], draw(member, 3000, seed=2))
        )
        assert stats.ks_2samp(got, want).pvalue > FALSE_ALARM


@every_row
def test_initial_point(row):
    for case in row.cases:
        dist = row.build(**case.parameters)
        dist = dist.expand((2, *dist.shape))
        point, transform = dist.support_point(), dist.default_transform()
        free = function([], point if transform is None else transform.forward(point))()
        value, (gradient,) = value_and_gradients(lambda u: dist.transformed_logp(u, transform), free)  # noqa: B023
        assert np.isfinite(value) and (dist.is_discrete or np.isfinite(gradient).all()), case.parameters


@every_row
def test_no_observations(row):
    empty = np.zeros((0, *np.shape(row.ordinary.values[0])))
    assert ppl.logp(row.dist, empty).eval().shape == function([], ppl.logp(row.dist, empty))().shape == (0,)


@every_row
def test_a_value_of_another_length_is_refused(row):
    with pytest.raises(ValueError, match="shape"):
        ppl.logp(row.dist, np.array(row.ordinary.values[0])[..., :1])
