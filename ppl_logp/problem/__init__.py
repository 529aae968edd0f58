"""The seam: what inference needs of a model. A front end makes a Problem, and everything below reads one."""

from ppl_logp.problem.core import JointDensity, Problem
from ppl_logp.problem.parts import Axis, Batch, DataValues, Factor, FreeVariable, Output, Start, Support

__all__ = [
    "Axis",
    "Batch",
    "DataValues",
    "Factor",
    "FreeVariable",
    "JointDensity",
    "Output",
    "Problem",
    "Start",
    "Support",
]
