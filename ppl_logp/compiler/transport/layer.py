"""One layer of the map: it moves some latent variables, given all the others but those of earlier layers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from ppl_logp.compiler.linalg.tape import ONE, Tape
from ppl_logp.compiler.tensor.elementwise import f, name_of
from ppl_logp.compiler.tensor.indexing import take
from ppl_logp.compiler.tensor.node import Node, postorder, rebuild
from ppl_logp.compiler.tensor.reductions import sum_of
from ppl_logp.compiler.tensor.shaping import concatenate, flattened, reshape
from ppl_logp.compiler.tensor.views import constant, full
from ppl_logp.compiler.transport.crossed import CrossedRoot
from ppl_logp.compiler.transport.degrees import LINEAR, OTHER, Degrees, multiplicands, operands, summands
from ppl_logp.compiler.transport.factors import Root, SparseRoot, WideRoot
from ppl_logp.compiler.transport.forms import CONSTANT, Form
from ppl_logp.compiler.transport.one_sided import FEW, Entries
from ppl_logp.compiler.transport.precision import Precision, Term
from ppl_logp.compiler.transport.processes import Process, ProcessRoot, find_process
from ppl_logp.compiler.transport.reading import NotLinearError, Reader, TooCostlyError
from ppl_logp.compiler.transport.states import Inputs, unroll
from ppl_logp.compiler.transport.terms import split_terms

#: A crossed layer is factorised once. A staged one is two: the largest group given the rest, and the rest
#: given that group's typical value. A cheap one leaves out what ties the groups together.
Kind: TypeAlias = Literal["full", "crossed", "staged", "cheap"]
_NARROW, _MANY_FACTORS = 8, 4


class _HeldError(Exception):
    """These neighbours are better left to the sampler."""

    def __init__(self, parts: Sequence[Node]) -> None:
        self.parts = parts


class _CoupledError(Exception):
    """A process's data tie its points together, or its standard normals are not just that."""


class Placed(NamedTuple):
    """What stands for each latent variable, and for the states and processes that are made of them."""

    values: dict[Node, Node]
    log_jacobian: Node


def make_layer(
    density: Node,
    groups: Sequence[Node],
    neighbours: Sequence[Node],
    moved: Sequence[Node],
    budget: float,
    kind: Kind,
    frozen: Sequence[Node] = (),
) -> "Layer":
    """`moved` are the earlier layers' variables. Those that are `frozen` count at their typical values."""
    is_cheap, is_crossed = kind == "cheap", kind == "crossed" and not moved
    neighbours, opaque = [] if is_cheap else list(neighbours), set[Node]()
    process = process_of(density, groups[0], moved) if len(groups) == 1 and not frozen else None
    made = Inputs()
    while True:
        if is_cheap and not process:
            opaque.update(_couplings(density, groups))
        try:
            with np.errstate(all="ignore"):
                near = [] if process else neighbours
                return Layer(density, groups, near, moved, opaque, made, budget, process, is_crossed, frozen)
        except NotLinearError as error:
            if error.node in opaque:  # It is an offset, which is no less costly for being called nonlinear.
                raise TooCostlyError from None
            opaque.add(error.node)
        except _HeldError as error:
            neighbours = [x for x in neighbours if x not in error.parts]
        except _CoupledError:
            process = None


def process_of(density: Node, part: Node, moved: Sequence[Node]) -> Process | None:
    return find_process(density, part, Degrees({part: LINEAR} | dict.fromkeys(moved, OTHER)))


def _couplings(density: Node, groups: Sequence[Node]) -> list[Node]:
    """The linear nodes that mix many elements of a group, or cross two groups."""
    degrees, found = Degrees(dict.fromkeys(groups, LINEAR)), []
    reads = {x: frozenset([x]) for x in groups}
    for node in postorder([density], reads):
        each = [reads[x] for x in operands(node)]
        reads[node] = own = frozenset[Node]().union(*each)
        if degrees(node) == LINEAR:
            is_crossed = own not in each and node.size > 2 * max(x.size for x in own)
            is_product = not summands(node) and multiplicands(node) and not name_of(node)
            if is_crossed or (is_product and operands(node)[1].shape[0] > _NARROW):
                found.append(node)
    return found


def _is_standard(terms: Sequence[Term], columns: np.ndarray) -> bool:
    """Whether the terms are the density of standard normals in these columns."""
    if len(terms) != 1 or terms[0].other or (weight := terms[0].weight) is None:
        return False
    rows, own, factors, values = terms[0].form.entries()
    is_unit = not (factors.any() or weight.factors.any()) and np.all(values**2 * weight.weights[rows] == -0.5)
    return bool(is_unit) and np.array_equal(np.sort(own), columns)


class Layer:
    """If it `is_exact`, the standard normals are independent of the other variables, and need no sampling."""

    def __init__(
        self,
        density: Node,
        groups: Sequence[Node],
        neighbours: Sequence[Node],
        moved: Sequence[Node],
        opaque: set[Node],
        made: Inputs,
        budget: float,
        process: Process | None,
        is_crossed: bool,
        frozen: Sequence[Node],
    ) -> None:
        self.latents, self._neighbours = [*groups, *neighbours], neighbours
        partners = {process.partner: made.of(process.partner, 0, process.partner.shape)} if process else {}
        inputs = [*self.latents, *partners.values()]
        degrees = Degrees(dict.fromkeys(moved, OTHER) | dict.fromkeys([*inputs, *frozen], LINEAR), opaque)
        self._unrolled = unroll(density, degrees, opaque, made, partners)
        self._terms = split_terms(self._unrolled.density, degrees)
        self._fold_signs()
        self._keep_exact([*groups, *frozen])
        self.is_exact, self._tape = self._terms.is_exact and not frozen, Tape()
        self._reader = reader = Reader(self._tape, degrees, [*inputs, *frozen], budget)
        for recursion in self._unrolled.recursions:
            reader.solve(recursion)
        terms = self._read_terms()
        few = [x.numbers for x in reader.columns[: len(groups)] if x.node.size <= FEW]
        self.in_small_groups = Entries.of(self._tape, terms, np.concatenate([[], *few]))
        self._free = reader.free
        numbers = np.zeros(reader.count, np.int64)
        numbers[self._free] = np.arange(len(self._free))

        def final(form: Form) -> Form:
            return reader.resolved(form).renumbered(numbers)

        terms = [replace(x, form=final(x.form), other=x.other and final(x.other)) for x in terms]
        sums = [(numbers[column], final(form)) for column, form in reader.constraints]
        inputs += [x for each in self._unrolled.recursions for x in each.states]
        self._forms = {x: final(reader.form(x)) for x in inputs}
        self._precision = Precision(self._tape, len(self._free), budget)
        #: Whether a root that is factorised once could stand in for its own.
        self.may_cross = not (self.is_exact or process or sums or self._unrolled.recursions)
        #: Whether other variables weigh its largest group anew for each of many columns, as in item response.
        self.is_bilinear = self.may_cross and not frozen and self._is_bilinear(terms, groups)
        if process and (sums or self._unrolled.recursions):
            raise _CoupledError
        if process:
            self._root = self._process_root(terms, process, budget)
        elif frozen:
            self._root = self._frozen_root(terms, budget)
        elif is_crossed:
            self._root = self._crossed_root(terms, groups, budget)
        else:
            self._root = self._take_root(terms, sums, budget)
        #: The curvature and the pull of a last stand-in, which is their value at a typical draw.
        self.priors = self._root.priors if isinstance(self._root, CrossedRoot) else ()
        if frozen:
            self.priors = [full((sum(x.size for x in frozen),), 1.0), flattened(frozen)]
            self._root.description += ", given a typical value of the layer before"
        #: How many standard normals there are.
        self.size = sum(x.size for x in self.latents)
        self.fillers, self.description = self._precision.fillers, self._root.description
        self.is_rowwise = self._precision.is_rowwise
        if self._unrolled.recursions:
            self.description += f", in the states of {len(self._unrolled.recursions)} recursion(s)"

    def _fold_signs(self) -> None:
        """A stable formula reads η on one side of zero and -η on the other. Each alone would have a kink."""
        for node in self._terms.predictors:
            if name_of(node) == "neg" and node.args[0] in self._terms.predictors:
                raise NotLinearError(node)

    def _process_root(self, terms: Sequence[Term], process: Process, budget: float) -> Root:
        size = process.partner.size
        white = np.arange(size) + 1 + size * process.is_centred
        on_white = [x for x in terms if np.isin((x.other or x.form).columns, white).any()]
        if any(x.is_coupled for x in terms) or (self.is_exact and not _is_standard(on_white, white)):
            raise _CoupledError
        for term in terms:
            self._precision.add(term)
        return ProcessRoot(self._tape, self._precision, process, budget)

    def _crossed_root(self, terms: Sequence[Term], groups: Sequence[Node], budget: float) -> Root:
        """The largest group has the surest scale, so it is summed out first. Neighbours have no scale."""
        if not self.may_cross:
            raise TooCostlyError
        ends = np.cumsum([x.size for x in groups])
        *blocks, near = np.split(np.arange(len(self._free) - 1), ends)
        *head, tail = sorted(blocks, key=len)
        if any(x.form.with_features(np.isin(x.form.columns - 1, tail)).is_coupled for x in terms):
            # A group that is tied to itself joins the head. Its basis suits it only if it has one scale.
            if any(x.n_factors(tail + 1) > 1 for x in terms):
                raise TooCostlyError
            head, tail = [*head, tail], tail[:0]
        elif not head:
            raise TooCostlyError
        return CrossedRoot(self._tape, self._precision, terms, [*filter(len, [*head, near]), tail], budget)

    def _is_bilinear(self, terms: Sequence[Term], groups: Sequence[Node]) -> bool:
        largest = max(self._reader.columns[: len(groups)], key=lambda x: x.node.size).numbers
        features = sum(np.isin(x.form.columns, largest).sum() for x in terms if x.weight is None)
        return bool(features > _MANY_FACTORS * len(largest))

    def _frozen_root(self, terms: Sequence[Term], budget: float) -> Root:
        if not (self.may_cross and self.latents):
            raise TooCostlyError
        for term in terms:
            self._precision.add(term)
        self._free = self._free[: 1 + sum(x.size for x in self.latents)]
        self._precision.freeze(len(self._free))
        return SparseRoot(self._tape, self._precision, [], False, budget)

    def _keep_exact(self, groups: Sequence[Node]) -> None:
        """A neighbour with a heavy-tailed prior must not keep the groups from being integrated out."""
        read = set(postorder(rebuild(self._terms.predictors, self._unrolled.originals)))
        if read.isdisjoint(groups) and (held := [x for x in self._neighbours if x in read]):
            raise _HeldError(held)

    def _read_terms(self) -> list[Term]:
        reader, terms, self._with_prior = self._reader, [], set[Node]()
        order = {x: k for k, x in enumerate(postorder([self._unrolled.density]))}
        for linear, weight in self._terms.polynomials:
            forms = [reader.form(x, weight.shape) for x in dict.fromkeys(linear)]
            if len(linear) == 1:
                forms.insert(0, Form.of_columns(np.full(weight.size, CONSTANT)))
            elif len(own := set(postorder(linear)).intersection(self.latents)) == 1:
                self._with_prior |= own
            term = Term(forms[0], reader.coefficients(weight).flat(), forms[1] if forms[1:] else None)
            terms.append((order[linear[0]], term))
        terms += [(order[x], Term(reader.form(x), predictor=k)) for k, x in enumerate(self._terms.predictors)]
        return [term for _, term in sorted(terms, key=lambda pair: pair[0])]

    def _need_priors(self) -> None:
        if held := [x for x in self._neighbours if x not in self._with_prior]:
            raise _HeldError(held)

    def _take_root(self, terms: Sequence[Term], sums: Sequence[tuple[int, Form]], budget: float) -> Root:
        tape, precision, size = self._tape, self._precision, len(self._free) - 1
        coupled = [x for x in terms if x.is_coupled]
        rows, entries = sum(x.form.size for x in coupled), sum(x.form.matrix.nnz for x in coupled)
        is_wide = 0 < 2 * rows < size and 8 * entries > rows * size and all(x.other is None for x in coupled)
        if sums or is_wide:  # Both factorise a part of the precision, which must be proper by itself.
            self._need_priors()
        is_wide &= (
            not sums and len({k for x in terms if x not in coupled for k in x.form.columns} - {0}) == size
        )
        for term in terms:
            if not (is_wide and term in coupled):
                precision.add(term)
        if is_wide:
            if rows**2 * size / 8 > budget:
                raise TooCostlyError
            return WideRoot(tape, precision, list(map(precision.dense, coupled)))
        return SparseRoot(tape, precision, sums, self.is_exact, budget)

    def place(self, standard: Node | None) -> Placed:
        """The map at these standard normals. With None it is the mode, which gets no derivative."""
        tape, root = self._tape, self._root
        columns = np.append(ONE, root.colour(standard))
        weights, factors = (np.concatenate([[1 - k], *(x[k] for x in self._reader.pivots)]) for k in (0, 1))
        scales, counts = np.unique(factors, return_counts=True)
        wanted = [form.evaluate(tape, columns).reshape(x.shape) for x, form in self._forms.items()]
        *nodes, pivots, shocks = tape.nodes(*wanted, root.pivots, scales[1:])
        log_jacobian = root.log_jacobian - 0.5 * sum_of(f.log(pivots))
        log_jacobian -= sum_of(f.log(abs(shocks)) * counts[1:]) + np.log(np.abs(weights)).sum()
        values, results = dict(zip(self._forms, nodes, strict=True)), self._unrolled.results
        scans = dict(zip(results, rebuild(list(results.values()), values), strict=True))
        return Placed({x: values[x] for x in self.latents} | scans, log_jacobian)

    def standardised(self) -> Node:
        """The inverse of `place`, as a function of the original variables."""
        every = rebuild(
            [reshape(x.node, (x.node.size,)) for x in self._reader.columns], self._unrolled.originals
        )
        return self._root.whiten(take(concatenate(every), constant(self._free[1:] - 1)))

    def probes(self) -> tuple[list[Node], list[Node], list[Node]]:
        """The predictors, a shift of each, and the slopes in those, in the original variables."""
        shifts, slopes = self._terms.slopes() if self._terms.predictors else ([], [])
        nodes = rebuild([*self._terms.predictors, *slopes], self._unrolled.originals)
        return nodes[: len(shifts)], shifts, nodes[len(shifts) :]

    def data_shares(self) -> Node:
        """For each element of the latent variables, how much of its precision is not from its prior."""
        if isinstance(self._root, ProcessRoot):
            return self._root.data_shares()
        prior, data = self._tape.nodes(self._precision.prior[1:], self._precision.data[1:])
        data += self._root.data if isinstance(self._root, WideRoot | CrossedRoot) else 0.0
        origins = self._reader.origins[self._free[1:]]
        return take(data / (prior + data), constant(np.argsort(origins)[len(origins) - self.size :]))
