"""Picks the route of each Cholesky factor."""

import contextlib
import functools
from collections.abc import Callable, Container, Sequence

import numpy as np

from ppl_logp.compiler.linalg.cholesky import Cholesky
from ppl_logp.compiler.lowering import Lowering
from ppl_logp.compiler.lowering.linalg import is_cholesky
from ppl_logp.compiler.tensor.broadcasts import is_unfolded_data
from ppl_logp.compiler.tensor.node import Node, postorder, rebuild
from ppl_logp.compiler.tensor.room import require_bytes
from ppl_logp.compiler.transformations.covariance.grids import as_grid
from ppl_logp.compiler.transformations.covariance.kernels import Covariance, read_covariance
from ppl_logp.compiler.transformations.covariance.pencils import Pencil, factor_out_scalars, is_matrix_work
from ppl_logp.compiler.transformations.covariance.polynomials import NoStructureError
from ppl_logp.compiler.transformations.covariance.series import as_series
from ppl_logp.compiler.transformations.covariance.triangles import as_triangle
from ppl_logp.compiler.transformations.covariance.uses import Replacer, Route, is_factor

_FINDERS: dict[str, Callable[[Covariance], Route]] = {"kalman_filter": as_series, "kronecker": as_grid}
PHASE, _FIXED, _PACKED = "covariance_routes", "fixed_matrices", "packed_kernel"
NAMES = frozenset([PHASE, *_FINDERS, _FIXED, _PACKED])
"""What `exclude` may hold."""

_MIN_ORDER = 16
"""A smaller factor takes about a microsecond."""


def factors_in(outputs: Sequence[Node]) -> list[Node]:
    return [node for node in postorder(outputs) if is_factor(node) and node.shape[0] >= _MIN_ORDER]


def fixed_factors_in(outputs: Sequence[Node]) -> list[Node]:
    """Those of large matrices of data alone."""
    return [factor for factor in factors_in(outputs) if is_unfolded_data(_matrix_of(factor))]


def require_room(outputs: Sequence[Node], lowering: Lowering, copies: int) -> None:
    """Refuse a dense factor if so many `copies` of it cannot fit in memory."""
    n = max((factor.shape[0] for factor in factors_in(outputs)), default=0)

    def subject() -> str:
        sources = (x for node, x in lowering.origins.items() if node.shape == (n, n) and x.owner)
        place = next((lowering.place(x) for x in sources if is_cholesky(x.owner)), "")
        return f"A dense Cholesky factor of order {n:,}{place}"

    require_bytes(8 * copies * n**2, subject)


def route_covariances(outputs: Sequence[Node], exclude: Container[str], notes: list[str]) -> list[Node]:
    """The same values, where the factored matrices are symmetric."""
    if PHASE in exclude or not any(map(is_matrix_work, postorder(outputs))):
        return list(outputs)
    router = _Router(exclude, notes)
    with np.errstate(all="ignore"):
        outputs = router.structured(outputs, lambda matrix: True) if factors_in(outputs) else outputs
        return rebuild(outputs if _FIXED in exclude else factor_out_scalars(outputs), visit=router.dense)


def route_fixed_covariances(outputs: Sequence[Node], exclude: Container[str], notes: list[str]) -> list[Node]:
    """Only for the large matrices of data alone, before they are tabulated."""
    if PHASE in exclude or not fixed_factors_in(outputs):
        return list(outputs)
    with np.errstate(all="ignore"):
        return _Router(exclude, notes).structured(outputs, is_unfolded_data)


def _matrix_of(factor: Node) -> Node:
    return factor.args[0].args[0]


class _Router:
    def __init__(self, exclude: Container[str], notes: list[str]):
        self._exclude, self._notes = exclude, notes
        self._read = functools.cache(read_covariance)
        self._unused: dict[int, Route] = {}
        """By order, the routes that could not serve every use of their factor."""

    def structured(self, outputs: Sequence[Node], is_wanted: Callable[[Node], bool]) -> list[Node]:
        """A factor that would be needed all the same serves all its uses."""
        routes: dict[Node, Route | None] = {}

        def route_for(factor: Node) -> Route | None:
            if factor not in routes:
                routes[factor] = self._find(matrix) if is_wanted(matrix := _matrix_of(factor)) else None
            return routes[factor]

        while True:
            replaced = Replacer(route_for).replaced(outputs)
            kept = {factor: route for factor in factors_in(replaced) if (route := routes.get(factor))}
            if not kept:
                break
            self._unused |= {factor.shape[0]: route for factor, route in kept.items()}
            routes |= dict.fromkeys(kept)
        for factor, route in routes.items():
            if route:
                self._note(factor.shape[0], route.describe())
        return replaced

    def _find(self, matrix: Node) -> Route | None:
        for name, find in _FINDERS.items():
            if name not in self._exclude and matrix.shape[0] >= _MIN_ORDER:
                with contextlib.suppress(NoStructureError):
                    return find(self._read(matrix))
        if _FIXED not in self._exclude:
            with contextlib.suppress(NoStructureError):
                return Pencil(matrix)
        return None

    def dense(self, old: Node, args: tuple[Node, ...]) -> Node:
        if not isinstance(op := old.op, Cholesky) or op.n < _MIN_ORDER:
            return old.with_args(args)
        text = "dense Cholesky factor"
        if _PACKED not in self._exclude:
            with contextlib.suppress(NoStructureError):
                args, text = (as_triangle(self._read(args[0])),), f"{text}, with the kernel on one triangle"
        if route := self._unused.get(op.n):
            text += f"; a {route.describe()} cannot serve all that is done with the factor"
        self._note(op.n, text)
        return old.with_args(args)

    def _note(self, order: int, text: str) -> None:
        self._notes.append(f"Covariance of order {order:,}: {text}")
