"""Which discrete variables are summed out and which are stepped, and the graphs that follow from that."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from ppl_logp.compiler.discrete.choices import Noise
from ppl_logp.compiler.discrete.elements import readers_of, reads_only
from ppl_logp.compiler.discrete.elimination import Elimination
from ppl_logp.compiler.discrete.gibbs import MOST_STATES, GibbsSweep
from ppl_logp.compiler.discrete.plain import in_plain_ops
from ppl_logp.compiler.discrete.ranges import find_ranges, with_suggestion
from ppl_logp.compiler.discrete.scopes import TooCostlyError, find_scopes, widths
from ppl_logp.compiler.discrete.terms import Terms, split
from ppl_logp.compiler.tensor.elementwise import cast, f, select
from ppl_logp.compiler.tensor.gradient import gradient
from ppl_logp.compiler.tensor.indexing import take
from ppl_logp.compiler.tensor.node import FLOAT, INT, Node, placeholder, postorder, rebuild
from ppl_logp.compiler.tensor.reductions import sum_of, total
from ppl_logp.compiler.tensor.shaping import reshape
from ppl_logp.compiler.tensor.views import constant, full, number_of, subscript

_MOST_RETRIED = 8
_FEW_ELEMENTS = 8
"""Each of so few labels with many states, such as change points, gets exact code of its own."""


class Stepper(NamedTuple):
    """How a variable is updated. Each of the `updates` gives its new value; with none, the sampler must."""

    route: str
    updates: Sequence[Callable[[Noise], Node]] = ()
    source: Elimination | GibbsSweep | None = None


def _terms(density: Node, labels: Collection[Node]) -> Terms:
    [plain] = in_plain_ops([density], labels)
    return split(plain, readers_of(labels, [plain]))


class Division:
    """The log density is `rest` and the `priors`, each of which sums to one over its own variable.

    `typical` has every discrete variable, with the size to expect of its values. Those that are `kept`, each
    with the reason, are not summed out. The caller can draw the `generated` ones from their priors.
    """

    def __init__(
        self,
        rest: Node,
        priors: Mapping[Node, Node],
        typical: Mapping[Node, float],
        kept: Mapping[Node, str],
        generated: Collection[Node],
    ) -> None:
        self.ranges = find_ranges(_terms(total([rest, *priors.values()]), typical).guards, typical)
        for x, span in self.ranges.items():
            if np.isinf(span.upper).any():
                self.ranges[x] = with_suggestion(span, x, _terms(rest, [x]).terms)
        #: Those that nothing else reads, which are only drawn: parents first.
        self.unread: dict[Node, Elimination | None] = {}
        #: Of those, the ones that the caller draws where a sum would be long, with their priors.
        self.generated: dict[Node, Node] = {}
        self._joint = self._without_unread(rest, dict(priors), generated)
        left = [x for x in typical if x not in self.unread]
        self.reasons = {x: kept[x] for x in left if x in kept}
        self.elimination = self._eliminate(left)
        self.summed = [x for x in left if x not in self.reasons]
        self.stepped = {x: self._stepper(x) for x in left if x in self.reasons}
        #: The log density of all but the summed and the unread variables.
        self.marginal = self.elimination.density if self.elimination else self._joint

    def _summing(self, density: Node, variables: Sequence[Node]) -> Elimination:
        return Elimination(density, {x: self.ranges[x] for x in variables})

    def _without_unread(self, rest: Node, priors: dict[Node, Node], generated: Collection[Node]) -> Node:
        every = dict(priors)

        def is_read(x: Node, others: Mapping[Node, Node]) -> bool:
            return x in postorder([rest, *(prior for y, prior in others.items() if y is not x)])

        for x in reversed(every):
            if is_read(x, priors):
                continue
            if x in generated and not is_read(x, every):
                self.generated[x] = priors[x]
            try:
                block = Elimination(priors[x], {x: self.ranges[x]}, is_brief=x in self.generated)
            except TooCostlyError:
                if x not in self.generated:
                    continue
                block = None
            self.unread = {x: block} | self.unread
            # Invalid parameters still reject the point.
            rest = total([rest, *_terms(priors.pop(x), [x]).other_guards()])
        return total([rest, *priors.values()])

    def _eliminate(self, variables: Sequence[Node]) -> Elimination | None:
        """As many as can be. Those at fault are set aside together, and then taken back one by one."""
        found, aside = None, list[Node]()
        while found is None and (chosen := [x for x in variables if x not in self.reasons]):
            try:
                found = self._summing(self._joint, chosen)
            except TooCostlyError as error:
                self.reasons |= dict.fromkeys(error.variables, str(error))
                aside += [x for x in chosen if x in error.variables and len(error.variables) > 1]
        for x in sorted(aside, key=lambda x: -x.size)[:_MOST_RETRIED]:
            with suppress(TooCostlyError):
                found = self._summing(self._joint, [y for y in variables if y is x or y not in self.reasons])
                del self.reasons[x]
        return found

    def _stepper(self, x: Node) -> Stepper:
        span = self.ranges[x]
        with suppress(TooCostlyError):
            block = self._summing(self._joint, [x])
            route = f"exact draws given the rest, by {' and '.join(block.routes(x))}"
            return Stepper(route, [partial(_redrawn, block, x, x)], block)
        with suppress(TooCostlyError):
            if 1 < x.size <= _FEW_ELEMENTS and span.sizes.max() > MOST_STATES:
                return Stepper("exact draws of each element given the rest", list(self._each_element(x)))
        with suppress(TooCostlyError):
            sweep = GibbsSweep(self._joint, x, span)
            return Stepper(sweep.route, list(sweep.updates()), sweep)
        return Stepper("slice or Metropolis updates, each of which computes the whole density")

    def _each_element(self, x: Node) -> Iterator[Callable[[Noise], Node]]:
        for k in range(x.size):
            element = placeholder((), INT)
            whole = select(np.arange(x.size).reshape(x.shape) == k, element, x)
            block = Elimination(rebuild([self._joint], {x: whole})[0], {element: self.ranges[x][k : k + 1]})
            yield partial(_redrawn, block, x, whole)

    def is_constrained(self, x: Node) -> bool:
        """Whether a condition ties its labels together, so that none may be able to change alone."""
        if x.size == 1 or isinstance(self.stepped[x].source, Elimination):
            return False
        known = [guard.passed for guard in _terms(self._joint, [x]).guards]
        known = [y for y in known if reads_only(y, self.ranges)]
        try:
            scopes = find_scopes(known, {x: 0}, readers_of([x], known))
        except TooCostlyError:
            return True
        return any(widths(scopes[y]).max() > 1 for y in known if y in scopes)

    def draw(self, noise: Noise) -> tuple[dict[Node, Node], dict[Node, Node]]:
        """The summed and the unread variables, given the others, and whether the latter are out of reach."""
        values, is_too_long = self.elimination.draw(noise) if self.elimination else {}, {}
        for x, block in self.unread.items():
            if block:
                values[x], is_too_long[x] = rebuild([block.draw(noise)[x], block.is_too_long], values)
            else:
                values[x], is_too_long[x] = full(x.shape, 0, INT), constant(True)
        return values, {x: flag for x, flag in is_too_long.items() if number_of(flag) != 0}

    def sweep(self, noise: Noise) -> dict[Node, Node]:
        """The stepped variables after one update each, beside a fresh draw of the summed ones."""
        values = self.elimination.draw(noise) if self.elimination else {}
        for x, stepper in self.stepped.items():
            for update in stepper.updates:
                [values[x]] = rebuild([update(noise)], values)
        return {x: values.get(x, x) for x in self.stepped}

    def probabilities(self, x: Node, values: range) -> Node:
        """Of each of these values of each label, given all but the variables that are summed out with it."""
        source = self.unread.get(x) or (self.stepped[x].source if x in self.stepped else self.elimination)
        if x in self.generated:
            source = Elimination(self.generated[x], {x: self.ranges[x]}, np.inf)
        flat, wanted = reshape(x, (x.size, 1)), np.array(values)
        if isinstance(source, Elimination):
            # It is the slope of the log of the sum, in a weight on that value.
            tilts = placeholder((x.size * len(values),))
            state = subscript(flat, slice(None), 0) - values.start
            is_inside = (state >= 0) & (state < len(values))
            own = take(tilts, select(is_inside, state, 0) + len(values) * np.arange(x.size))
            tilted = Elimination(
                source.joint + sum_of(select(is_inside, own, 0.0)), source.labels.ranges, np.inf
            )
            [table] = rebuild(gradient(tilted.density, [tilts])[0], {tilts: full(tilts.shape, 0.0)})
        elif source and source.states:
            states = wanted - self.ranges[x].lower.astype(np.int64)[:, None]
            places = np.clip(states, 0, source.states - 1) + source.states * np.arange(x.size)[:, None]
            table = take(reshape(source.probabilities(), (x.size * source.states,)), constant(places))
            table = select((states >= 0) & (states < source.states), table, 0.0)
        else:
            table = cast(f.eq(flat, wanted), FLOAT)
        return reshape(table, (*x.shape, len(values)))


def _redrawn(block: Elimination, old: Node, new: Node, noise: Noise) -> Node:
    """`new` is the variable in terms of the block's labels."""
    return select(block.is_too_long, old, rebuild([new], block.draw(noise))[0])
