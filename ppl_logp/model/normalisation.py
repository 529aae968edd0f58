"""Whether a model's prior integrates to one, which its evidence depends on."""

from ppl_logp.distributions import ICAR
from ppl_logp.distributions.transforms import Interval, Ordered
from ppl_logp.model.constrained import is_constrained
from ppl_logp.model.entries import Free, Imputed, PotentialEntry
from ppl_logp.model.registry import Registry
from ppl_logp.problem.parts import PriorFacts


def prior_facts(registry: Registry) -> PriorFacts:
    improper, unnormalised, priorless = [], [], []
    for entry in registry.of_kind(Free):
        steps, parts = entry.transform.steps if entry.transform else (), entry.dist._nested()
        is_bounded = any(isinstance(x, Interval) and len(x.inputs) == 2 for x in steps)
        if isinstance(entry, Imputed) and entry.whole.is_joint:
            priorless.append(entry.name)
        elif any(x.is_improper for x in parts) and not (is_bounded and len(parts) == 1):
            improper.append(entry.name)
        elif any(isinstance(x, Ordered) for x in steps):
            unnormalised.append(
                f"the ordering of {entry.name!r} keeps only part of its prior (1/k! of k alike)"
            )
        elif is_constrained(entry) and entry.dist.is_built_in:
            unnormalised.append(f"the transform of {entry.name!r} keeps only part of its prior")
        elif any(isinstance(x, ICAR) for x in parts):
            unnormalised.append(f"{entry.label} leaves out a constant")
    potentials = [x.label for x in registry.of_kind(PotentialEntry) if x.role == "potential"]
    return PriorFacts(tuple(improper), tuple(unnormalised), tuple(potentials), tuple(priorless))
