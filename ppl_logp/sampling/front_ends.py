"""Finding a model's front end, and having it explain a failed start."""

import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ppl_logp.distributions.context import open_models, open_pymc_model
from ppl_logp.gp.review import doubts_of_bases
from ppl_logp.inference.starts import StartError
from ppl_logp.messages import ConvergenceWarning, warn
from ppl_logp.model import modelcontext
from ppl_logp.model.front_end import ModelFrontEnd
from ppl_logp.problem import Problem
from ppl_logp.problem.front_end import FrontEnd, ProblemFrontEnd


def pymc_model(model: Any) -> Any:
    """`model` if it is PyMC's. For None, PyMC's open model, unless one of ours is open too."""
    if (core := sys.modules.get("pymc.model.core")) is None:
        return None
    if model is None and not open_models.get():
        return open_pymc_model()
    # Frozen models came after PyMC 6.0, with a class that they share with the others.
    return model if isinstance(model, getattr(core, "BaseModel", core.Model)) else None


def front_end_for(model: Any, needed_by: str, stored: Collection[str] = ()) -> FrontEnd:
    """That of `model`, or if that is None, of the open one. `stored` names the parts of a run to resume."""
    if isinstance(model, Problem):
        return ProblemFrontEnd(model)
    if (source := pymc_model(model)) is not None:
        from ppl_logp.from_pymc import PyMCFrontEnd

        return PyMCFrontEnd(source)
    model = modelcontext(model, needed_by)
    registry = model.registry.for_inference()
    if stored:
        registry = registry.with_gaps_left_out(lambda name: any(repr(name) in part for part in stored))
    return ModelFrontEnd(registry, model.name, model.summation)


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


def review(front_end: FrontEnd, fits: Mapping[str, Any]) -> None:
    """Warn of the first fit whose draws lie beyond the model's approximations. Its key is the caption."""
    if isinstance(front_end, ModelFrontEnd):
        for caption, fit in fits.items():
            for doubt in (doubts := doubts_of_bases(front_end.registry, fit)):
                warn(caption + doubt, ConvergenceWarning)
            if doubts:
                return
