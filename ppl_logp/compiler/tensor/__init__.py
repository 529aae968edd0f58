"""The tensor IR: immutable, shared nodes with concrete shapes, in which data are constants."""

from ppl_logp.compiler.tensor.elementwise import apply
from ppl_logp.compiler.tensor.node import Node

# Elementwise functions are built on nodes, and the nodes' operators are elementwise functions.
Node.apply = apply
