"""Ops with no native form."""

from typing import Any

from pytensor.graph.basic import Apply

from ppl_logp.compiler.errors import CompileError
from ppl_logp.compiler.lowering.scope import Scope, UnsupportedError

__all__ = ["fall_back"]


def fall_back(scope: Scope, node: Apply, args: list[Any], reason: UnsupportedError) -> list[Any]:
    raise CompileError(f"{node.op} cannot be compiled: {reason}")
