"""Code and nodes under the cycle collector, other threads, and forks."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytensor.tensor as pt
import pytest
from pytensor.graph.op import Op

from ppl_logp.compiler import ValueGradFunction, function
from ppl_logp.compiler.tensor import node
from ppl_logp.compiler.tensor.views import Const
from ppl_logp.locks import fork_safe_lock

COLLECTED = """
import gc
from ppl_logp.assembler import jit
from ppl_logp.assembler.cpu import select_cpu

def lose_in_cycles(cpu):
    code = jit.compile_module("@room = global i8 1 define i64 @f() { ret i64 1 }", cpu)
    cycle = [jit.Library(code, cpu, ["f"])]
    cycle.append(cycle)
    try:
        jit.compile_module("define i64 @f() { %x = add i64 %x, 1 ret i64 %x }", cpu)
    except RuntimeError as error:
        cycle.append(error)

for _ in range(20):
    lose_in_cycles(select_cpu())
    gc.collect(0)
"""


def test_the_cycle_collector_may_free_code_and_failed_compiles():
    assert subprocess.run([sys.executable, "-c", COLLECTED], timeout=300).returncode == 0


def test_threads_that_build_the_same_node_get_one(monkeypatch):
    x, meeting = node.placeholder((3,)), threading.Barrier(2)

    class Waiting(node.Node):
        def __init__(self, *args):
            super().__init__(*args)
            with pytest.raises(threading.BrokenBarrierError):
                meeting.wait(0.2)

    monkeypatch.setattr(node, "Node", Waiting)
    op = node.Op()
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: node.intern(op, (x,), (3,), x.kind), range(2))
    assert first is second


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_process_does_not_inherit_a_held_lock():
    lock, held = fork_safe_lock(), threading.Event()

    def hold():
        with lock:
            held.set()
            threading.Event().wait(0.2)

    threading.Thread(target=hold).start()
    held.wait()
    if not (child := os.fork()):
        os._exit(0 if lock.acquire(blocking=False) else 1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore::ppl_logp.compiler.FallbackWarning")
@pytest.mark.parametrize(
    "run",
    [
        lambda x, y: function([x], y)(3.0),
        lambda x, y: ValueGradFunction(y, [x], [()], backend="pytensor")([3.0])[0],
    ],
    ids=["fallback", "reference gradient"],
)
def test_a_fork_neither_waits_for_an_op_on_another_thread_nor_hangs_on_its_lock(run):
    entered, forked = threading.Event(), threading.Event()

    def wait_for_the_fork():
        if not entered.is_set():
            entered.set()
            assert forked.wait(60)

    class Double(Op):
        itypes, otypes = [pt.dscalar], [pt.dscalar]

        def perform(self, node, inputs, outputs):
            wait_for_the_fork()
            outputs[0][0] = np.asarray(2 * inputs[0])

        def pullback(self, inputs, outputs, cotangents):
            wait_for_the_fork()
            return [2 * cotangents[0]]

    x = pt.dscalar("x")
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(run, x, Double()(x))
        assert entered.wait(60)
        if not (child := os.fork()):
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(30)
            try:
                os._exit(int(run(x, Double()(x))))
            finally:
                os._exit(1)
        forked.set()
    assert first.result() == os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 6


def test_sparse_data_does_not_collide_in_the_table_of_nodes():
    assert len({hash(Const(row)) for row in np.eye(500, dtype=bool)}) == 500
