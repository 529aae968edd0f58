"""A Gaussian process at new points, given values at old ones: its moments, and a quick way to draw it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.shapes import Shape
from ppl_logp.gp.cov import Add, BaseCovariance, WhiteNoise
from ppl_logp.gp.inputs import Points, as_real, count_of, in_model, required
from ppl_logp.gp.laws import Draw, NewNoise, cholesky, correlated, from_factor
from ppl_logp.gp.rows import at_rows, observed_rows, rising_order
from ppl_logp.graph.marks import mark_pairwise

Moments = tuple[TensorVariable, TensorVariable]


def solve_lower(factor: TensorVariable, right: TensorVariable) -> TensorVariable:
    return pt.linalg.solve_triangular(factor, right, lower=True, b_ndim=right.ndim)


def gram(table: TensorVariable, diag: bool = False) -> TensorVariable:
    """`table.T @ table`, or its diagonal."""
    return pt.square(table).sum(axis=0) if diag else pt.dot(table.T, table)


class Evidence:
    """The values `y` of `name`, which have the moments `old` and covariances `cross` with new points."""

    def __init__(self, old: Moments, cross: TensorVariable, y: TensorVariable, name: str) -> None:
        if y.ndim > 1:
            advice = "; only a vector may have gaps here, so pass one row of y in given="
            y = required(y, lambda y: ~pt.isnan(y), f"y of {name!r} must be present", advice)
        self.name, self.rows = name, observed_rows(y)
        y, mu, cross = (at_rows(x, self.rows, (0,)) for x in (y, old[0], cross))
        self.factor = cholesky(at_rows(old[1], self.rows, (0, 1)), name)
        #: Both are in standard units, with a row for each old point.
        self.residual, self.cross = solve_lower(self.factor, (y - mu).T), solve_lower(self.factor, cross)
        mark_pairwise(self.cross)

    def update(self, prior: Moments) -> Moments:
        """The mean at the new points, and the covariance or, if `prior` has only that, its diagonal."""
        (mu, cov), shift = prior, from_factor(pt.dot(self.cross.T, self.residual), self.name)
        return mu + shift.T, cov - gram(self.cross, diag=cov.ndim == 1)

    def by_paths(
        self,
        name: str,
        part: BaseCovariance,
        whole: BaseCovariance,
        points: Sequence[Points],
        noises: Sequence[Any],
    ) -> Draw | None:
        """Matheron's rule, for many new points on a line: draw the prior at all points, and correct that.

        It needs only factors of the prior, which a Markov kernel has in linear time, and it costs any other
        kernel at most twice as much. `points` are the old and the new, and `noises` their white variances.
        """
        X, others = points[0], _other_terms(part, whole)
        if rising_order(part, points[1]) is None or others is None:
            return None
        both = pt.concatenate([as_real(x, "X") for x in points])
        old, new = (noise * pt.ones([count_of(x)]) for noise, x in zip(noises, points, strict=True))
        old = old / 2 if others else old  # Each of two draws gets half, so that both have a factor.
        try:
            priors = [(part + WhiteNoise(pt.sqrt(pt.concatenate([old, new]))))(both)]
        except ValueError:  # It holds an array with a value for each point.
            return None
        orders = [rising_order(part, both)]
        if others:
            priors.append((rest := Add([*others, WhiteNoise(pt.sqrt(old))]))(X))
            orders.append(rising_order(rest, X))
        sizes = [count_of(both), count_of(X)]
        evidence = in_model([self.factor, self.cross, self.rows])
        return partial(_corrected, evidence, in_model(priors), in_model(orders), in_model(sizes), name)


def _other_terms(part: BaseCovariance, whole: BaseCovariance) -> list[Any] | None:
    """What was added to `part` to make `whole`, or None if it was made otherwise."""
    own, terms = (list(x._factor_list) if isinstance(x, Add) else [x] for x in (part, whole))
    for term in own:
        if (place := next((k for k, x in enumerate(terms) if x is term), None)) is None:
            return None
        del terms[place]
    return terms


def _corrected(
    evidence: Sequence[Any],
    priors: Sequence[TensorVariable],
    orders: Sequence[Any],
    sizes: Sequence[Any],
    name: str,
    new_noise: NewNoise,
    shape: Shape,
) -> TensorVariable:
    """The first prior is the part's, at the old and the new points. A second is the rest's, at the old."""
    (factor, cross, rows), parts = evidence, zip(priors, sizes, orders, strict=False)
    path, *rest = (correlated(K, new_noise((*shape[:-1], n)), name, order) for K, n, order in parts)
    simulated = at_rows(sum(rest, start=path[..., : sizes[1]]), rows, (len(shape) - 1,))
    columns = simulated if len(shape) == 1 else simulated.reshape((-1, simulated.shape[-1])).T
    return path[..., sizes[1] :] - from_factor(pt.dot(cross.T, solve_lower(factor, columns)), name).T.reshape(
        shape
    )
