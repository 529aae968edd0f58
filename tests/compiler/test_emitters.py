"""Every node of the tensor IR has code in the LLVM back end."""

import pytest

from ppl_logp.assembler.builder import Builder, Module
from ppl_logp.assembler.cpu import select_cpu
from ppl_logp.compiler.emitters.functions import function_emitter
from ppl_logp.compiler.emitters.routines import EMITTERS
from ppl_logp.compiler.special import FUNCTIONS
from ppl_logp.compiler.tensor.arithmetic import ARITHMETIC, RESULT_KINDS
from ppl_logp.compiler.tensor.elementwise import definition
from ppl_logp.compiler.tensor.gradient import CustomDerivative
from ppl_logp.compiler.tensor.node import BOOL, FLOAT, INT
from ppl_logp.compiler.tensor.routine import PythonRoutine
from tests.compiler.compare import kinds_of_node

IN_LOOPS = {
    "AffineScan",
    "Assemble",
    "Const",
    "Input",
    "Map",
    "Reduce",
    "Reshape",
    "Result",
    "Scatter",
    "Take",
    "View",
    "While",
}
EXPANDED = {"MatMul", "Total"}
ARGUMENT_KINDS = {"select": [BOOL, FLOAT, FLOAT], "to_float": [INT], "not": [BOOL]} | {
    name: [BOOL, BOOL] for name in ("and", "or", "xor")
}


def test_every_kind_of_node_has_an_emitter_or_becomes_a_loop():
    others = kinds_of_node() - set(EMITTERS)
    names = {cls.__name__ for cls in others if not issubclass(cls, PythonRoutine | CustomDerivative)}
    assert names == IN_LOOPS | EXPANDED


@pytest.mark.parametrize("name", [*ARITHMETIC, *FUNCTIONS])
def test_every_function_has_an_emitter(name):
    kinds = ARGUMENT_KINDS.get(name, [FLOAT] * definition(name).arity)
    builder = Builder(Module(select_cpu()), "f", [(kind, 1) for kind in kinds])
    assert function_emitter(name)(*builder.arguments).kind == RESULT_KINDS.get(name, kinds[-1])
