"""The machine code of one routine."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

from ppl_logp.assembler.builder import Builder, Value
from ppl_logp.compiler.tensor.routine import Routine

_Routine = TypeVar("_Routine", bound=Routine)


@dataclass(frozen=True)
class Emitter(Generic[_Routine]):
    """Equal emitters share their code, so the routine's equality must cover all that `emit` reads."""

    op: _Routine
    is_monitored: ClassVar[bool] = False
    """Its function has one more argument, the last, for a `Monitor`."""

    @property
    def library(self) -> str | None:
        """The routine of BLAS or LAPACK that does the work, if any."""
        return None

    def scratch(self) -> int:
        """How many doubles of working memory `emit` needs."""
        return 0

    def emit(self, builder: Builder, args: Sequence[Value], results: Sequence[Value], scratch: Value) -> None:
        """Fill the results. All are pointers to row-major arrays; booleans take a byte each."""
        raise NotImplementedError

    def cost(self) -> float:
        return self.op.cost()

    def describe(self) -> str:
        return self.op.describe() + (f", by SciPy's {self.library}" if self.library else ", inline")
