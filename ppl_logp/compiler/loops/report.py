"""What a loop program costs, and what it does, in words."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from ppl_logp.compiler.loops.ir import Compute, Kernel, Load, Repeat, Statement
from ppl_logp.compiler.loops.table import Table
from ppl_logp.compiler.tensor.cost import GATHER, LOAD, LOG_SUM, LOOP, SCATTER, STORE, function_cost

_SCALAR_PENALTY = 4.0
"""The prices are for one lane of a vector, and a scalar step takes as long as a whole one."""


def iteration_cost(kernel: Kernel) -> float:
    """Processor cycles for one element of a vectorised loop."""
    cost = sum(SCATTER if x.address.index >= 0 and not x.address.has_runs else STORE for x in kernel.effects)
    cost += sum(LOG_SUM for x in kernel.effects if x.logarithm)
    for each in kernel.instructions:
        if isinstance(each, Compute):
            cost += function_cost(each.name)
        elif isinstance(each, Load):
            cost += GATHER if each.address.index >= 0 and not each.address.has_runs else LOAD
    return cost


def cost_of(statements: Sequence[Statement], table: Table) -> float:
    """Processor cycles, roughly. The count is the same on every machine."""
    cost = 0.0
    for statement in statements:
        if isinstance(statement, Kernel) and statement.extents:
            cost += LOOP + iteration_cost(statement) * math.prod(map(table.value, statement.extents))
        elif isinstance(statement, Kernel):
            cost += _SCALAR_PENALTY * iteration_cost(statement)
        elif isinstance(statement, Repeat):
            cost += 0 if statement.is_rare else table.value(statement.steps) * cost_of(statement.body, table)
        else:
            routine = statement.routine
            cost += (table.callbacks[routine][0] if isinstance(routine, int) else routine).cost()
    return cost


def _work(kernel: Kernel) -> str:
    counts = Counter(x.name for x in kernel.instructions if isinstance(x, Compute))
    counts.update("gather" for x in kernel.instructions if isinstance(x, Load) and x.address.index >= 0)
    for effect in kernel.effects:
        if not effect.name:
            counts["store"] += 1
        elif effect.address.index >= 0:
            counts["segment sum" if effect.address.has_runs else "scatter"] += 1
        elif effect.logarithm:
            counts["sum of logs as a product"] += 1
        elif effect.name == "add":
            counts["compensated sum" if effect.compensated else "sum"] += 1
        else:
            counts[f"running {effect.name}"] += 1
    return ", ".join(name if count == 1 else f"{count} {name}" for name, count in counts.items())


def describe(
    statements: Sequence[Statement], table: Table, lanes: tuple[int, int], indent: str = "  "
) -> Iterator[str]:
    """`lanes` are those of a plain kernel and of a wide one."""
    for statement in statements:
        if isinstance(statement, Kernel) and statement.extents:
            extents = [table.value(extent) for extent in statement.extents]
            shape = " x ".join(f"{n:,}" for n in extents)
            width = min(lanes[statement.is_wide], extents[-1])
            yield f"{indent}loop over {shape}, vector width {width}: {_work(statement)}"
        elif isinstance(statement, Kernel):
            if any(isinstance(each, Compute) for each in statement.instructions):
                yield f"{indent}scalars: {_work(statement)}"
        elif isinstance(statement, Repeat) and statement.is_rare:
            yield f"{indent}  or, where that is in doubt, step by step"
        elif isinstance(statement, Repeat):
            steps, direction = table.value(statement.steps), "backwards " if statement.backwards else ""
            if statement.team >= 0:
                yield f"{indent}{steps} pieces, which threads can share:"
            elif statement.is_endless:
                yield f"{indent}as often as needed:"
            else:
                yield f"{indent}scan {direction}over {'at most ' * bool(statement.gate)}{steps:,} steps:"
            yield from describe(statement.body, table, lanes, indent + "  ")
        elif isinstance(statement.routine, int):
            yield f"{indent}fallback to Python: {table.callbacks[statement.routine][0].describe()}"
        else:
            yield f"{indent}call: {statement.routine.describe()}"
