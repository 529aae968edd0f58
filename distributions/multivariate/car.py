"""The proper conditional autoregression, for values on the areas of a map."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.arrays import describe_rows
from ppl_logp.distributions.base import Parameter
from ppl_logp.distributions.constraints import Condition, JointConstraint, Range, positive, real
from ppl_logp.distributions.formulas import HALF_LOG_2PI
from ppl_logp.distributions.inputs import as_float
from ppl_logp.distributions.multivariate.adjacency import fixed_graph, walk_spectrum
from ppl_logp.distributions.multivariate.base import Multivariate
from ppl_logp.distributions.multivariate.covariance import as_square
from ppl_logp.distributions.shapes import shape_of, static_shape, with_last_lengths

# The eigenvalues of W take time as the square of this or more.
_MOST_AREAS = 25_000


def _is_adjacency(W: Any) -> Condition:
    is_even = (abs(W - W.mT) <= 1e-12 * W).all(axis=(-2, -1))
    return is_even & (W.sum(axis=-1) > 0).all(axis=-1)


class CAR(Multivariate):
    """The normal with mean mu and precision tau (D - alpha W), where D has the sums of the rows of W."""

    mu = Parameter(real, ndim=1)
    #: Only a matrix that can change is held here. A fixed one is `graph`.
    W = Parameter(JointConstraint("symmetric weights, with a neighbour for each area", _is_adjacency, 2))
    alpha = Parameter(Range("strictly between -1 and 1", -1.0, 1.0, True, True))
    tau = Parameter(positive)

    def __init__(self, mu: Any, W: Any, alpha: Any, tau: Any) -> None:
        label = f"W of {self.label}"
        self.mu, self.graph = pt.atleast_1d(as_float(mu, f"mu of {self.label}")), fixed_graph(W, label)
        if self.graph is None:
            self.W = W
            if as_square(self.W, label).ndim != 2:
                raise ValueError(f"{label} must be one matrix, but has {self.W.ndim} dimensions")
        elif (is_alone := self.graph.sum(axis=0) == 0).any():
            raise ValueError(f"{label} gives no neighbour, and so no precision, to {describe_rows(is_alone)}")
        elif len(is_alone) > _MOST_AREAS:
            raise ValueError(f"{self.label} takes at most {_MOST_AREAS:,} areas; ICAR has no such limit")
        else:
            self.spectrum = walk_spectrum(self.graph)
        self.alpha, self.tau = alpha, tau
        if self.mu.type.shape[-1] != 1:
            self.mu = with_last_lengths(self.mu, static_shape(self.event_shape), f"mu of {self.label}")

    @property
    def event_shape(self) -> tuple[Any, ...]:
        return self.graph.shape[-1:] if self.W is None else shape_of(self.W)[-1:]

    def _log_constant(self, degrees: TensorVariable) -> Any:
        return (0.5 * pt.log(degrees) - HALF_LOG_2PI).sum()

    def _logp(self, value: TensorVariable) -> TensorVariable:
        x, alpha = value - self.mu, self.alpha
        if self.W is None:
            edges, degrees, spectrum = self.graph.tocoo(), as_float(self.graph.sum(axis=0)), self.spectrum
            first, second, weights = (each[edges.row < edges.col] for each in (*edges.coords, edges.data))
            roughness = (weights * pt.square(x[..., first] - x[..., second])).sum(axis=-1)
        else:
            degrees = self.W.sum(axis=0)
            spectrum = pt.linalg.eigh(self.W / pt.sqrt(pt.outer(degrees, degrees)))[0]
            roughness = (x * (degrees * x - pt.dot(x, self.W))).sum(axis=-1)
        # In this form nothing cancels as alpha nears 1.
        form = (1 - alpha) * (degrees * pt.square(x)).sum(axis=-1) + alpha * roughness
        log_det = pt.log(1 - alpha[..., None] * spectrum).sum(axis=-1)
        log_det += as_float(self.event_shape[0]) * pt.log(self.tau)
        return 0.5 * (log_det - self.tau * form) + self._log_constant(degrees)

    def _support_point(self) -> Any:
        return self.mu

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        from scipy import sparse

        alphas, noise = np.broadcast_to(self.alpha, shape[:-1]), np.empty(shape)
        graphs = (
            [self.graph]
            if self.W is None
            else list(map(sparse.csr_array, self.W[:, *[0] * (len(shape) - 2)]))
        )
        for k, graph in enumerate(graphs):
            rows = slice(k, k + 1) if len(graphs) > 1 else slice(None)
            noise[rows] = _unit_draws(rng, graph, alphas[rows].ravel()).reshape(noise[rows].shape)
        return self.mu + noise / np.sqrt(self.tau)[..., None]


def _unit_draws(rng: np.random.Generator, graph: Any, alphas: np.ndarray) -> np.ndarray:
    """A row for each alpha, with the precision D - alpha W. Equal alphas share a sparse factor."""
    from scipy import sparse
    from scipy.sparse.linalg import splu

    degrees = sparse.diags_array(graph.sum(axis=0))
    draws, order = rng.standard_normal((len(alphas), graph.shape[0])), np.argsort(alphas, kind="stable")
    distinct, starts = np.unique(alphas[order], return_index=True)
    for alpha, rows in zip(distinct, np.split(order, starts[1:]), strict=False):
        # Without pivoting the factors are L and diag(U) L', so L sqrt(diag(U)) is a root of the precision.
        factors = splu((degrees - alpha * graph).tocsc(), "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
        pushes = factors.L @ (np.sqrt(factors.U.diagonal()) * draws[rows]).T
        draws[rows] = factors.solve(pushes[factors.perm_r]).T
    return draws
