"""The former name of `StaticAnalysis`."""

from ppl_logp.model.analysis import StaticAnalysis as Survey

__all__ = ["Survey"]
