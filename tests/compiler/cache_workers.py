"""Processes that all start compiling the same functions at the same moment. They share one import."""

import ctypes
import multiprocessing
import sys

from ppl_logp.assembler import cache, jit
from ppl_logp.assembler.cpu import select_cpu


def work(wait_for_others=lambda: None):
    cpu = select_cpu()
    wait_for_others()
    for k in [*range(12)] * 2:
        text = f"@room = global i8 1\ndefine i64 @f() {{ ret i64 {k} }}"
        library = jit.Library(cache.object_code(text, cpu), cpu, ["f"])
        assert ctypes.CFUNCTYPE(ctypes.c_int64)(library.addresses["f"])() == k


def work_together(count):
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    barrier = context.Barrier(count, timeout=300)
    workers = [context.Process(target=work, args=[barrier.wait]) for _ in range(count)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0] * count
