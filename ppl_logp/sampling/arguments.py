"""From the user's model and arguments, through its front end, to what inference takes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ppl_logp.inference.mcmc.job import Job, Options, default_cores
from ppl_logp.inference.starts import StartError, find_starts
from ppl_logp.model import modelcontext
from ppl_logp.model.front_end import ModelFrontEnd
from ppl_logp.problem import Problem
from ppl_logp.problem.front_end import FrontEnd, ProblemFrontEnd
from ppl_logp.remote import check_executor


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


def cores_for(executor: Any, cores: int | None) -> int:
    """By default all of this machine's, or one for each task of an executor."""
    if executor is not None:
        check_executor(executor)
    return cores if cores is not None else default_cores() if executor is None else 1


def initvals_by_chain(initvals: Any, chains: int) -> Sequence[Any]:
    if not isinstance(initvals, list | tuple):
        return [initvals] * chains
    if len(initvals) != chains:
        raise ValueError(f"initvals lists {len(initvals)} starts, but there are {chains} chains")
    return initvals


def job_for(
    front_end: FrontEnd, options: Options, var_names: Any, initvals: Sequence[Any], seeds: Any
) -> Job:
    """Take the Problem, compile it and find the starts."""
    problem = front_end.problem(var_names, initvals, seeds, jacobian=True)
    with explaining(front_end):
        return Job(problem, options, seeds, find_starts(problem, seeds))
