"""Elements that the data bound on one side only, such as that of a region where nobody said yes.

Such an element spreads as far as its scale allows. Any curvature in the stand-in would hold the map's width
back, and leave a funnel toward large scales. So the rows that read it stand in as their asymptotes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppl_logp.compiler.linalg.tape import Tape
from ppl_logp.compiler.transport.forms import Form
from ppl_logp.compiler.transport.precision import Term

FEW = 12
"""The other elements of a larger group keep its scale from straying far."""
_LEVEL = 1e-6


class Entries(NamedTuple):
    """How the predictors' rows, one after another, read some features."""

    rows: np.ndarray
    features: np.ndarray
    weights: np.ndarray
    #: For each feature, its column, and the slope in it of the density's linear terms.
    columns: np.ndarray
    linear: np.ndarray

    @classmethod
    def of(cls, tape: Tape, terms: Sequence[Term], columns: np.ndarray) -> "Entries":
        """For the features of these columns."""
        sizes = {x.predictor: x.form.size for x in terms if x.weight is None}
        starts, each = np.cumsum([0, *(sizes[k] for k in range(len(sizes)))]), [(np.zeros(0, np.int64),) * 3]

        def add(form: Form, start: int | None) -> None:
            form = form.with_features(np.isin(form.columns, columns))
            rows, *_, weights = form.entries()
            rows = np.full_like(rows, -1) if start is None else rows + start
            each.append((rows, form.features[form.matrix.indices], weights))

        for term in terms if sizes and len(columns) else ():
            if term.weight is None:
                add(term.form, starts[term.predictor])
            elif term.other and not term.form.columns.any():
                add(term.other.times(tape, *term.weight), None)
        rows, keys, weights = map(np.concatenate, zip(*each, strict=True))
        (keys, features), at = np.unique(keys, return_inverse=True), rows >= 0
        linear = np.bincount(features[~at], weights[~at], len(keys))
        return cls(rows[at], features[at], weights[at], keys >> 32, linear)

    def asymptotes(self, limits: np.ndarray, is_rising: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows of the columns that can move without end and never lose density, and their slopes there.

        Both tables have a row for far below and one for far above: each slope, and whether the density gains
        on that slope's line all the way there.
        """
        rows, slopes = [], []
        for sign in (-1, 1):
            at = (sign * self.weights > 0).astype(np.intp), self.rows
            shares = np.where(is_rising[at], self.weights * (limit := limits[at]), np.inf)
            is_level = np.abs(np.bincount(self.features, shares, len(self.linear)) + self.linear) < _LEVEL
            is_free = ~np.isin(self.columns, self.columns[~is_level])[self.features]
            rows.append(self.rows[is_free])
            slopes.append(limit[is_free])
        return np.concatenate(rows), np.concatenate(slopes)
