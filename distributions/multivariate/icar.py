"""The intrinsic conditional autoregression, a prior for values on the areas of a map."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Parameter
from ppl_logp.distributions.constraints import positive
from ppl_logp.distributions.formulas import HALF_LOG_2PI
from ppl_logp.distributions.multivariate.adjacency import fixed_graph
from ppl_logp.distributions.multivariate.base import Multivariate


class ICAR(Multivariate):
    """Neighbours in the adjacency matrix W differ by about sigma; the mean is Normal(0, zero_sum_stdev).

    The density includes the power of sigma that normalises it, so a prior on sigma means the same here as in
    `sigma * ICAR(W)`. The constant that depends on W alone is left out.
    """

    sigma = Parameter(positive)
    zero_sum_stdev = Parameter(positive)

    def __init__(self, W: Any, sigma: Any = 1.0, zero_sum_stdev: Any = 0.001) -> None:
        from scipy import sparse
        from scipy.sparse.csgraph import connected_components

        self.sigma, self.zero_sum_stdev = sigma, zero_sum_stdev
        label = f"W of {self.label}"
        if (graph := fixed_graph(W, label)) is None:
            raise TypeError(f"{label} must be a fixed array or sparse matrix, not a variable or Data")
        if np.any(graph.data != 1):
            raise ValueError(f"{label} must hold only 0 and 1, but holds {graph.data[graph.data != 1][0]}")
        self.areas = graph.shape[0]
        self.edges = tuple(index.astype(np.int64) for index in sparse.triu(graph, 1).nonzero())
        self.islands = connected_components(graph, directed=False, return_labels=False)

    @property
    def event_shape(self) -> tuple[Any, ...]:
        return (self.areas,)

    def _logp(self, value: TensorVariable) -> TensorVariable:
        first, second = self.edges
        roughness = pt.square(value[..., first] - value[..., second]).sum(axis=-1)
        smooth = -0.5 * roughness / pt.square(self.sigma) - (self.areas - self.islands) * pt.log(self.sigma)
        spread = self.zero_sum_stdev * self.areas
        return smooth - 0.5 * pt.square(value.sum(axis=-1) / spread) - (pt.log(spread) + HALF_LOG_2PI)

    def _support_point(self) -> Any:
        return 0.0

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        from scipy import sparse
        from scipy.sparse.linalg import splu

        if self.islands > 1:
            raise ValueError(
                f"cannot draw from {self.label}: W splits into {self.islands} unconnected parts, "
                "whose levels the distribution leaves free"
            )
        # Fit the areas' values by least squares to independent differences, holding the first at zero.
        members = int(np.prod(shape[:-1]))
        values = np.zeros((self.areas, members))
        if self.areas > 1:
            identity = sparse.eye_array(self.areas, format="csr")
            incidence = (identity[self.edges[0]] - identity[self.edges[1]])[:, 1:]
            differences = rng.standard_normal((incidence.shape[0], members))
            values[1:] = splu((incidence.T @ incidence).tocsc()).solve(incidence.T @ differences)
        centred = (values - values.mean(axis=0)).T.reshape(shape)
        return self.sigma[..., None] * centred + rng.normal(0.0, self.zero_sum_stdev, shape[:-1])[..., None]
