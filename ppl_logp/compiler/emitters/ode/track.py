"""Where a group of subjects has got to, and what the methods that move it share."""

from collections.abc import Iterator, Mapping

from ppl_logp.assembler.builder import BOOL, FLOAT, Builder, Operand, Value, Variable
from ppl_logp.compiler.emitters.monitor import Monitor
from ppl_logp.compiler.emitters.ode.equations import Equations
from ppl_logp.compiler.emitters.ode.lanes import Position, Rows, greater, lesser, span, worse, worst_lane

_LEAST_STEP, _LEAST_FIRST_STEP = 1e-15, 1e-100
"""As shares of the time since the segment began, and of its length."""
_MARGIN_AT_SWITCHES, _FINEST = 200.0, 1e-12
"""The margin stops short of a relative tolerance that the time could not resolve."""
_LONGEST_LEAP = 1e-8
"""As a share of the segment. A longer step that may have passed over something is taken again."""


class Track:
    """Each lane has its own time and step, and moves only under its own flag, so none affects another.

    `state` and `slope` are those at `time`. A step that was accepted may end later, at `reached`.
    """

    def __init__(self, equations: Equations, memory: Mapping[str, Rows], settings: Rows, monitor: Monitor):
        self.builder: Builder = settings.builder
        self.equations, self.memory, self.monitor, self.lanes = equations, memory, monitor, equations.op.lanes
        self.most_steps, self.longest_step, self.rtol = (self.spread(settings[k]) for k in (1, 2, 3))
        self.state, self.slope = self.array("state"), self.array("slope")
        self.known, self.floors = memory["known"], memory["floors"]
        self.time, self.reached, self.end, self.target, self.step, self.steps = (
            self.variable() for _ in range(6)
        )
        self.failed = self.variable(False)
        #: The lanes that have slots left in this segment.
        self.is_open = self.variable(False)

    @staticmethod
    def room(equations: Equations) -> dict[str, int]:
        """The vectors of working memory, by name. Each method has the same."""
        return dict.fromkeys(
            ("state", "slope", "floors", "jumped", "crossed", "crossed slope"), equations.size
        ) | {"known": len(equations.known)}

    def spread(self, value: Operand) -> Value:
        return self.builder.coerce(value, FLOAT, self.lanes)

    def variable(self, initial: float | bool = 0.0) -> Variable:
        kind = BOOL if isinstance(initial, bool) else FLOAT
        return Variable(self.builder, self.builder.constant(initial, kind, self.lanes))

    def array(self, name: str) -> Rows:
        """An array of states. A small one is only read at fixed places, so LLVM keeps it in registers."""
        if not self.equations.is_small:
            return self.memory[name]
        return Rows(self.builder.allocate(f"[{self.equations.size * self.lanes} x double]"), self.lanes)

    def each(self) -> Iterator[Position]:
        return span(self.builder, 0, self.equations.size, self.equations.is_small)

    def copy(self, source: Rows, target: Rows, flags: Value | None = None) -> None:
        for k in self.each():
            target[k] = source[k] if flags is None else self.builder.select(flags, source[k], target[k])

    def update(self, variable: Variable, flags: Value, value: Operand) -> None:
        variable.set(self.builder.select(flags, value, variable.get()))

    def is_due(self) -> Value:
        return (self.reached.get() < self.target.get()) & ~self.failed.get()

    def is_ready(self) -> Value:
        return self.is_open.get() & ~self.is_due()

    def tolerance(self, k: Position, before: Value, after: Value) -> Value:
        return self.builder.fma(greater(abs(before), abs(after)), self.rtol, self.floors[k])

    def note(self, largest: Variable, ratio: Value) -> None:
        largest.set(worse(largest.get(), abs(ratio)))

    def of_subject(self, largest: Variable) -> Value:
        """Where the lanes are one subject's, they must agree on every decision."""
        return largest.get() if self.equations.op.width > 1 else worst_lane(largest.get())

    def with_crossings(self, error: Value, end: Value, before: Rows, after: Rows) -> Value:
        """An estimate that expects smooth slopes sees only a small part of the error at a switch."""
        equations, step = self.equations, ((self.time.get(), end), before, after, self.known)
        if equations.leap:
            excess = abs(end - self.time.get()) / (self.end.get() * _LONGEST_LEAP)
            error = self.builder.select(equations.holds(equations.leap, *step), worse(error, excess), error)
        if equations.crossings is None:
            return error
        flags = equations.holds(equations.crossings.occurred, *step)
        margin = greater(lesser(self.rtol * (1 / _FINEST), _MARGIN_AT_SWITCHES), 1.0)
        return self.builder.select(flags, error * margin, error)

    def cross(self, flags: Value, end: Value, before: Rows, after: Rows, slope: Rows | None = None) -> None:
        """Mend the sensitivities of `after`, and its `slope`, for any switch since `time`."""
        equations, times = self.equations, (self.time.get(), end)
        if equations.crossings is None:
            return
        flags &= equations.holds(equations.crossings.occurred, times, before, after, self.known)
        with self.builder.when(self.builder.any(flags), rare=True):
            equations.cross(times, before, after, mended := self.memory["crossed"], self.known)
            self.copy(mended, after, flags)
            if slope:
                equations.slope(
                    end, mended, found := self.memory["crossed slope"], self.known, may_inline=False
                )
                self.copy(found, slope, flags)

    def conclude(self, active: Value, accepted: Value, taken: Value, factor: Value, cost: float) -> None:
        """After an attempt: propose the next step, and give up where there are too many or they vanish."""
        builder, planned, proposed = self.builder, self.step.get(), taken * factor
        # A step that was cut short says nothing against the one that was planned.
        kept = builder.select(accepted & (taken < planned), planned, 0.0)
        proposed = lesser(greater(proposed, kept), self.longest_step)
        self.update(self.step, active, proposed)
        self.update(self.steps, active, self.steps.get() + 1.0)
        least = builder.fma(self.reached.get(), _LEAST_STEP, self.end.get() * _LEAST_FIRST_STEP)
        is_lost = (proposed <= least) | (self.steps.get() > self.most_steps)
        self.failed.set(self.failed.get() | (active & is_lost))
        self.work(cost)

    def work(self, cycles: float) -> None:
        self.monitor.work(cycles, lambda: self.failed.set(True))
