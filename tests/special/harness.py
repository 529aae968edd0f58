"""Runs one special function as machine code, and measures errors against mpmath."""

import ctypes
import functools
from collections.abc import Callable, Mapping

import mpmath as mp
import numpy as np

from ppl_logp.assembler.builder import POINTER, Builder, Module, Value
from ppl_logp.assembler.cpu import Cpu
from ppl_logp.assembler.jit import Library, compile_module
from ppl_logp.compiler.emitters.functions import function_emitter
from ppl_logp.compiler.special import FUNCTIONS
from ppl_logp.compiler.tensor.node import FLOAT, INT


def loop_module(bodies: Mapping[str, Callable[..., Value]], arity: int, cpu: Cpu, lanes: int) -> Module:
    """For each body, a function `run_NAME(size, table)` that maps the first rows of a table to its last."""
    module = Module(cpu)
    for name, body in bodies.items():
        builder = Builder(module, f"run_{name}", [(INT, 1), (POINTER, 1)])
        size, table = builder.arguments
        with builder.count(0, size, lanes) as start:
            *inputs, output = (builder.offset(table, size * row + start) for row in range(arity + 1))
            builder.store(output, body(*(builder.load(place, FLOAT, lanes) for place in inputs)))
        builder.finish(exported=True)
    return module


@functools.cache
def _library(names: tuple[str, ...], cpu: Cpu, lanes: int) -> Library:
    bodies = {name: function_emitter(name) for name in names}
    module = loop_module(bodies, FUNCTIONS[names[0]].arity, cpu, lanes)
    return Library(compile_module(str(module), cpu), cpu, [f"run_{name}" for name in names])


def is_differentiated_expansion(name: str) -> bool:
    return "_d" in name and FUNCTIONS[name].cost > 100


class Kernel:
    """Compiled elementwise code, callable on arrays."""

    def __init__(self, library: Library, name: str, lanes: int):
        self.library, self.lanes = library, lanes
        self.run = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_void_p)(library.addresses[f"run_{name}"])

    def __call__(self, *arguments) -> np.ndarray:
        rows = np.broadcast_arrays(*map(np.atleast_1d, arguments))
        size = len(rows[0])
        table = np.zeros((len(rows) + 1, size + -size % self.lanes))
        table[:-1, :size] = rows
        self.run(table.shape[1], table.ctypes.data)
        return table[-1, :size]


def kernel(name: str, cpu: Cpu, lanes: int | None = None) -> Kernel:
    """Like functions are compiled together, so that those which they all call are compiled once."""
    lanes, arity = lanes or cpu.lanes, FUNCTIONS[name].arity
    names = [other for other, function in FUNCTIONS.items() if function.arity == arity]
    if lanes not in (1, cpu.lanes):
        names = [other for other in names if not is_differentiated_expansion(other)]
    return Kernel(_library(tuple(names), cpu, lanes), name, lanes)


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
