"""Linear functions of the latent variables, whose coefficients depend on the other variables."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from ppl_logp.compiler.linalg.tape import ONE, Cells, Tape

CONSTANT = 0
"""The column that stands for the number one. Every other is an element of a latent variable."""


@dataclass(frozen=True, eq=False)
class Form:
    """Each row is a sum of data times *features*. A feature is a column times the *factor* in a tape's cell.

    Most rows share a few features, so sums over the rows can be taken once, before any factor is known.
    """

    matrix: Any
    #: Each feature's column in the high half, and its factor in the low. They are distinct, and sorted.
    features: np.ndarray

    @classmethod
    def of(cls, size: int, rows: Any, columns: Any, factors: Any, weights: Any) -> Form:
        rows, columns, factors, weights = map(np.ravel, np.broadcast_arrays(rows, columns, factors, weights))
        kept = weights != 0
        features, which = np.unique(columns[kept].astype(np.int64) << 32 | factors[kept], return_inverse=True)
        entries = (weights[kept].astype(float), (rows[kept], which))
        return cls(sparse.csr_array(entries, shape=(size, len(features))), features)

    @classmethod
    def of_columns(cls, columns: np.ndarray) -> Form:
        return cls.of(len(columns), np.arange(len(columns)), columns, ONE, 1.0)

    @property
    def size(self) -> int:
        return self.matrix.shape[0]

    @property
    def columns(self) -> np.ndarray:
        return self.features >> 32

    @property
    def factors(self) -> Cells:
        return self.features & 2**32 - 1

    def entries(self) -> tuple[np.ndarray, np.ndarray, Cells, np.ndarray]:
        """The row, the column, the factor and the weight of each."""
        matrix = self.matrix
        rows = np.repeat(np.arange(self.size), np.diff(matrix.indptr))
        return rows, self.columns[matrix.indices], self.factors[matrix.indices], matrix.data

    @property
    def is_coupled(self) -> bool:
        """Whether a row ties two columns together."""
        rows, columns, *_ = self.entries()
        pairs = np.unique((rows << 32 | columns)[columns != CONSTANT])
        return bool((np.diff(pairs >> 32) == 0).any())

    def with_features(self, kept: np.ndarray) -> Form:
        return Form(self.matrix[:, np.flatnonzero(kept)], self.features[kept])

    def compacted(self) -> Form:
        is_used = np.bincount(self.matrix.indices, minlength=len(self.features)) > 0
        return self if is_used.all() else self.with_features(is_used)

    def split(self) -> tuple[Form, Form]:
        """The part that reads latent variables, and the offset."""
        is_offset = self.columns == CONSTANT
        return self.with_features(~is_offset).compacted(), self.with_features(is_offset)

    def __getitem__(self, rows: np.ndarray) -> Form:
        is_whole = len(rows) == self.size and np.array_equal(rows, np.arange(self.size))
        return self if is_whole else Form(self.matrix[rows], self.features)

    def __add__(self, other: Form) -> Form:
        features = np.union1d(self.features, other.features)

        def widened(form: Form) -> Any:
            places, matrix = np.searchsorted(features, form.features), form.matrix
            parts = matrix.data, places[matrix.indices], matrix.indptr
            return sparse.csr_array(parts, shape=(form.size, len(features)))

        return Form(widened(self) + widened(other), features)

    def mixed(self, size: int, targets: Any, sources: Any, weights: Any = 1.0) -> Form:
        """Each source row, times its weight, is added to its target. A weight of zero cancels even a NaN."""
        targets, sources, weights = map(np.ravel, np.broadcast_arrays(targets, sources, weights))
        kept = weights != 0
        entries = (weights[kept].astype(float), (targets[kept], sources[kept]))
        return Form(sparse.csr_array(entries, shape=(size, self.size)) @ self.matrix, self.features)

    def times(self, tape: Tape, weights: Any, factors: Cells | None = None) -> Form:
        """Each row times its own weight and factor."""
        every, scaled = np.arange(self.size), self
        if np.any(weights != 1):
            scaled = self.mixed(self.size, every, every, weights)
        if factors is None or not factors.any():
            return scaled
        rows, columns, own, values = scaled.entries()
        return Form.of(self.size, rows, columns, tape.times(own, factors[rows]), values)

    def substituted(self, tape: Tape, columns: np.ndarray, definitions: Form) -> Form:
        """With each of these sorted columns replaced by its row of the definitions."""
        form = self.compacted()
        if not (is_defined := np.isin(form.columns, columns)).any():
            return form
        old = form.with_features(is_defined)
        new = definitions[np.searchsorted(columns, old.columns)].times(tape, 1.0, old.factors)
        return form.with_features(~is_defined) + Form(old.matrix @ new.matrix, new.features)

    def evaluate(self, tape: Tape, values: Cells) -> Cells:
        """The rows' values, given the cell of each column."""
        form = self.compacted()
        features, matrix = tape.times(values[form.columns], form.factors), form.matrix
        if np.all(np.diff(matrix.indptr) == 1) and np.all(matrix.data == 1):
            return features[matrix.indices]
        result = tape.new(form.size)
        tape.add_multiples(result[form.entries()[0]], matrix.data, features[matrix.indices])
        return result

    def renumbered(self, numbers: np.ndarray) -> Form:
        """With new numbers for the columns, which keep their order."""
        form = self.compacted()
        return Form(form.matrix, numbers[form.columns] << 32 | form.factors)
