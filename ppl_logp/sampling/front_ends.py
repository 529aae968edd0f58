"""Finding a model's front end, and having it explain a failed start."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ppl_logp.inference.starts import StartError
from ppl_logp.model import modelcontext
from ppl_logp.model.front_end import ModelFrontEnd
from ppl_logp.problem import Problem
from ppl_logp.problem.front_end import FrontEnd, ProblemFrontEnd


def front_end_for(model: Any, needed_by: str) -> FrontEnd:
    """That of `model`, or if that is None, of the open one."""
    if isinstance(model, Problem):
        return ProblemFrontEnd(model)
    model = modelcontext(model, needed_by)
    return ModelFrontEnd(model.registry, model.name, model.summation)


@contextmanager
def explaining(front_end: FrontEnd) -> Iterator[None]:
    """Adds to a StartError what only the front end knows: the rows and the parameters at fault."""
    try:
        yield
    except StartError as error:
        faults = front_end.faults(error.point)
        more = f"\n... and {len(faults) - 3} more, which model.debug() lists" if len(faults) > 3 else ""
        report = "\n".join(faults[:3]) or "The factors are finite, but their sum or its gradient is not."
        advice = "Check the data and the parameters, or pass initvals."
        error.args = (f"{error}. At the initial point:\n{report}{more}\n{advice}",)
        raise
