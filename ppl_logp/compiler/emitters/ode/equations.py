"""The code of a system's own functions: its slopes and jumps with their sensitivities, and its Jacobian."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

from ppl_logp.assembler.builder import BOOL, FLOAT, POINTER, Builder, Value
from ppl_logp.compiler.emitters.functions import function_emitter
from ppl_logp.compiler.emitters.ode.lanes import Rows, combined, span
from ppl_logp.compiler.ode.integration import Integration
from ppl_logp.compiler.ode.switches import crossings_of, earlier_symbols, leap_of
from ppl_logp.compiler.ode.system import TIME, Partials, total
from ppl_logp.compiler.tensor.cost import function_cost
from ppl_logp.compiler.tensor.elementwise import name_of
from ppl_logp.compiler.tensor.indexing import Take
from ppl_logp.compiler.tensor.node import Node, dependents, postorder
from ppl_logp.compiler.tensor.views import data_of, is_data, number_of

_MOST_IN_REGISTERS, _MOST_INLINED = 40, 300
"""Up to so many vectors in an array of states, and instructions for its slope, all is written out."""
_MOST_INLINE_SPECIALS = 8


class Equations:
    """An array of states has a block of the states themselves, and then the blocks of sensitivities.

    What depends on neither time nor the states is computed once for each segment, into the array `known`.
    For the matrix exponential, the slopes take the weight of their constant terms in place of the time.
    """

    def __init__(self, op: Integration):
        self.op, self.system, self.n = op, op.system, op.system.n_states
        self.size = self.n * (1 + op.blocks)
        self.slopes = self.system.slopes
        if op.method == "exponential":
            forms = self.system.linear_forms or []
            self.slopes = tuple(total([a * (x or TIME) for x, a in form.items()]) for form in forms)
        self.has_jumps = self.system.jumps != self.system.states
        self.partials = self.system.partials(self.slopes, op.directions)
        self._jump_partials = self.system.partials(self.system.jumps, op.directions) if self.has_jumps else []
        roots = _roots(self.slopes, self.partials)
        every = roots + _roots(self.system.jumps, self._jump_partials)
        self.crossings = crossings = crossings_of(self.system, op.directions)
        every += _roots([crossings.occurred], crossings.partials) if crossings else []
        self.leap = leap_of(self.system)
        every += [self.leap] if self.leap else []
        order = postorder(every)
        varying = dependents(order, [TIME, *self.system.states, *earlier_symbols(self.system)])
        # Only doubles are stored, so flags and indices are computed again from those.
        again = varying | {x for x in order if x.kind != FLOAT}
        read = [*every, *(arg for node in order if node in again for arg in node.args)]
        self.known = list(dict.fromkeys(x for x in read if x not in again and not is_data(x)))
        names = [name for node in postorder(roots, set(self.known)) if (name := name_of(node))]
        self._specials = sum(function_cost(name) > 3 for name in names)
        weight = len(names) + 30 * self._specials + sum(map(len, self.partials)) * op.blocks
        self.is_small = self.size <= _MOST_IN_REGISTERS
        self._is_inlined = self.is_small and weight <= _MOST_INLINED
        self.reads_values = not set(self.system.values).isdisjoint(postorder(self.slopes))

    @cached_property
    def jacobian(self) -> dict[tuple[int, int], Node]:
        column = {x: j for j, x in enumerate(self.system.states)}
        return {
            (i, column[x]): d for i, row in enumerate(self.partials) for x, d in row.items() if x in column
        }

    def place_of(self, builder: Builder, direction: int) -> tuple[int, Value]:
        """The first vector of its block, and a flag for its lanes."""
        op = self.op
        block, lane = divmod(direction * op.width, op.lanes)
        flags = builder.sequence([int(lane <= k < lane + op.width) for k in range(op.lanes)], BOOL)
        return (1 + block) * self.n, flags

    def prepare(self, parameters: Rows, values: Rows, known: Rows) -> None:
        system, builder = self.system, known.builder
        given = {x: parameters[k] for k, x in enumerate(system.parameters)}
        given |= {x: values[k] for k, x in enumerate(system.values)}
        found = _evaluated(builder, self.known, given, parameters.lanes, inline=False)
        for k, node in enumerate(self.known):
            known[k] = found[node]

    def slope(self, time: Value, state: Rows, out: Rows, known: Rows, may_inline: bool = True) -> None:
        def write(time: Value, state: Rows, out: Rows, known: Rows) -> None:
            self._augmented(self.slopes, self.partials, {TIME: time}, state, out, known)

        if self._is_inlined and may_inline:
            return write(time, state, out, known)
        _call("slope", write, time, state, out, known)

    def jump(self, state: Rows, out: Rows, known: Rows) -> None:
        time = out.builder.constant(0.0, FLOAT, out.lanes)
        self._augmented(self.system.jumps, self._jump_partials, {TIME: time}, state, out, known)

    def holds(self, flag: Node, times: Sequence[Value], before: Rows, after: Rows, known: Rows) -> Value:
        """A flag about the step between two times."""
        return self._at([flag], self._step(times, before), after, known)[flag]

    def cross(self, times: Sequence[Value], before: Rows, after: Rows, out: Rows, known: Rows) -> None:
        """Gives `after`, with what changes of comparisons do to the sensitivities."""
        assert self.crossings
        self._augmented(
            self.system.states, self.crossings.partials, self._step(times, before), after, out, known
        )

    def _step(self, times: Sequence[Value], before: Rows) -> dict[Node, Value]:
        values = times[0], *(before[i] for i in range(self.n))
        return dict(zip(earlier_symbols(self.system), values, strict=True)) | {TIME: times[1]}

    def jacobian_at(self, time: Value, state: Rows, known: Rows) -> dict[tuple[int, int], Value]:
        found = self._at(list(self.jacobian.values()), {TIME: time}, state, known)
        return {place: found[node] for place, node in self.jacobian.items()}

    def _at(
        self, nodes: Sequence[Node], others: dict[Node, Value], state: Rows, known: Rows
    ) -> dict[Node, Value]:
        needed = set(postorder(nodes))
        given = others | {x: state[i] for i, x in enumerate(self.system.states) if x in needed}
        given |= {x: known[k] for k, x in enumerate(self.known) if x in needed}
        return _evaluated(known.builder, nodes, given, known.lanes, self._specials <= _MOST_INLINE_SPECIALS)

    def _augmented(
        self,
        outputs: Sequence[Node],
        partials: Partials,
        others: dict[Node, Value],
        state: Rows,
        out: Rows,
        known: Rows,
    ) -> None:
        builder, n = out.builder, self.n
        found = self._at(_roots(outputs, partials if self.op.blocks else []), others, state, known)
        for i, node in enumerate(outputs):
            out[i] = found[node]
        if not self.op.blocks:
            return
        for k in span(builder, n, self.size, self.is_small):
            out[k] = 0.0
        column = {x: j for j, x in enumerate(self.system.states)}
        direction = {x: d for d, x in enumerate(self.op.directions) if x not in column}
        for i, row in enumerate(partials):
            for x in filter(direction.__contains__, row):
                first, flags = self.place_of(builder, direction[x])
                out[first + i] = builder.select(flags, found[row[x]], out[first + i])
        for block in span(builder, 1, 1 + self.op.blocks, self.is_small):
            source, target = state.after(block * n), out.after(block * n)
            for i, row in enumerate(partials):
                if read := [x for x in row if x in column]:
                    target[i] = combined(
                        [found[row[x]] for x in read], [source[column[x]] for x in read], target[i]
                    )


def _roots(outputs: Sequence[Node], partials: Partials) -> list[Node]:
    return [*outputs, *(x for row in partials for x in row.values())]


def _call(name: str, write: Callable[..., None], time: Value, *arrays: Rows) -> None:
    """`write`, as a function that is written once."""
    builder, lanes = time.builder, time.lanes
    if (symbol := f"{builder.name}.{name}") not in builder.module.definitions:
        inner = Builder(builder.module, symbol, [(FLOAT, lanes), *[(POINTER, 1)] * len(arrays)])
        write(inner.arguments[0], *(Rows(x, lanes) for x in inner.arguments[1:]))
        inner.finish()
    builder.call(symbol, [time, *(x.pointer for x in arrays)], "void")


def _evaluated(
    builder: Builder, outputs: Sequence[Node], given: Mapping[Node, Value], lanes: int, inline: bool
) -> dict[Node, Value]:
    found = dict(given)
    for node in postorder(outputs, found):
        if isinstance(node.op, Take):
            found[node] = _looked_up(node, found[node.args[1]])
        elif (name := name_of(node)) is not None:
            args = [found[arg] for arg in node.args]
            if node.kind == FLOAT and name in ("add", "sub", "mul", "square"):
                value = builder.binary(f"f{name.replace('square', 'mul')} contract", args[0], args[-1])
            elif inline or function_cost(name) <= 3:
                value = function_emitter(name)(*args)
            else:
                value = builder.outline(name, function_emitter(name), *args)
            found[node] = builder.coerce(value, node.kind, lanes)
        elif not node.shape:
            found[node] = builder.constant(number_of(node), node.kind, lanes)
    return found


def _looked_up(node: Node, index: Value) -> Value:
    builder, numbers = index.builder, data_of(node.args[0])
    assert numbers is not None
    table = builder.table(
        f"table.{hashlib.sha256(numbers.tobytes()).hexdigest()}", numbers.astype(float).tolist()
    )
    places = [builder.offset(table, builder.lane(index, k)) for k in range(index.lanes)]
    value = builder.pack([builder.load(place) for place in places])
    return (
        value
        if node.kind == FLOAT
        else value.ne(0)
        if node.kind == BOOL
        else function_emitter("to_int")(value)
    )
