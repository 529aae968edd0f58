"""The precision P of the stand-in -½ eᵀ P e, where e holds the columns, and the constant among them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from ppl_logp.compiler.linalg.circuit import SLACK
from ppl_logp.compiler.linalg.gram import weighted_gram
from ppl_logp.compiler.linalg.tape import ONE, Cells, Tape
from ppl_logp.compiler.tensor.node import Node, placeholder
from ppl_logp.compiler.tensor.products import matmul
from ppl_logp.compiler.tensor.views import constant, full, subscript, transpose
from ppl_logp.compiler.transport.coefficients import Coefficients
from ppl_logp.compiler.transport.forms import CONSTANT, Form
from ppl_logp.compiler.transport.reading import TooCostlyError, dense_cells


class Normal(NamedTuple):
    """A stand-in for a function of each row η of a predictor: `pull * η - curvature * η**2 / 2`."""

    curvature: np.ndarray
    pull: np.ndarray


#: Gives a placeholder's value, from the stand-in of each predictor.
Filler: TypeAlias = Callable[[Sequence[Normal]], np.ndarray]


@dataclass(frozen=True, eq=False)
class Term:
    """The sum over rows of `weight * form * other`, where `other` is by default the form again.

    With no weight, it is the stand-in of the `predictor` with this number.
    """

    form: Form
    weight: Coefficients | None = None
    other: Form | None = None
    predictor: int = -1

    @property
    def is_coupled(self) -> bool:
        """Whether it ties two columns together."""
        return self.form.is_coupled if self.other is None else bool(self.form.entries()[1].any())

    def n_factors(self, columns: np.ndarray) -> int:
        """By how many distinct factors its form, or else its weight, multiplies these columns."""
        rows, own, factors, _ = self.form.entries()
        reads = np.isin(own, columns)
        weights = () if self.weight is None else self.weight.factors[rows[reads]]
        return max(len(np.unique(factors[reads])), len(np.unique(weights)))


class _Entries(NamedTuple):
    """Of the lower triangle. Each adds its value, times its factor."""

    rows: np.ndarray
    columns: np.ndarray
    factors: Cells
    values: np.ndarray | Filler


class DenseTerm(NamedTuple):
    """A square or a stand-in, as nodes. Its rows are `base @ (scale * latent[columns]) + offset`."""

    columns: np.ndarray
    base: Node
    scale: Node
    offset: Node
    curvature: Node
    pull: Node


class Design:
    """A matrix of data, dense or sparse, whose rows each stand-in weighs anew."""

    def __init__(self, matrix: Any) -> None:
        self.matrix, self._flipped = matrix, matrix.T.tocsr() if sparse.issparse(matrix) else matrix.T

    def summed(self, weights: np.ndarray) -> np.ndarray:
        return self._flipped @ weights

    def gram(self, weights: np.ndarray) -> Any:
        if not sparse.issparse(flipped := self._flipped):
            return (flipped * weights) @ self.matrix
        parts = flipped.data * weights[flipped.indices], flipped.indices, flipped.indptr
        return sparse.csr_array(parts, flipped.shape) @ self.matrix


class Precision:
    """`fillers` gives the value of each placeholder that warm-up learns."""

    def __init__(self, tape: Tape, count: int, budget: float) -> None:
        self._tape, self.count, self._budget = tape, count, budget
        self._entries: list[_Entries] = []
        self.fillers: dict[Node, Filler] = {}
        #: The diagonal, as what the first term that reads a column adds, and what the others do.
        self.prior, self.data = tape.new(count), tape.new(count)
        #: Whether each gradient sums it anew over the rows, one product at a time.
        self.is_rowwise = False

    @property
    def pattern(self) -> tuple[np.ndarray, np.ndarray]:
        return np.concatenate([x.rows for x in self._entries]), np.concatenate(
            [x.columns for x in self._entries]
        )

    def add(self, term: Term) -> None:
        form = term.form
        if term.other is not None:
            return self._add_product(form, term.other, term.weight)
        order, lengths = len(np.unique(form.columns)), np.diff(form.matrix.indptr).astype(float)
        factors = len(form.features) * (1 if term.weight is None else len(np.unique(term.weight.factors)))
        as_entries = 3 * min(lengths @ lengths, len(form.features) * factors)
        as_matrices = 1000 + form.size * order * (6 + order / 5)
        if min(as_entries / 8, as_matrices) > self._budget:
            raise TooCostlyError
        if as_matrices < as_entries and factors > 2 * order:
            return self._add_dense(self.dense(term))
        self.is_rowwise |= len(np.unique(form.factors)) > 4 * order
        if term.weight is None:
            self._add_stand_in(form, term.predictor)
        else:
            weighted = form.times(self._tape, *term.weight)
            self._add_gram(form, weighted, lambda rows, columns: -2.0 * (rows >= columns))

    def _add_product(self, left: Form, right: Form, weight: Coefficients | None) -> None:
        assert weight is not None
        pairs = np.diff(left.matrix.indptr).astype(float) @ np.diff(right.matrix.indptr)
        if min(pairs / 8, len(left.features) * len(right.features)) > self._budget:
            raise TooCostlyError
        self._add_gram(left, right.times(self._tape, *weight), lambda rows, columns: -1.0 - (rows == columns))

    def _add_gram(self, left: Form, right: Form, multiples: Callable[[Any, Any], np.ndarray]) -> None:
        gram = sparse.coo_array(_stored(left.matrix).T @ _stored(right.matrix))
        rows, columns = left.columns[gram.row], right.columns[gram.col]
        values = gram.data * multiples(rows, columns)
        kept = (values != 0) & (rows + columns != CONSTANT)
        factors = self._tape.times(left.factors[gram.row[kept]], right.factors[gram.col[kept]])
        self._entries.append(_Entries(rows[kept], columns[kept], factors, values[kept]))

    def _add_stand_in(self, form: Form, predictor: int) -> None:
        matrix, columns = _stored(form.matrix), form.columns
        if not columns.any():
            return
        pattern = sparse.coo_array(abs(matrix).T @ abs(matrix))
        kept = (columns[pattern.row] >= columns[pattern.col]) & (columns[pattern.row] != CONSTANT)
        first, second, latent = pattern.row[kept], pattern.col[kept], np.flatnonzero(columns)
        design = Design(matrix)

        def values(normals: Sequence[Normal]) -> np.ndarray:
            curvature, pull = normals[predictor]
            return np.append(design.gram(curvature)[first, second], -design.summed(pull)[latent])

        factors = np.append(self._tape.times(form.factors[first], form.factors[second]), form.factors[latent])
        rows, others = columns[np.append(first, latent)], np.append(columns[second], np.zeros_like(latent))
        self._entries.append(_Entries(rows, others, factors, values))

    def dense(self, term: Term) -> DenseTerm:
        tape, (latent, offset) = self._tape, term.form.split()
        columns, wanted = latent.columns, [offset.evaluate(tape, np.array([ONE]))]
        wanted.append(np.full(1, ONE) if term.weight is None else term.weight.factors)
        if len(np.unique(columns)) == len(columns):
            shift, factors, scale = tape.nodes(*wanted, latent.factors)
            base = constant(latent.matrix.toarray())
        else:
            columns, cells = dense_cells(tape, latent)
            (shift, factors, base), scale = tape.nodes(*wanted, cells), full((len(columns),), 1.0)
        if term.weight is not None:
            curvature = factors * (-2 * term.weight.weights)
            return DenseTerm(columns, base, scale, shift, curvature, full(shift.shape, 0.0))
        both = placeholder((2, latent.size))
        self.fillers[both] = lambda normals: np.array(normals[term.predictor])
        return DenseTerm(columns, base, scale, shift, subscript(both, 0), subscript(both, 1))

    def _add_dense(self, term: DenseTerm) -> None:
        column, flipped = (slice(None), None), transpose(term.base)
        block = weighted_gram(flipped, term.curvature)
        block = block * term.scale * subscript(term.scale, *column)
        border = term.scale * matmul(flipped, term.curvature * term.offset - term.pull)
        first, second = np.tril_indices(len(term.columns))
        rows = np.append(term.columns[first], term.columns)
        columns = np.append(term.columns[second], np.zeros_like(term.columns))
        factors = np.append(self._tape.input(block)[first, second], self._tape.input(border))
        self._entries.append(_Entries(rows, columns, factors, np.ones(len(rows))))

    def freeze(self, count: int) -> None:
        """Keep so many columns. The others stay at the mean of the last stand-in."""
        self._entries, self.count = [_frozen(x, count) for x in self._entries], count

    def assemble_diagonal(self) -> Cells:
        """The diagonal and the constant's column, where no entry is elsewhere."""
        cells = self._tape.new(2 * (self.count - 1)).reshape(2, -1)
        self.assemble(lambda rows, columns: cells[1 * (rows != columns), np.maximum(rows, columns) - 1])
        return cells

    def assemble(self, cells_at: Callable[[np.ndarray, np.ndarray], Cells]) -> None:
        """Add every entry to its cell."""
        is_seen, learned, fixed = np.zeros(self.count, bool), [], []
        for rows, columns, factors, values in self._entries:
            on_diagonal = np.flatnonzero(rows == columns)
            own = rows[on_diagonal]
            targets = np.append(
                cells_at(rows, columns), np.where(is_seen[own], self.data[own], self.prior[own])
            )
            is_seen[own], again = True, np.append(np.arange(len(rows)), on_diagonal)
            if callable(values):
                learned.append((targets, factors[again], values, again))
            else:
                fixed.append((targets << 32 | factors[again], values[again]))
        if fixed:
            keys, which = np.unique(np.concatenate([x for x, _ in fixed]), return_inverse=True)
            if not np.isfinite(sums := np.bincount(which, np.concatenate([x for _, x in fixed]))).all():
                raise TooCostlyError
            self._tape.add_multiples(keys >> 32, sums, keys & 2**32 - 1)
        if learned:
            order = self._tape.add_learned_multiples(
                *(np.concatenate([x[k] for x in learned]) for k in (0, 1))
            )

            def fill(normals: Sequence[Normal]) -> np.ndarray:
                joined = np.concatenate([values(normals)[again] for *_, values, again in learned])
                return np.append(joined[order], np.zeros(SLACK))

            assert self._tape.learned
            self.fillers[self._tape.learned] = fill


def _frozen(entries: _Entries, count: int) -> _Entries:
    rows, columns, factors, values = entries
    rows, columns = np.maximum(rows, columns), np.minimum(rows, columns)
    kept, ties = rows < count, (rows >= count) & (columns < count) & (columns != CONSTANT)
    if kept.all():
        return entries
    keys, which = np.unique(columns[ties] << 32 | factors[ties], return_inverse=True)

    def fill(normals: Sequence[Normal]) -> np.ndarray:
        each, means = (
            values(normals) if callable(values) else values,
            normals[-1].pull / normals[-1].curvature,
        )
        return np.append(each[kept], np.bincount(which, each[ties] * means[rows[ties] - count], len(keys)))

    own = np.append(rows[kept], keys >> 32), np.append(columns[kept], np.full(len(keys), CONSTANT))
    return _Entries(*own, np.append(factors[kept], keys & 2**32 - 1), fill)


def _stored(matrix: Any) -> Any:
    """BLAS does twenty multiplications in the time that a sparse product takes for one."""
    return matrix.toarray() if 20 * matrix.nnz > matrix.shape[0] * matrix.shape[1] else matrix
