"""Steps under error control, by the explicit method, the implicit one, or whichever is cheaper for each lane.

A lane tries the implicit method when stability seems to hold its steps back, or when it has taken very many.
It returns when the implicit steps are too short to repay their cost, and then waits longer for the next try.
"""

from ppl_logp.assembler.builder import Value
from ppl_logp.compiler.emitters.ode.equations import Equations
from ppl_logp.compiler.emitters.ode.explicit import Explicit
from ppl_logp.compiler.emitters.ode.implicit import Implicit
from ppl_logp.compiler.emitters.ode.lanes import Rows, lesser
from ppl_logp.compiler.emitters.ode.track import Track

_FIRST_STEP = 0.01
"""As a share of the segment."""
_PATIENCE, _LOOKS = 24.0, 32.0
"""Explicit steps between two looks at the stiffness; and the looks after which it no longer matters."""
_STIFF, _FEW_STEPS = 0.8, 60.0
"""The explicit method is stable up to a stiffness of 3.3, but loses accuracy well before."""
_GAIN, _TRIAL = 6.0, 12.0
"""An implicit step must be so many times longer, once in so many attempts."""


class Adaptive:
    def __init__(self, track: Track):
        self.track, self.builder, method = track, track.builder, track.equations.op.method
        self.explicit = Explicit(track) if method != "implicit" else None
        self.implicit = Implicit(track) if method != "explicit" else None
        self.is_stiff = track.variable(False)
        #: Attempts since the last look or the last long implicit step, and looks since the last change.
        self.attempts, self.looks = track.variable(), track.variable()
        self.patience, self.explicit_step = track.variable(), track.variable()

    @staticmethod
    def room(equations: Equations) -> dict[str, int]:
        return Explicit.room(equations) | (
            Implicit.room(equations) if equations.op.method != "explicit" else {}
        )

    def begin_group(self) -> None:
        for variable in (self.track.step, self.attempts, self.looks):
            variable.set(0.0)
        self.is_stiff.set(self.explicit is None)
        self.patience.set(_PATIENCE)

    def begin_segment(self, is_first: Value) -> None:
        track, step = self.track, self.track.step.get()
        first = lesser(track.end.get() * _FIRST_STEP, track.longest_step)
        track.step.set(self.builder.select(step > first * 1e-6, step, first))
        track.equations.slope(track.time.get(), track.state, track.slope, track.known)
        if self.implicit:
            self.implicit.earlier.set(0.0)

    def advance(self, out: Rows) -> None:
        """Go on until a lane is ready, and give the state at the target for those that are."""
        track, builder = self.track, self.builder

        def is_waiting(is_stiff: bool) -> Value:
            return builder.any(self._due(is_stiff)) & ~builder.any(track.is_ready())

        with builder.repeat_while(lambda: ~builder.any(track.is_ready())):
            if self.explicit:
                with builder.repeat_while(lambda: is_waiting(False)):
                    self.explicit.attempt(self._due(False), self._stays if self.implicit else None)
            if self.implicit:
                with builder.when(is_waiting(True), rare=bool(self.explicit)):
                    self.implicit.enter()
                    with builder.repeat_while(lambda: is_waiting(True)):
                        step = self.implicit.attempt(active := self._due(True))
                        if self.explicit:
                            self._review(active, step)
                    self.implicit.leave()
        if self.explicit:
            self.explicit.interpolate(out)
        else:
            track.copy(track.state, out)

    def _due(self, is_stiff: bool) -> Value:
        return self.track.is_due() & (self.is_stiff.get() if is_stiff else ~self.is_stiff.get())

    def _stays(self, finished: Value) -> Value:
        assert self.explicit and self.implicit
        track, builder = self.track, self.builder
        track.update(self.attempts, finished, self.attempts.get() + 1.0)
        looking = finished & (self.attempts.get() >= self.patience.get())
        with builder.when(builder.any(looking), rare=True):
            step, looks = track.step.get(), self.looks.get() + 1.0
            is_far = track.end.get() - track.reached.get() > step * _FEW_STEPS
            leaving = looking & is_far & ((self.explicit.stiffness() > _STIFF) | (looks >= _LOOKS))
            track.update(self.attempts, looking, 0.0)
            track.update(self.looks, looking, builder.select(leaving, 0.0, looks))
            track.update(self.patience, leaving, self.patience.get() * 2.0)
            track.update(self.explicit_step, leaving, step)
            track.update(self.implicit.earlier, leaving, 0.0)
            self.is_stiff.set(self.is_stiff.get() | leaving)
        return ~self.is_stiff.get()

    def _review(self, active: Value, step: Value) -> None:
        track = self.track
        # After a step that failed, the next one is shorter.
        repays = active & (step > self.explicit_step.get() * _GAIN) & (track.step.get() > step * 0.7)
        track.update(self.attempts, active, self.builder.select(repays, 0.0, self.attempts.get() + 1.0))
        track.update(self.patience, repays, _PATIENCE)
        leaving = active & (self.attempts.get() >= _TRIAL)
        track.update(self.attempts, leaving, 0.0)
        self.is_stiff.set(self.is_stiff.get() & ~leaving)
