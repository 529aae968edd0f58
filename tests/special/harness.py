"""Runs one special function as machine code, and measures errors against mpmath."""

import ctypes
import functools
from collections.abc import Callable

import mpmath as mp
import numpy as np

from ppl_logp.compiler.assembler.builder import POINTER, Builder, Module, Value
from ppl_logp.compiler.assembler.cpu import Cpu
from ppl_logp.compiler.emitters.functions import function_emitter
from ppl_logp.compiler.native.jit import Library, compile_module
from ppl_logp.compiler.special import FUNCTIONS
from ppl_logp.compiler.tensor.node import FLOAT, INT


def loop_module(body: Callable[..., Value], arity: int, cpu: Cpu, lanes: int) -> str:
    """A function `run(size, table)` that maps the first `arity` rows of a table to its last."""
    module = Module(cpu)
    builder = Builder(module, "run", [(INT, 1), (POINTER, 1)])
    size, table = builder.arguments
    with builder.count(0, size, lanes) as start:
        *inputs, output = (builder.offset(table, size * row + start) for row in range(arity + 1))
        builder.store(output, body(*(builder.load(place, FLOAT, lanes) for place in inputs)))
    builder.finish(exported=True)
    return str(module)


class Kernel:
    """Compiled elementwise code, callable on arrays."""

    def __init__(self, body: Callable[..., Value], arity: int, cpu: Cpu, lanes: int):
        self.lanes = lanes
        self.library = Library(compile_module(loop_module(body, arity, cpu, lanes), cpu), cpu, ["run"])
        self.run = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_void_p)(self.library.addresses["run"])

    def __call__(self, *arguments) -> np.ndarray:
        rows = np.broadcast_arrays(*map(np.atleast_1d, arguments))
        size = len(rows[0])
        table = np.zeros((len(rows) + 1, size + -size % self.lanes))
        table[:-1, :size] = rows
        self.run(table.shape[1], table.ctypes.data)
        return table[-1, :size]


@functools.cache
def kernel(name: str, cpu: Cpu, lanes: int | None = None) -> Kernel:
    return Kernel(function_emitter(name), FUNCTIONS[name].arity, cpu, lanes or cpu.lanes)


class Truth:
    """Exact values, each as a double and what that leaves over, in units in its last place."""

    def __init__(self, function: Callable[..., mp.mpf], arguments: list[np.ndarray], digits: int = 40):
        with mp.workdps(digits):
            exact = [function(*map(mp.mpf, point)) for point in zip(*arguments, strict=True)]
            self.nearest = np.array([float(value) for value in exact])
            self.unit = np.spacing(np.minimum(abs(self.nearest), 1e308))
            pieces = zip(exact, self.nearest, self.unit, strict=True)
            self.rest = np.array(
                [float((x - near) / unit) if np.isfinite(near) else 0 for x, near, unit in pieces]
            )

    def errors(self, values: np.ndarray, floor: float | np.ndarray = 0.0) -> np.ndarray:
        """In units in the last place of the true value, or of `floor` where that is larger."""
        with np.errstate(all="ignore"):
            errors = abs((values - self.nearest) / self.unit - self.rest)
            errors *= np.minimum(1, self.unit / np.spacing(floor))
        return np.where(np.isnan(errors), np.where(values == self.nearest, 0, np.inf), errors)
