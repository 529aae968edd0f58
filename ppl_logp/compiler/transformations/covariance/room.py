"""Refuses a dense factor that cannot fit in memory, before any of it is allocated."""

from collections.abc import Sequence

from ppl_logp.compiler.errors import CompileError
from ppl_logp.compiler.lowering import Lowering
from ppl_logp.compiler.lowering.notices import innermost
from ppl_logp.compiler.tensor.node import Node
from ppl_logp.compiler.transformations.covariance.driver import factors_in
from ppl_logp.memory import ALWAYS_FITS, available_bytes, format_bytes

_ALTERNATIVES = (
    "A Gaussian process needs no such matrix with Matern kernels of one input (sorted, for a latent "
    "process), or with a product of kernels on a complete grid (gp.MarginalKron, gp.LatentKron). "
    "Otherwise approximate it, with gp.HSGP or gp.MarginalApprox."
)


class MatrixTooLargeError(MemoryError, CompileError):
    """A matrix that would not fit in memory."""


def require_room(outputs: Sequence[Node], lowering: Lowering, copies: int) -> None:
    """The work with each factor takes so many `copies` of it."""
    n = max((factor.shape[0] for factor in factors_in(outputs)), default=0)
    needed = 8 * copies * n**2
    if needed <= ALWAYS_FITS or needed <= (room := available_bytes()):
        return
    sources = [x for node, x in lowering.origins.items() if node.shape == (n, n) and x.owner]
    factor = next((x for x in sources if type(innermost(x.owner.op)).__name__ == "Cholesky"), None)
    place = "" if factor is None else lowering.place(factor)
    raise MatrixTooLargeError(
        f"A dense Cholesky factor of order {n:,}{place} would take {format_bytes(needed)} of memory, "
        f"and {format_bytes(room)} is free. {_ALTERNATIVES}"
    )
