"""The centring map is a change of variables with the right Jacobian and gradient, and its fit is exact."""

from dataclasses import replace

import numpy as np
import pytest

from ppl_logp.samplers import Chain, Correlation, Group, Linear, Noise, Series, Settings
from ppl_logp.samplers.centring import Centring, fit_centring
from ppl_logp.samplers.engine import Engine

from . import targets
from .engines import arbitrary_centring


def random_hierarchy(rng) -> tuple[int, tuple[Group, ...]]:
    """Three scales and some free coordinates, then groups of every kind, size and reading."""
    start, groups = 3 + rng.integers(3), []
    for index in range(rng.integers(1, 5)):
        size = int(rng.choice([1, 2, 7, 8, 9, 35, 35, 35]))
        rows = np.sort(rng.integers(size, size=rng.integers(2 * size)))
        columns = (
            rng.integers(start + rows * rng.integers(2))
            if rng.integers(2)
            else 0 * rows + rng.integers(start)
        )
        location = Linear(rng.normal(size=size), rows, columns, 0.3 * rng.normal(size=len(rows)))
        bounds = np.where(columns < 3, rng.integers(3), 0)
        scale_rows = np.tile(np.arange(size), 2)
        own = rng.integers(2, size=size) * rng.integers(2)
        log_scale = Linear(
            0.3 * rng.normal(size=size), scale_rows, np.append(own, 0 * own + 2), np.repeat([1, -0.5], size)
        )
        floor, saturation = (np.full(2 * size, rng.choice([0.0, 0.3])) for _ in range(2))
        groups.append(
            Group(f"g{index}", start, rng.random() < 0.5, location, bounds, log_scale, floor, saturation)
        )
        start += size + rng.integers(2)
    return int(start), tuple(groups)


def random_dependence(group: Group, rng) -> Group:
    group = replace(group, noise=Noise(int(rng.integers(3)), 0.5) if rng.random() < 0.5 else None)
    lengths = [length for length in (2, 3, 5, 7) if group.size % length == 0]
    if lengths and rng.random() < 0.6:
        n = int(rng.choice(lengths))
        factor = targets.formula(np.eye(n) + 0.2 * rng.normal(size=(n, n)), [1, 2], rng)
        return replace(group, dependence=Correlation(factor, n, rng.random() < 0.5))
    coefficients = targets.formula([0.2, 0.6], [2, 0], rng) if rng.random() < 0.7 else None
    return replace(group, dependence=Series(coefficients, 0.4)) if rng.random() < 0.7 else group


@pytest.mark.parametrize("are_dependent", [False, True])
@pytest.mark.parametrize("seed", range(40))
def test_jacobian_gradient_and_inverse(seed, are_dependent):
    rng = np.random.default_rng(seed)
    ndim, hierarchy = random_hierarchy(rng)
    if are_dependent:
        hierarchy = tuple(random_dependence(group, rng) for group in hierarchy)
    engine = Engine(targets.student_t(ndim, 5.0), Settings(hierarchy=hierarchy))
    engine.set_centring(arbitrary_centring(engine, rng))

    def mapped(position):
        assert engine.move_to(position)
        return np.append(engine.vectors[3], -engine.point.potential)

    leftovers = []
    for position in 0.5 * rng.normal(size=(2, ndim)):
        steps = 1e-5 * np.eye(ndim)
        jacobian = np.array([mapped(position + step) - mapped(position - step) for step in steps]) / 2e-5
        density = mapped(position)[-1]
        _, slope, _, x, gradient = engine.vectors.copy()
        np.testing.assert_allclose(slope, jacobian[:, -1], rtol=1e-5, atol=1e-6)
        leftovers.append(density - engine.point.logp - np.linalg.slogdet(jacobian[:, :-1])[1])
        np.testing.assert_allclose(
            engine.pull_back(engine.centring, x[None], gradient[None]), [[position], [slope]], atol=1e-9
        )
    assert leftovers[0] == pytest.approx(leftovers[1], abs=1e-6)


@pytest.mark.parametrize("sizes", [(3,), (4, 6), (40,), (5, 40), (40, 40), (3, 36, 36, 36)], ids=str)
def test_the_fit_whitens_a_normal_target(sizes):
    """At the scale of its fit the map is a Cholesky factor, if large groups meet only element by element."""
    rng = np.random.default_rng(0)
    starts = 3 + np.cumsum([0, *sizes])
    ndim, largest = starts[-1], max(sizes)
    design = np.zeros((300, ndim))
    design[:, 1:3] = rng.normal(size=(300, 2))
    shared = rng.integers(largest, size=300)
    for start, size in zip(starts, sizes, strict=False):
        design[np.arange(300), start + (shared if size == largest else rng.integers(size, size=300))] = (
            rng.normal(size=300)
        )
    covariance = np.linalg.inv(np.eye(ndim) + design.T @ design)
    mean = np.append(0.0, rng.normal(size=ndim - 1))
    hierarchy = tuple(
        targets.group(str(start), start, size, True, location=None, scale=0)
        for start, size in zip(starts, sizes, strict=False)
    )
    engine = Engine(targets.normal(mean, covariance), Settings(hierarchy=hierarchy))
    x = rng.multivariate_normal(mean, covariance, 20)
    x[:, 0] = 0.0
    gradients = np.linalg.solve(covariance, (mean - x).T).T
    plain = engine.pull_back(Centring.non_centred(engine.arrangement), x, gradients)
    with np.errstate(all="ignore"):
        fitted = fit_centring(engine.arrangement, x, *plain, engine.slopes_at)
    positions, slopes = engine.pull_back(fitted, x, gradients)
    np.testing.assert_allclose(slopes[:, :-1], -positions[:, :-1], atol=1e-4)


GOOD = targets.group("g", 2, 3, True, location=0, scale=1)


@pytest.mark.parametrize(
    "hierarchy",
    [
        (replace(GOOD, start=3),),
        (replace(GOOD, start=-1),),
        (GOOD, replace(GOOD, name="h")),
        (replace(GOOD, location=targets.reading(3, 2)),),
        (replace(GOOD, location=targets.reading(3, -1)),),
        (replace(GOOD, log_scale=targets.reading(3, 5)),),
        (replace(GOOD, log_scale=targets.reading(4, 1)),),
        (replace(GOOD, log_scale=replace(GOOD.log_scale, weights=np.full(3, np.nan))),),
        (replace(GOOD, floor=np.zeros(2)),),
        (replace(GOOD, saturation=-np.ones(3)),),
    ],
)
def test_groups_that_would_leave_the_vector_are_refused(hierarchy):
    with pytest.raises(ValueError, match="group '[gh]'"):
        Chain(targets.student_t(5, 5.0), Settings(hierarchy=hierarchy), np.zeros(5), 0)
