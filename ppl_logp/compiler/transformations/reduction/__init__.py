"""Exact data reduction: sums over many rows become sums over few, before they are differentiated."""

from ppl_logp.compiler.transformations.reduction.driver import NAMES, PHASE, RULES, Reduction, reduce_data

__all__ = ["NAMES", "PHASE", "RULES", "Reduction", "reduce_data"]
