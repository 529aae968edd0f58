"""Running tasks on a Dask cluster or any `concurrent.futures` executor. It knows nothing of models."""

from ppl_logp.remote.forks import Forks, can_fork
from ppl_logp.remote.workers import Outcome, Workers, check_executor

__all__ = ["Forks", "Outcome", "Workers", "can_fork", "check_executor"]
