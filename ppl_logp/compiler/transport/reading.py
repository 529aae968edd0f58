"""From linear nodes to their forms, in columns that have no dense row or recursion left among them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppl_logp.compiler.linalg.matrices import identity
from ppl_logp.compiler.linalg.tape import Cells, Tape
from ppl_logp.compiler.linalg.triangular import TriangularSolve, solve_triangular
from ppl_logp.compiler.tensor.elementwise import name_of
from ppl_logp.compiler.tensor.indexing import Scatter, Take
from ppl_logp.compiler.tensor.node import Node, postorder
from ppl_logp.compiler.tensor.products import MatMul, matmul
from ppl_logp.compiler.tensor.reductions import Reduce
from ppl_logp.compiler.tensor.routine import SEVERAL
from ppl_logp.compiler.tensor.shaping import Assemble, Reshape
from ppl_logp.compiler.tensor.views import View, is_data, strided, transpose
from ppl_logp.compiler.transport.coefficients import CoefficientReader, Coefficients, rearranged, values_of
from ppl_logp.compiler.transport.degrees import Degrees, accepted_branch, operands, summands
from ppl_logp.compiler.transport.forms import CONSTANT, Form
from ppl_logp.compiler.transport.states import Recursion

_MOST_ENTRIES = 30_000_000
"""A form of more takes over a gigabyte to build."""
_LONG_SUM, _MOST_SUMS = 32, 6
"""A longer sum would make the precision dense, so it becomes a column of its own, with a constraint."""
_MOST_PRODUCTS = 32
"""In one coefficient. A recursion that a Python loop wrote out gains more of them at every step."""
_SMALL = 16
_WIDE_ROW = 8


class TooCostlyError(Exception):
    """The map would take more operations than it could ever repay."""


class NotLinearError(Exception):
    """The node's form would be too large, so it is to count as nonlinear."""

    def __init__(self, node: Node) -> None:
        self.node = node


class Columns(NamedTuple):
    """The elements of a node of the original graph, as columns."""

    node: Node
    numbers: np.ndarray


def _positions(node: Node) -> np.ndarray:
    return np.arange(node.size).reshape(node.shape)


class Reader:
    def __init__(self, tape: Tape, degrees: Degrees, latents: Sequence[Node], budget: float) -> None:
        self._most_entries = min(_MOST_ENTRIES, budget)
        self.tape, self.coefficients, self._degrees = tape, CoefficientReader(tape), degrees
        self._forms: dict[Node, Form] = {}
        self.count = 1
        self.columns: list[Columns] = []
        #: For each column, the element of a latent variable that it is or replaces; or -1.
        self.origins = np.full(1, -1)
        #: Rows that equal zero, each with a column of its own.
        self.constraints: list[tuple[int, Form]] = []
        #: The weight and the factor by which each replaced shock was multiplied.
        self.pivots: list[Coefficients] = []
        self._definitions: list[tuple[np.ndarray, Form]] = []
        for node in latents:
            self._forms[node] = Form.of_columns(self._new_columns(node))
        self.origins = np.arange(self.count) - 1
        self._n_latent = self.count

    def _new_columns(self, node: Node) -> np.ndarray:
        self.columns.append(Columns(node, self.count + np.arange(node.size)))
        self.count += node.size
        self.origins = np.append(self.origins, np.full(node.size, -1))
        return self.columns[-1].numbers

    @property
    def free(self) -> np.ndarray:
        """The columns that no recursion has replaced."""
        return np.setdiff1d(np.arange(self.count), np.concatenate([[-1], *(x for x, _ in self._definitions)]))

    def resolved(self, form: Form) -> Form:
        for columns, definitions in self._definitions:
            form = form.substituted(self.tape, columns, definitions)
        return form

    # Nodes

    def __contains__(self, node: object) -> bool:
        """Whether a walk stops at the node."""
        if node in self._forms or not isinstance(node, Node):
            return True
        if self._degrees(node):
            return self._degrees(node) > 1 and not isinstance(node.op, TriangularSolve)
        # An offset such as `a + b * x` is opened too, since it has few factors however many rows.
        is_scaled = name_of(node) == "mul" or isinstance(node.op, MatMul)
        is_open = bool(summands(node)) or (is_scaled and any(map(is_data, node.args)))
        return node.size <= _SMALL or is_data(node) or not is_open

    def form(self, root: Node, shape: tuple[int, ...] | None = None) -> Form:
        """Its rows are the node's elements in order, after broadcasting to `shape`."""
        for node in postorder([root], self):
            if node.kind != SEVERAL:
                self._forms[node] = self._read(node)
        if root not in self._forms:
            weights, factors = self.coefficients(root)
            self._forms[root] = Form.of(root.size, _positions(root), CONSTANT, factors, weights)
        rows = np.broadcast_to(_positions(root), root.shape if shape is None else shape)
        return self._rows(root, self._forms[root], rows.ravel())

    def _rows(self, node: Node, form: Form, rows: np.ndarray) -> Form:
        if np.diff(form.matrix.indptr)[rows].sum() > self._most_entries:
            raise NotLinearError(node)
        return form[rows]

    def _read(self, node: Node) -> Form:
        op, name, args = node.op, name_of(node), operands(node)
        if max(x.size for x in (node, *args)) > self._most_entries:
            raise NotLinearError(node)
        if isinstance(op, View | Reshape | Take):
            rows = rearranged(node, _positions(args[0]))
            return self._rows(node, self.form(args[0]), rows.ravel())
        if isinstance(op, Reduce | Scatter):
            return self._sum(node)
        if isinstance(op, Assemble):
            places = [strided(_positions(node), x.shape, at) for x, at in zip(args, op.places, strict=True)]
            pieces = [
                self.form(x).mixed(node.size, at, _positions(x)) for x, at in zip(args, places, strict=True)
            ]
            return sum(pieces[1:], pieces[0])
        if added := summands(node):
            signs: list = [-1.0 if name == "neg" else 1.0] * len(added)
            if name == "sub":
                signs[1] = -1.0
            elif name == "select" and not accepted_branch(node):
                flags = np.broadcast_to(values_of(args[0]), node.shape).ravel()
                signs = [flags, ~flags]
            each = [
                self.form(args[k], node.shape).times(self.tape, sign)
                for k, sign in zip(added, signs, strict=True)
            ]
            return sum(each[1:], each[0])
        if name == "div":
            return self._scaled(node, args[0], self.coefficients.inverted(self.coefficients(args[1])))
        is_first = bool(self._degrees(args[0])) or is_data(args[1]) and not self._degrees(args[1])
        linear, other = args if is_first else args[::-1]
        if name == "mul":
            return self._scaled(node, linear, self.coefficients(other))
        if isinstance(op, MatMul):
            return self._product(node, linear, other, self.coefficients(other), is_first)
        return self._solved(node, linear, other)

    def _sum(self, node: Node) -> Form:
        source = node.args[0]
        if isinstance(node.op, Scatter):
            targets = np.take(_positions(node), values_of(node.args[1]), axis=0)
        else:
            targets = np.broadcast_to(_positions(node), source.shape)
        form = self.form(source).mixed(node.size, targets, _positions(source))
        is_long = self._degrees(node) and np.diff(form.split()[0].matrix.indptr).min() > _LONG_SUM
        if not is_long or len(self.constraints) + node.size > _MOST_SUMS:
            return form
        own = Form.of_columns(columns := self._new_columns(node))
        zero = own + form.times(self.tape, -1.0)
        self.constraints += [(column, zero[np.array([k])]) for k, column in enumerate(columns)]
        return own

    def _scaled(self, node: Node, linear: Node, coefficients: Coefficients) -> Form:
        form, (weights, factors) = self.form(linear, node.shape), coefficients.broadcast(node.shape).flat()
        if form.size <= _SMALL and np.bincount(form.columns)[1:].max(initial=0) > _MOST_PRODUCTS * form.size:
            raise TooCostlyError
        # With a factor for each of many rows, no sum could be taken in advance. That is too dear if the rows
        # are wide, and gains nothing if they are residuals, whose scale so many rows pin down.
        is_residual = (form.features[form.matrix.indices] == CONSTANT).any()
        is_dear = is_residual or form.matrix.nnz > _WIDE_ROW * form.size
        if is_dear and len(np.unique(factors)) > 4 * len(form.features):
            raise NotLinearError(node)
        return form.times(self.tape, weights, factors)

    def _solved(self, node: Node, right: Node, stored: Node) -> Form:
        assert isinstance(op := node.args[0].op, TriangularSolve)
        matrix, order = transpose(stored) if op.transposed else stored, stored.shape[0]
        weights, factors = self.coefficients(
            inverse := solve_triangular(matrix, identity(order), op.lower, op.unit)
        )
        triangle = Coefficients(np.tril(weights) if op.lower else np.triu(weights), factors)
        return self._product(node, right, inverse, triangle, False)

    def _product(self, node: Node, linear: Node, other: Node, given: Coefficients, is_first: bool) -> Form:
        """`linear @ other` if the linear node is first, and else `other @ linear`."""
        form, sources, targets = self.form(linear), _positions(linear), _positions(node)
        weights, factors = given
        if is_first:
            weights, factors = (np.reshape(x, (other.shape[0], -1)).T for x in given)
            sources, targets = sources.T, targets.reshape(len(sources), -1).T
        sources, targets = sources.reshape(len(sources), -1), targets.reshape(len(targets), -1)
        rows, inner = np.nonzero(weights)
        entries = np.diff(form.matrix.indptr)[sources].sum(axis=1)[inner].sum()
        is_fixed = not factors[rows, inner].any()
        if (
            not is_fixed
            and not is_first
            and node.ndim == 1
            and entries > 4 * node.size * len(set(form.columns))
        ):
            return self._dense_product(node, other, form)
        if min(entries, node.size * len(form.features) if is_fixed else entries) > self._most_entries:
            raise NotLinearError(node)
        if is_fixed:
            return form.mixed(node.size, targets[rows], sources[inner], weights[rows, inner, None])
        each = np.repeat(factors[rows, inner], sources.shape[1])
        products = form[sources[inner].ravel()].times(self.tape, 1.0, each)
        places = np.arange(products.size).reshape(len(rows), -1)
        return products.mixed(node.size, targets[rows], places, weights[rows, inner, None])

    def _dense_product(self, node: Node, matrix: Node, form: Form) -> Form:
        """Two matrices that both depend on other variables are multiplied as such."""
        columns, cells = dense_cells(self.tape, form)
        if node.size * len(columns) > self._most_entries:
            raise NotLinearError(node)
        product = self.tape.input(matmul(matrix, self.tape.nodes(cells)[0]))
        return Form.of(node.size, np.arange(node.size)[:, None], columns, product, 1.0)

    # Recursions

    def solve(self, recursion: Recursion) -> None:
        """Replace one column for each equation: a shock that no other holds, or else the state itself."""
        own = [self._new_columns(state) for state in recursion.states]
        self._forms |= {state: Form.of_columns(x) for state, x in zip(recursion.states, own, strict=True)}
        states = np.concatenate(own)
        updates = [
            self.form(x).mixed(len(states), columns - states[0], np.arange(x.size), -1.0)
            for x, columns in zip(recursion.updates, own, strict=True)
        ]
        rows, columns, factors, weights = self.resolved(sum(updates, Form.of_columns(states))).entries()
        pivots = self._pivots(rows, columns, states)
        if (pivots < 0).any():
            raise NotLinearError(recursion.scan)
        replaced = columns[pivots]
        self.origins[states] = np.where(replaced != states, self.origins[replaced], -1)
        self.pivots.append(Coefficients(weights[pivots], factors[pivots]))
        inverse, order = self.coefficients.inverted(self.pivots[-1]), np.argsort(replaced)
        rest = np.delete(np.arange(len(rows)), pivots)
        definitions = Form.of(len(states), rows[rest], columns[rest], factors[rest], -weights[rest])
        definitions, replaced = definitions.times(self.tape, *inverse)[order].compacted(), replaced[order]
        for _ in range(len(states).bit_length() + 1):  # Each round doubles the reach.
            if not np.isin(definitions.columns, replaced).any():
                return self._definitions.append((replaced, definitions))
            if definitions.matrix.nnz > 20 * len(rows) + 2000:
                break
            definitions = definitions.substituted(self.tape, replaced, definitions).compacted()
        raise NotLinearError(recursion.scan)

    def _pivots(self, rows: np.ndarray, columns: np.ndarray, states: np.ndarray) -> np.ndarray:
        """For each equation, an entry. Taken round by round, they make the system triangular."""
        pivots = np.full(len(states), -1)
        is_shock = (columns < states[0]) & (self.origins[columns] >= 0)
        # A variable's own element is preferred to an earlier state, and one of a long variable to a start.
        lengths = np.concatenate([[0], *(np.full(x.node.size, x.node.size) for x in self.columns)])
        preference = np.lexsort((lengths[columns], columns < self._n_latent))
        for _ in range(_SMALL):
            is_open = pivots[rows] < 0
            is_unique = is_shock & is_open & (np.bincount(columns, is_open)[columns] == 1)
            if not is_unique.any():
                break
            chosen = preference[is_unique[preference]]
            pivots[rows[chosen]] = chosen
        own = np.flatnonzero((columns == states[rows]) & (pivots[rows] < 0))
        pivots[rows[own]] = own
        return pivots


def dense_cells(tape: Tape, form: Form) -> tuple[np.ndarray, Cells]:
    """The columns that a form reads, and its matrix in those."""
    rows, columns, factors, weights = form.entries()
    distinct, which = np.unique(columns, return_inverse=True)
    cells = tape.new(form.size * len(distinct)).reshape(form.size, -1)
    tape.add_multiples(cells[rows, which], weights, factors)
    return distinct, cells
