"""The verifiers catch planted faults."""

import pytest

from ppl_logp.compiler.loops.ir import Address, Compute, Constant, Kernel, Load, Program, Size, Store
from ppl_logp.compiler.loops.table import Table
from ppl_logp.compiler.loops.verify import verify_program
from ppl_logp.compiler.tensor.elementwise import Map
from ppl_logp.compiler.tensor.interpret import VerificationError, verify_graph
from ppl_logp.compiler.tensor.node import FLOAT, INT, Node, placeholder
from ppl_logp.compiler.tensor.views import Step, View

TABLE = Table()
SOURCE, TARGET = (Address(TABLE.pointer(8, FLOAT), strides=((0, Size(1)),)) for _ in range(2))
UNWRITTEN = SOURCE._replace(buffer=TABLE.temporary(8, FLOAT))


def verify(length, *instructions):
    kernel = Kernel((Size(length),), instructions, (Store(TARGET, len(instructions) - 1),))
    verify_program(Program((kernel,), len(TABLE.words), None, None, None), TABLE)


@pytest.mark.parametrize(
    ("fault", "length", "instructions"),
    [
        ("leaves its buffer", 9, [Load(FLOAT, SOURCE)]),
        ("reads what it writes", 8, [Load(FLOAT, TARGET)]),
        ("read before it is written", 8, [Load(FLOAT, UNWRITTEN)]),
        ("used before it is made", 8, [Compute(FLOAT, "neg", (0,))]),
        ("wrong arity", 8, [Load(FLOAT, SOURCE), Compute(FLOAT, "mul", (0, 0, 0))]),
        ("wrong kind", 8, [Constant(INT, "1")]),
    ],
)
def test_faulty_loops(fault, length, instructions):
    verify(8, Load(FLOAT, SOURCE))
    with pytest.raises(VerificationError, match=fault):
        verify(length, *instructions)


def test_faulty_nodes():
    x = placeholder((3,))
    for op, args in [(Map("mul"), (x, x, x)), (View((3,), (Step(1, 0, 1),)), (x,))]:
        with pytest.raises(VerificationError, match="a pass left"):
            verify_graph([Node(op, args, (3,), FLOAT)], "a pass")
