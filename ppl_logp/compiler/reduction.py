"""The public names of data reduction, which is one of the `transformations`."""

from ppl_logp.compiler.transformations.reduction.driver import NAMES, PHASE, RULES, Reduction, reduce_data

__all__ = ["NAMES", "PHASE", "RULES", "Reduction", "reduce_data"]
