"""A circuit on a device. Its instructions are sorted into waves, each a few gathers, scatters or panels."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ppl_logp.compiler.linalg.circuit import (
    CELLS,
    PANEL,
    RECIPROCAL,
    ROOT,
    SLACK,
    Circuit,
    Panel,
    instructions,
)
from ppl_logp.compiler.xla.linalg import cholesky, first_rows, solve_triangular

#: Puts an array of positions among the program's arguments, and gives what reads it while tracing.
Keep = Callable[[np.ndarray], Callable[[], Any]]
_PRODUCTS = 0
WAVE_CYCLES = 100_000
"""The host's cycles that a wave must replace, to be worth its kernels' starts and their compilation."""


@dataclass(frozen=True)
class _Cells:
    """Positions in a vector. Adjacent ones are a slice, which needs no table."""

    shape: tuple[int, ...]
    positions: Callable[[], Any] | slice

    @classmethod
    def at(cls, positions: np.ndarray, keep: Keep) -> "_Cells":
        if (np.diff(flat := positions.ravel()) == 1).all():
            start = int(flat[0]) if flat.size else 0
            return cls(positions.shape, slice(start, start + flat.size))
        return cls(positions.shape, keep(flat))

    def _in(self, vector: Any) -> Any:
        return vector.at[self.positions if isinstance(self.positions, slice) else self.positions()]

    def read(self, vector: Any) -> Any:
        return self._in(vector).get(mode="promise_in_bounds").reshape(self.shape)

    def add(self, vector: Any, values: Any) -> Any:
        return self._in(vector).add(values.ravel(), mode="promise_in_bounds")

    def set(self, vector: Any, values: Any) -> Any:
        return self._in(vector).set(values.ravel(), mode="promise_in_bounds")


@dataclass(frozen=True)
class _Wave:
    """Instructions of one kind, none of which reads what another writes. Panels have a leading axis."""

    kind: int
    space: int
    is_active: bool
    inner: int
    cells: Sequence[_Cells]


def _touched(kind: int, c: Any, a: Any, b: Any, space: int) -> tuple[list[Any], list[Any], list[Any]]:
    """An instruction's operands, the cells that it reads, and those that it writes."""
    if kind < PANEL:
        return [c, a, b], [a, b] if space == CELLS else [b], [c]
    panel: Panel = c
    operands = [panel.own, panel.values, panel.factor, panel.listed]
    return (
        operands,
        operands[:2] if kind == PANEL else [panel.own, *operands[2:]],
        operands if kind == PANEL else [panel.own],
    )


def waves_of(table: np.ndarray, circuit: Circuit, keep: Keep) -> list[_Wave] | None:
    """Each instruction goes in the first wave after those that add to what it reads.

    There are none if the host would finish the whole circuit before a device had started them all.
    """
    ready, members = np.zeros(circuit.cells + SLACK, np.int64), defaultdict(list)
    for kind, c, a, b, space, is_active in instructions(table, 1):
        operands, read, written = _touched(kind, c, a, b, space)
        level = 1 + max(int(ready[x].max(initial=0)) for x in read)
        for cells in written:
            ready[cells] = np.maximum(ready[cells], level)
        sizes = (c.inner, c.count, c.length) if kind >= PANEL else (0,)
        key = level, int(kind) if kind >= RECIPROCAL else _PRODUCTS, int(space), bool(is_active), *sizes
        members[key].append(operands)
        if len(members) * WAVE_CYCLES > circuit.cycles:
            return None
    waves = []
    for (_, kind, space, is_active, inner, *_), group in sorted(members.items()):
        join = np.stack if kind >= PANEL else np.concatenate
        cells = [_Cells.at(join(operand), keep) for operand in zip(*group, strict=True)]
        waves.append(_Wave(kind, space, bool(is_active), inner, cells))
    return waves


def run(waves: Sequence[_Wave], circuit: Circuit, inputs: Any, *weights: Any) -> list[Any]:
    cells = jnp.concatenate(
        [jnp.ones(1), inputs[: circuit.inputs], jnp.zeros(circuit.cells + SLACK - 1 - circuit.inputs)]
    )
    for wave in waves:
        if wave.kind >= PANEL:
            cells = (_factorise if wave.kind == PANEL else _solve)(wave, cells)
            continue
        c, a, b = wave.cells
        first = a.read((cells, *weights)[wave.space])
        if wave.kind == _PRODUCTS:
            cells = c.add(cells, first * b.read(cells))
        else:
            cells = c.set(cells, 1 / jnp.sqrt(first) if wave.kind == ROOT else -1 / first)
    return [cells[circuit.cells - circuit.outputs : circuit.cells], cells]


def run_backward(
    waves: Sequence[_Wave], circuit: Circuit, cells: Any, cotangent: Any, *weights: Any
) -> list[Any]:
    shares = jnp.concatenate([jnp.zeros(circuit.cells - len(cotangent)), cotangent])
    for wave in (wave for wave in reversed(waves) if wave.is_active):
        if wave.kind >= PANEL:
            shares = (_factorise_backward if wave.kind == PANEL else _solve_backward)(wave, cells, shares)
            continue
        c, a, b = wave.cells
        share = c.read(shares)
        if wave.kind == _PRODUCTS:
            shares = b.add(shares, share * a.read((cells, *weights)[wave.space]))
            shares = a.add(shares, share * b.read(cells)) if wave.space == CELLS else shares
        else:
            result = c.read(cells)
            shares = a.add(shares, share * result**2 * (-0.5 * result if wave.kind == ROOT else 1.0))
    return [shares[1 : 1 + circuit.inputs]]


def _factorise(wave: _Wave, cells: Any) -> Any:
    own, values, factor, listed = wave.cells
    inner = wave.inner

    def one(pivots: Any, rows: Any) -> tuple[Any, ...]:
        if inner:
            upper = cholesky(jnp.triu(rows[:, :inner], 1) + jnp.diag(pivots))
            root, beside = (
                jnp.diagonal(upper),
                solve_triangular(upper, rows[:, inner:], True, transposed=True),
            )
            pivots, rows = root * root, root[:, None] * jnp.hstack([jnp.triu(upper, 1), beside])
        scaled = -rows / pivots[:, None]
        update = scaled[:, inner:].T @ rows[:, inner:]
        return pivots, rows, scaled, update[jnp.triu_indices(len(update))]

    pivots, rows, scaled, update = jax.vmap(one)(own.read(cells), values.read(cells))
    cells = values.set(own.set(cells, pivots), rows) if inner else cells
    return listed.add(factor.set(cells, scaled), update)


def _factorise_backward(wave: _Wave, cells: Any, shares: Any) -> Any:
    """With the shares of D doubled on its diagonal, the matrix's are a `symmetric_solution` for Lᵀ."""
    own, values, factor, listed = wave.cells
    inner, outer = wave.inner, values.shape[-1] - wave.inner

    def one(pivots: Any, scaled: Any, of_pivots: Any, of_rows: Any, of_scaled: Any, of_update: Any) -> Any:
        last = jnp.zeros((outer, outer)).at[jnp.triu_indices(outer)].set(of_update)
        last, through = last + last.T, of_scaled / pivots[:, None]
        target, diagonal = of_rows - through, 2 * of_pivots - (scaled * (of_rows + through)).sum(axis=1)
        if not inner:
            beside = target + scaled @ last
            return 0.5 * (diagonal + (scaled * beside).sum(axis=1)), beside
        is_diagonal = jnp.eye(*scaled.shape, dtype=bool)
        upper, target = (
            jnp.where(is_diagonal, 1.0, -scaled),
            jnp.where(is_diagonal, diagonal[:, None], target),
        )
        first, beside = first_rows(upper, target, last)
        return 0.5 * jnp.diagonal(first), jnp.hstack([jnp.triu(first, 1), beside])

    read = own.read(cells), factor.read(cells), *(x.read(shares) for x in wave.cells)
    of_pivots, of_rows = jax.vmap(one)(*read)
    return values.set(own.set(shares, of_pivots), of_rows)


def _solve(wave: _Wave, cells: Any) -> Any:
    own, _, factor, listed = wave.cells

    def one(x: Any, scaled: Any, later: Any) -> Any:
        x = x + scaled[:, wave.inner :] @ later
        return solve_triangular(-scaled[:, : wave.inner], x, False, unit=True) if wave.inner else x

    return own.set(cells, jax.vmap(one)(own.read(cells), factor.read(cells), listed.read(cells)))


def _solve_backward(wave: _Wave, cells: Any, shares: Any) -> Any:
    own, _, factor, listed = wave.cells
    inner = wave.inner

    def one(share: Any, x: Any, scaled: Any, later: Any) -> tuple[Any, ...]:
        if inner:
            share = solve_triangular(-scaled[:, :inner], share, True, unit=True, transposed=True)
        return share, jnp.outer(share, jnp.append(x[:inner], later)), share @ scaled[:, inner:]

    read = own.read(shares), own.read(cells), factor.read(cells), listed.read(cells)
    of_own, of_scaled, of_later = jax.vmap(one)(*read)
    return listed.add(factor.add(own.set(shares, of_own), of_scaled), of_later)
