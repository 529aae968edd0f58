"""The Runge-Kutta pair of Dormand and Prince, of order 5(4), with Shampine's interpolant of order 4."""

from collections.abc import Callable

from ppl_logp.assembler.builder import Value
from ppl_logp.compiler.emitters.ode.equations import Equations
from ppl_logp.compiler.emitters.ode.lanes import Rows, combined, greater, lesser, rough_root
from ppl_logp.compiler.emitters.ode.track import Track

_STAGES = (
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
_NODES = (1 / 5, 3 / 10, 4 / 5, 8 / 9, 1.0, 1.0)
_ERROR = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)
_QUARTIC = (
    -12715105075 / 11282082432,
    0,
    87487479700 / 32700410799,
    -10690763975 / 1880347072,
    701980252875 / 199316789632,
    -1453857185 / 822651844,
    69997945 / 29380423,
)
_SAFETY, _LEAST_FACTOR, _MOST_FACTOR = 0.85, 0.1, 10.0


class Explicit:
    """An accepted step is kept beside the state until the next begins, so that outputs can lie within it.

    A lane that waits for the others computes its last step again, which keeps its stages in place.
    """

    def __init__(self, track: Track):
        self.track, self.builder = track, track.builder
        self.slopes = [track.slope, *(track.array(f"stage {k}") for k in range(len(_STAGES)))]
        self.trial, self.after = track.array("trial"), track.array("after")
        self.taken = track.variable()
        for array in (*self.slopes[1:], self.trial, self.after):
            for k in track.each():
                array[k] = 0.0

    @staticmethod
    def room(equations: Equations) -> dict[str, int]:
        names = ("trial", "after", *(f"stage {k}" for k in range(len(_STAGES))))
        return dict.fromkeys(names, equations.size)

    def attempt(self, active: Value, stays: Callable[[Value], Value] | None = None) -> None:
        """`stays` is shown the lanes that have just finished a step, and flags those to go on with."""
        track, builder = self.track, self.builder
        finished = active & (track.reached.get() > track.time.get())
        remains = stays(finished) if stays else active
        track.cross(finished, track.reached.get(), track.state, self.after, self.slopes[-1])
        track.copy(self.after, track.state, finished)
        track.copy(self.slopes[-1], track.slope, finished)
        track.update(track.time, finished, track.reached.get())
        active, time, end = active & remains, track.time.get(), track.end.get()
        is_last = track.step.get() * 1.02 >= end - time
        track.update(self.taken, active, builder.select(is_last, end - time, track.step.get()))
        step = self.taken.get()

        for stage, ((*weights, last), node) in enumerate(zip(_STAGES, _NODES, strict=True)):
            point = self.after if stage == len(_STAGES) - 1 else self.trial
            for k in track.each():
                # The latest slope comes in last, so that the rest is ready by the time that it is.
                *earlier, latest = (x[k] for x in self.slopes[: stage + 1])
                start = (
                    builder.fma(combined(weights, earlier), step, track.state[k]) if stage else track.state[k]
                )
                point[k] = builder.fma(latest, step * last, start)
            track.equations.slope(builder.fma(step, node, time), point, self.slopes[stage + 1], track.known)

        largest = track.variable()
        for k in track.each():
            scale = step / track.tolerance(k, track.state[k], self.after[k])
            track.note(largest, combined(_ERROR, [x[k] for x in self.slopes]) * scale)
        error = track.with_crossings(track.of_subject(largest), time + step, track.state, self.after)
        accepted = active & (error <= 1.0)
        track.update(track.reached, accepted, builder.select(is_last, end, time + step))
        factor = lesser(greater(rough_root(error, 5, _SAFETY), _LEAST_FACTOR), _MOST_FACTOR)
        track.conclude(active, accepted, step, factor, 10 * track.equations.op.slope_cost)

    def stiffness(self) -> Value:
        """The last step times an estimate of the largest eigenvalue, from two slopes at the same time."""
        track = self.track
        slopes, states = track.variable(), track.variable()
        for k in track.each():
            track.note(slopes, self.slopes[-1][k] - self.slopes[-2][k])
            track.note(states, self.after[k] - self.trial[k])
        return self.taken.get() * track.of_subject(slopes) / track.of_subject(states)

    def interpolate(self, out: Rows) -> None:
        """The state at the target."""
        track, builder, step = self.track, self.builder, self.taken.get()
        share = (track.target.get() - track.time.get()) / step
        rest, weights = 1.0 - share, list[Value | float]()
        for stage, (b, d) in enumerate(zip((*_STAGES[-1], 0), _QUARTIC, strict=True)):
            is_first, is_last = stage == 0, stage == len(_STAGES)
            inner = builder.fma(builder.fma(rest, d, 2 * b - is_first - is_last), share, is_first - b)
            weights.append(builder.fma(inner, rest, b) * (share * step) if d else 0)
        is_within = track.reached.get() > track.time.get()
        for k in track.each():
            value = combined(weights, [x[k] for x in self.slopes], track.state[k])
            out[k] = builder.select(is_within, value, track.state[k])
        track.cross(is_within, track.target.get(), track.state, out)
