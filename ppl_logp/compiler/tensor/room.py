"""Refuses a matrix that cannot fit in memory, before any of it is allocated."""

from collections.abc import Callable

from ppl_logp.compiler.errors import MatrixTooLargeError
from ppl_logp.memory import ALWAYS_FITS, available_bytes, format_bytes

_ALTERNATIVES = (
    "A Gaussian process needs no such matrix with Matern kernels of one input (sorted, for a latent "
    "process), or with a product of kernels on a complete grid (gp.MarginalKron, gp.LatentKron). "
    "Otherwise approximate it, with gp.HSGP or gp.MarginalApprox."
)


def require_bytes(needed: int, subject: Callable[[], str], is_square: bool = True) -> None:
    if needed > ALWAYS_FITS and needed > (room := available_bytes()):
        message = (
            f"{subject()} would take {format_bytes(needed)} of memory, and {format_bytes(room)} is free."
        )
        raise MatrixTooLargeError(f"{message} {_ALTERNATIVES}" if is_square else message)
