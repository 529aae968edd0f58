"""A root for crossed factors that needs no factorisation in a gradient.

The variables are placed one after another, each given those before it. Those after it are summed out once,
in warm-up, at their typical scales. So each follows its own scale exactly, and the others' roughly.
"""

import operator
from collections.abc import Sequence
from functools import reduce
from itertools import pairwise

import numpy as np
from scipy import linalg, sparse

from ppl_logp.compiler.linalg.circuit import LEARNED, RECIPROCAL, ROOT, SLACK
from ppl_logp.compiler.linalg.tape import ONE, Cells, Steps, Tape
from ppl_logp.compiler.tensor.indexing import take
from ppl_logp.compiler.tensor.node import Node, placeholder
from ppl_logp.compiler.tensor.views import constant, subscript
from ppl_logp.compiler.transport.forms import CONSTANT, Form
from ppl_logp.compiler.transport.precision import Design, Normal, Precision, Term
from ppl_logp.compiler.transport.reading import TooCostlyError

_MOST_HEAD, _MOST_OFFSETS = 500, 16


class CrossedRoot:
    """`blocks` hold the columns in the order of placing. The last is the tail, and the others the head.

    No row reads two columns of the tail, which may be empty.

    A column times its factor is an *effect*, which the predictors read through data alone. The stand-in of
    the `priors` on the effects comes after those of the predictors.
    """

    def __init__(
        self,
        tape: Tape,
        precision: Precision,
        terms: Sequence[Term],
        blocks: Sequence[np.ndarray],
        budget: float,
    ) -> None:
        self._blocks = [slice(*at) for at in pairwise(np.cumsum([0, *map(len, blocks)]).tolist())]
        order, head, size = np.concatenate(blocks), self._blocks[-1].start, self._blocks[-1].stop
        learned, exact = [x for x in terms if x.weight is None], [x for x in terms if x.weight is not None]
        features = np.unique(np.concatenate([[ONE], *(x.form.features for x in learned)]))
        every = Form(sparse.csr_array((0, len(features))), features)
        is_offset = every.columns == CONSTANT
        columns, n_offsets = every.columns[~is_offset], int(is_offset.sum())
        if (
            head > _MOST_HEAD
            or n_offsets > _MOST_OFFSETS
            or size * head > budget
            or len(np.unique(columns)) < len(columns)
            or any(x.is_coupled for x in exact)
        ):
            raise TooCostlyError
        self._tape, self._place = tape, np.argsort(order)
        places = np.append(size + np.arange(n_offsets), self._place[columns - 1])
        self._designs = {}
        for term in learned:
            matrix, at = term.form.matrix, places[np.searchsorted(features, term.form.features)]
            shape = (term.form.size, size + n_offsets)
            parts = matrix.data, at[matrix.indices], matrix.indptr
            self._designs[term.predictor] = Design(sparse.csr_array(parts, shape))
        for term in exact:
            precision.add(term)
        factors = np.full(size, ONE)
        factors[places[n_offsets:]] = every.factors[~is_offset]
        # Where `_learn` puts each array among the learned numbers.
        shapes = [(1,), (size,), (1, size), (n_offsets, size), (head, size), *[(head, head)] * 4]
        ends = np.cumsum([0, *map(np.prod, shapes)])
        _, data, own, pulls, self._couplings, basis, squares, self._basis, self._dual = (
            np.arange(*at).reshape(shape) for at, shape in zip(pairwise(ends), shapes, strict=True)
        )
        tape.learned = placeholder((int(ends[-1]) + SLACK,))
        precision.fillers[tape.learned] = self._learn
        distinct, which = np.unique(factors, return_inverse=True)
        negative = tape.apply(RECIPROCAL, distinct)
        self._factors = factors
        self._inverses = tape.add_multiples(tape.new(len(distinct)), -1.0, negative)[which]
        prior, offset = precision.assemble_diagonal()[:, order]
        curvature = tape.product(prior, tape.times(self._inverses, self._inverses))
        pull, squared = tape.product(offset, negative[which]), tape.times(factors, factors)
        self.priors = tape.nodes(curvature, pull)
        self._curvature = self._add(self._turned(curvature, squares), np.array([ONE]), own)
        has_mean = any(CONSTANT in x.form.compacted().columns for x in exact)
        self._pull = self._turned(pull, basis) if has_mean else tape.new(size)
        self._add(self._pull, every.factors[is_offset], pulls)
        self._widths = tape.apply(ROOT, self._curvature)
        self.pivots, self.log_jacobian = tape.product(self._curvature, squared), subscript(tape.learned, 0)
        self.description = f"crossed blocks of {size:,} columns, factorised in warm-up"
        #: What the predictors add to the diagonal.
        self.data = take(tape.learned, constant(data[self._place])) * tape.nodes(squared[self._place])[0]

    def _add(self, target: Cells, row: Cells, matrix: np.ndarray) -> Cells:
        """Add a row of cells times a learned matrix."""
        c, a, b = (x.ravel() for x in np.broadcast_arrays(target, matrix, row[:, None]))
        self._tape.record(Steps(c, a, b, space=LEARNED))
        return target

    def _turned(self, x: Cells, matrix: np.ndarray) -> Cells:
        """Each block of the head times its own part of a learned matrix, and then the tail as it is."""
        result, (*head, tail) = self._tape.new(len(x)), self._blocks
        for at in head:
            self._add(result[at], x[at], matrix[at, at])
        self._tape.add_products(result[tail], x[tail], ONE)
        return result

    def _learn(self, normals: Sequence[Normal]) -> np.ndarray:
        """Eliminate the tail, and then each block in the basis that makes its precision the identity."""
        head, size, (curvature, pull) = self._blocks[-1].start, len(self._place), normals[-1]
        gram = reduce(operator.add, (x.gram(normals[k].curvature) for k, x in self._designs.items()))
        data, pulls, heads = gram.diagonal()[:size], -gram[size:].toarray().T[:size], gram[:head].toarray().T
        pulls[:, 0] += np.sum([x.summed(normals[k].pull) for k, x in self._designs.items()], axis=0)[:size]
        schur, border, own = heads[:head], heads[head:size], data.copy()
        prior_pulls = np.outer(pull, np.arange(pulls.shape[1]) == 0)
        basis, couplings = np.zeros_like(schur), np.vstack([np.zeros_like(schur), border])
        gain = border.T / (data + curvature)[head:]
        schur -= gain @ border
        pulls[:head] -= gain @ (pulls + prior_pulls)[head:]
        for at in reversed(self._blocks[:-1]):
            start = at.start
            # The ridge stands above the rounding of the sums, so that a flat prior leaves no zero pivot.
            whole = schur[at, at] + np.diag(curvature[at] + 1e-10 * data[at])
            values, basis[at, at] = linalg.eigh(schur[at, at], whole, check_finite=False)
            own[at], pulls[at] = np.maximum(values, 0), basis[at, at].T @ pulls[at]
            couplings[at, :start] = coupling = basis[at, at].T @ schur[at, :start]
            schur[:start, :start] -= coupling.T @ coupling
            pulls[:start] -= coupling.T @ (pulls[at] + basis[at, at].T @ prior_pulls[at])
        arrays = [np.linalg.slogdet(basis)[1], data, own, pulls.T, -(couplings @ basis).T]
        arrays += [basis, basis**2, basis.T, np.linalg.inv(basis).T, np.zeros(SLACK)]
        return np.concatenate(arrays, axis=None)

    def _pass_on(self, pull: Cells, placed: Cells, at: slice) -> None:
        if at.stop < len(pull):
            self._add(pull[at.stop :], placed[at], self._couplings[at, at.stop :])

    def colour(self, standard: Node | None) -> Cells:
        assert standard is not None
        tape = self._tape
        pull, variances = tape.product(self._pull, ONE), tape.product(self._widths, self._widths)
        placed = tape.product(tape.input(standard), self._widths)
        for at in self._blocks:
            tape.add_products(placed[at], pull[at], variances[at])
            self._pass_on(pull, placed, at)
        return tape.product(self._turned(placed, self._basis), self._inverses)[self._place]

    def whiten(self, columns: Node) -> Node:
        effects = self._tape.product(self._tape.input(columns)[np.argsort(self._place)], self._factors)
        placed, pull = self._turned(effects, self._dual), self._tape.product(self._pull, ONE)
        for at in self._blocks:
            self._pass_on(pull, placed, at)
        turned, pulled, widths = self._tape.nodes(placed, pull, self._widths)
        return turned / widths - pulled * widths
