"""The former entry to the pipeline."""

from collections.abc import Sequence

from ppl_logp.compiler import pipeline
from ppl_logp.compiler.executable import Executable
from ppl_logp.compiler.lowering import Check
from ppl_logp.compiler.tensor.node import Node

__all__ = ["compile_density"]


def compile_density(
    density: Node, parts: Sequence[Node], checks: Sequence[Check], nan_rejects: bool, hopeful: bool
) -> Executable:
    return pipeline.compile_density(pipeline.LoweredDensity(density, parts, checks, nan_rejects), hopeful)
