"""Rewrites of PyTensor graphs, which do less work than the user wrote and keep more digits."""

from ppl_logp.compiler.rewrites.phases import NAMES, PHASES, RULES, Rewritten, rewrite

__all__ = ["NAMES", "PHASES", "RULES", "Rewritten", "rewrite"]
