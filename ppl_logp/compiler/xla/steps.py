"""Cuts a program around its long sums, which the processor's threads then take in blocks that fit a cache.

XLA gives each product and each sum a pass of its own over memory. In blocks, a matrix is read once for both
the predictor and the gradient, and nothing is stored for each row. But XLA runs a loop on one thread, so each
thread makes a call of its own, for its share of the blocks.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax

from ppl_logp.compiler.tensor.node import DTYPES, Node, dependents, placeholder, postorder
from ppl_logp.compiler.tensor.views import Const, View, transpose
from ppl_logp.compiler.xla.data import memory_order
from ppl_logp.compiler.xla.emitters import Scope, Traced
from ppl_logp.compiler.xla.sweeps import Sweep

_FEWEST_BLOCKS_EACH = 4


class Step(NamedTuple):
    """One call of the device. `function(share, *reads)` is the values of `gives`, summed over the shares."""

    reads: Sequence[Node]
    gives: Sequence[Node]
    function: Traced
    shares: int = 1


def steps_of(
    scope: Scope, inputs: Sequence[Node], output: Node, sweeps: Sequence[Sweep], threads: int
) -> list[Step]:
    """The last gives the output. With no sweeps it is the only one."""
    known, wanted = set(inputs), set[Node]()

    def reading(outputs: Sequence[Node]) -> list[Node]:
        reached = [*outputs, *(arg for x in scope.order(known, outputs) for arg in scope.reads[x])]
        wanted.update(reads := [x for x in dict.fromkeys(reached) if x in known])
        return reads

    def plain(reads: Sequence[Node], gives: Sequence[Node]) -> Step:
        function = scope.function(reads, gives)
        return Step(reads, gives, lambda _, *arrays: function(*arrays))

    rounds = []
    for depth in sorted({x.depth for x in sweeps}):
        loops = [_Loop(scope, x, x.block_rows(scope.width)) for x in sweeps if x.depth == depth]
        outer = [x for loop in loops for x in loop.outer]
        # A view is no work, and would have to be stored to leave its step.
        before = [x for x in scope.order(known, outer) if not isinstance(x.op, Const | View)]
        first_reads = reading(before)
        known.update(before)
        rounds.append((first_reads, before, shared := _shared(scope, reading(outer), loops, threads)))
        known.update(shared.gives)
    last, steps = plain(reading([output]), [output]), list[Step]()
    for reads, before, shared in rounds:
        gives = [x for x in before if x in wanted]
        steps += [plain(reads, gives), shared] if gives else [shared]
    return [*steps, last]


class _Loop:
    """A sweep in blocks of so many rows, and a shorter one for the rest."""

    def __init__(self, scope: Scope, sweep: Sweep, rows: int) -> None:
        self.sums, self._rows = list(sweep.sums), rows
        self.count, self._rest = divmod(sweep.length, rows)
        # Data are cut as they lie in memory, so that a matrix and its transpose share a block.
        orders = {
            x: memory_order(x.op.array) if isinstance(x.op, Const) else list(range(x.ndim))
            for x, _ in sweep.sliced
        }
        self._sliced = [(x, orders[x].index(axis)) for x, axis in sweep.sliced]
        self._data = {
            x: scope.data.keep(x.op.array.transpose(orders[x])) for x in orders if isinstance(x.op, Const)
        }
        blocks = {size: _block(sweep, size, orders) for size in (rows, self._rest) if size}
        outer = list(orders)
        for given, sums in blocks.values():
            varying = dependents(order := postorder(sums), given)
            reached = [*sums, *(arg for x in order if x in varying for arg in x.args)]
            outer += [x for x in reached if x not in varying]
        #: What is computed before the loop: the sliced nodes, and all that is the same for every block.
        self.outer = [x for x in dict.fromkeys(outer) if not isinstance(x.op, Const)]
        self._bodies = {
            size: scope.function([*given, *self.outer], sums) for size, (given, sums) in blocks.items()
        }

    def traced(self, share: Any, shares: int, arrays: Sequence[Any]) -> list[Any]:
        values = dict(zip(self.outer, arrays, strict=True)) | {x: read() for x, read in self._data.items()}

        def added(size: int, k: Any, totals: Sequence[Any]) -> list[Any]:
            parts = [
                lax.dynamic_slice_in_dim(
                    values[x], k * self._rows, size, axis, allow_negative_indices=False
                ).astype(DTYPES[x.kind])
                for x, axis in self._sliced
            ]
            return list(map(jnp.add, totals, self._bodies[size](*parts, *arrays)))

        first, end = ((share + k) * self.count // shares for k in (0, 1))
        totals = [jnp.zeros(x.shape, DTYPES[x.kind]) for x in self.sums]
        if self._rest:
            totals = lax.cond(share == 0, functools.partial(added, self._rest, self.count), list, totals)
        return lax.fori_loop(first, end, functools.partial(added, self._rows), totals)


def _block(sweep: Sweep, rows: int, orders: Mapping[Node, Sequence[int]]) -> tuple[list[Node], list[Node]]:
    """Placeholders for so many of the sliced rows, with their axes in these orders; and the sums of those."""
    given, parts = [], {}
    for x, axis in sweep.sliced:
        given.append(placeholder(tuple(rows if k == axis else x.shape[k] for k in orders[x]), x.kind))
        parts[x, axis] = transpose(given[-1], [orders[x].index(k) for k in range(x.ndim)])
    return given, sweep.sums_of(parts, rows)


def _shared(scope: Scope, reads: Sequence[Node], loops: Sequence[_Loop], threads: int) -> Step:
    shares = min(threads, -(-max(x.count for x in loops) // _FEWEST_BLOCKS_EACH))
    outers = [scope.function(reads, x.outer) for x in loops]

    def traced(share: Any, *arrays: Any) -> list[Any]:
        pairs = zip(loops, outers, strict=True)
        return [total for loop, outer in pairs for total in loop.traced(share, shares, outer(*arrays))]

    return Step(reads, [x for loop in loops for x in loop.sums], traced, shares)
