"""Turns PyTensor graphs into native functions. docs/architecture.md shows the way through."""

from ppl_logp.compiler.errors import CompileError, FallbackWarning
from ppl_logp.compiler.functions import Function, batched_function, function
from ppl_logp.compiler.pipeline import evaluate_data, infer_shapes
from ppl_logp.compiler.value_grad import ValueGradFunction

__all__ = [
    "CompileError",
    "FallbackWarning",
    "Function",
    "ValueGradFunction",
    "batched_function",
    "evaluate_data",
    "function",
    "infer_shapes",
]
