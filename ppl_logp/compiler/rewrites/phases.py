"""Which rules run, in which order."""

from dataclasses import dataclass

from ppl_logp.compiler.rewrites import (
    canonical,
    checks,
    exponentials,
    lifting,
    probabilities,
    stability,
)
from ppl_logp.compiler.rewrites.rule import Rule
from ppl_logp.compiler.transformations import sinking

__all__ = ["NAMES", "PHASES", "RULES", "Sweep"]


@dataclass(frozen=True)
class Sweep:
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
            (exponentials.log_sum_exp, stability.log_one_plus_terms, probabilities.cdf_difference),
            revisits=False,
        ),
    ),
    "specialize": (
        Sweep((checks.range_check,)),
        # A walk carries each index as far as it goes; the next takes up those that had to wait for another.
        Sweep(lifting.RULES, revisits=False, rounds=3),
        Sweep((checks.switch_then_apply,)),
    ),
}

RULES: dict[str, Rule] = {
    rule.name: rule for sweeps in PHASES.values() for sweep in sweeps for rule in sweep.rules
}

NAMES = frozenset([*PHASES, *RULES, *sinking.RULES])
"""What `exclude` may hold. Gathers sink after lowering, as the last step of "specialize"."""
