"""Which rules run in which order, and the walks that apply them."""

import functools
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from pytensor.graph.basic import Apply, Variable

from ppl_logp.compiler.rewrites import canonical, checks, exponentials, lifting, stability
from ppl_logp.compiler.rewrites.graph import Graph, UnknownError, copy_graph
from ppl_logp.compiler.rewrites.match import name_of
from ppl_logp.compiler.rewrites.rule import Rule
from ppl_logp.compiler.rewrites.verify import verify_nodes, verify_replacements
from ppl_logp.compiler.tensor.interpret import is_verifying
from ppl_logp.compiler.tensor.node import Node
from ppl_logp.compiler.transformations import sinking


class Sweep(NamedTuple):
    """One walk from the outputs, which applies the first rule that fits at each node."""

    rules: tuple[Rule, ...]
    revisits: bool = True
    """Whether new nodes and their readers are tried again. Such rules must each leave less to match."""
    rounds: int = 1
    """The most walks. A walk that changes nothing is the last."""


PHASES: dict[str, tuple[Sweep, ...]] = {
    "canonicalize": (Sweep(canonical.RULES),),
    "stabilize": (
        Sweep(stability.RULES),
        # These come last, since they leave a logarithm, and fit sums that the rules above do better.
        Sweep(
            (exponentials.log_sum_exp, stability.log_one_plus_terms, stability.cdf_difference),
            revisits=False,
        ),
    ),
    "specialize": (
        Sweep((checks.range_check,)),
        # A walk carries each index as far as it goes; the next takes up those that had to wait for another.
        Sweep(tuple(lifting.RULES), revisits=False, rounds=3),
        Sweep((checks.switch_then_apply,)),
    ),
}

RULES: dict[str, Rule] = {
    rule.name: rule for sweeps in PHASES.values() for sweep in sweeps for rule in sweep.rules
}

NAMES = frozenset([*PHASES, *RULES, *sinking.RULES])
"""What `exclude` may hold. Gathers sink after lowering, as the last step of "specialize"."""


class Rewritten(NamedTuple):
    outputs: list[Variable]
    fired: dict[str, int]
    """How often each rule applied."""


def rewrite(
    outputs: Sequence[Variable],
    *,
    shapes: Mapping[Variable, tuple[int, ...] | None],
    exclude: Collection[str] = (),
    data: Mapping[Variable, Node] | None = None,
) -> Rewritten:
    """A cheaper and more stable graph for `outputs`, which are left as they are.

    `shapes` has every input, a variable without an owner, with its shape if that is known. The result holds
    for those shapes and for the present values of the shared variables, which it may no longer mention.
    `data` gives those that have been lowered already.
    """
    rewriter = _Rewriter(Graph(outputs, shapes, data or {}), frozenset(exclude))
    for node in rewriter.graph.nodes():
        if name_of(node) == "Scan":
            rewriter.rewrite_body(node)
    for phase, sweeps in PHASES.items():
        if phase not in exclude:
            rewriter.phase(phase, sweeps)
    return Rewritten(rewriter.graph.outputs, dict(rewriter.fired))


class _Rewriter:
    def __init__(self, graph: Graph, exclude: frozenset[str]):
        self.graph, self.exclude = graph, exclude
        self.fired: Counter[str] = Counter()
        self.verifying = is_verifying()
        self.strict_arity = exclude.isdisjoint(["canonicalize", "declared_arity"])

    def phase(self, name: str, sweeps: Sequence[Sweep]) -> None:
        for sweep in sweeps:
            for _ in range(sweep.rounds):
                if not self._sweep(sweep):
                    break
        if self.verifying:
            verify_nodes(self.graph.nodes(), f"the phase {name!r}", strict_arity=self.strict_arity)

    def rewrite_body(self, node: Apply) -> None:
        """Rewrite the step of a scan, whose shapes are not known here."""
        op = node.op
        inputs = [x.type.make_variable(x.name) for x in op.inner_inputs]
        step = copy_graph(op.inner_outputs, dict(zip(op.inner_inputs, inputs, strict=True)))
        # A new Scan takes milliseconds to make, which flattening alone would not repay.
        exclude = self.exclude | {"flatten_sum", "flatten_product"}
        step, fired = rewrite(step, shapes=dict.fromkeys(inputs), exclude=exclude)
        if fired:
            node.op = type(op)(inputs, step, op.info, truncate_gradient=op.truncate_gradient, name=op.name)
            self.fired.update(fired)

    def _sweep(self, sweep: Sweep) -> bool:
        rules = [rule for rule in sweep.rules if rule.name not in self.exclude]
        tracking = functools.cache(lambda name: [x for x in rules if x.tracks is None or name in x.tracks])
        before = self.fired.total()
        stack = self.graph.nodes() if rules else []
        while stack:
            node = stack.pop()
            if node not in self.graph:
                continue
            for rule in tracking(name_of(node)):
                if (touched := self._try(rule, node)) is not None:
                    stack.extend(touched if sweep.revisits else ())
                    break
        return self.fired.total() > before

    def _try(self, rule: Rule, node: Apply) -> list[Apply] | None:
        try:
            result = rule.transform(self.graph, node)
        except UnknownError:
            return None
        if result is None:
            return None
        replacements = {node.outputs[0]: result} if isinstance(result, Variable) else result
        if self.verifying:
            # The body of an inlined graph is the user's, and is yet to be made canonical.
            strict = self.strict_arity and rule.name != "inline_graph"
            verify_replacements(self.graph, replacements, f"the rule {rule.name!r}", strict_arity=strict)
        self.fired[rule.name] += 1
        return self.graph.replace(replacements)
