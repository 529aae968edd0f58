"""Running tasks on a Dask cluster or any `concurrent.futures` executor. It knows nothing of models."""

from ppl_logp.remote.workers import Outcome, Workers, check_executor

__all__ = ["Outcome", "Workers", "check_executor"]
