"""The scales by which a model multiplies its standard variables."""

import numpy as np

from ppl_logp.hierarchy.forms import Form, Sum


class Scalings:
    """For each coordinate, the fullest scale by which the model multiplies it."""

    def __init__(self, ndim: int, forms: list[Form]) -> None:
        scaled = [(form.standard, form.log_scale) for form in forms if form.standard and form.log_scale]
        width = max((log_scale.n_terms for _, log_scale in scaled), default=0)
        self._n_terms = np.zeros(ndim, dtype=np.int64)
        self._columns, self._weights = np.zeros((ndim, width), np.int64), np.zeros((ndim, width))
        for standard, log_scale in scaled:
            self._note(standard, log_scale)

    def _note(self, standard: Sum, log_scale: Sum) -> None:
        count = log_scale.n_terms
        elements, terms = np.nonzero(standard.weights.reshape(-1, standard.n_terms))
        read = standard.columns.reshape(-1, standard.n_terms)[elements, terms]
        columns, weights = (x.reshape(-1, count)[elements] for x in (log_scale.columns, log_scale.weights))
        scaled, firsts, which = np.unique(read, return_index=True, return_inverse=True)
        # A coordinate that meets different factors in different rows is not standardised by any of them.
        if np.array_equal(columns, columns[firsts][which]) and np.array_equal(
            weights, weights[firsts][which]
        ):
            fuller = self._n_terms[scaled] < count
            scaled, firsts = scaled[fuller], firsts[fuller]
            self._n_terms[scaled] = count
            self._columns[scaled, :count], self._weights[scaled, :count] = columns[firsts], weights[firsts]

    def log_scale(self, coordinates: np.ndarray, offset: np.ndarray) -> Sum | None:
        is_scaled = self._n_terms[coordinates] > 0
        if not is_scaled.any():
            return None
        # A level without data may take any scale, and a neighbour's keeps the sampler's loops whole.
        like = np.where(is_scaled, coordinates, coordinates[is_scaled][0])
        return Sum(offset, self._columns[like], self._weights[like])
