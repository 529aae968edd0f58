"""Warps for variables that are gamma, beta or Dirichlet given all the others, or nearly so.

Such a hierarchy is a funnel, and a skewed one. The shapes and rates, the data's share included, are read
from the density's slope at two points: fixed ones if the family is the true one, and else two that warm-up
learns. They only shape the warp, which is exact whatever they are.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np
from scipy.special import expit, softmax

from ppl_logp.compiler.tensor.elementwise import f, select
from ppl_logp.compiler.tensor.gradient import directional_gradient
from ppl_logp.compiler.tensor.interpret import interpret
from ppl_logp.compiler.tensor.node import Node, NoDerivativeError, placeholder, postorder, rebuild
from ppl_logp.compiler.tensor.reductions import logsumexp, sum_of
from ppl_logp.compiler.tensor.routine import Routine
from ppl_logp.compiler.tensor.shaping import concatenate, flattened, reshape, stack
from ppl_logp.compiler.tensor.views import constant, full, subscript, transpose

# So far out in logs, only one term of a slope is left.
_FAR = 20.0
# Below this, x and log(1 + x) are the same number.
_LOG_TINY = -40.0
# Past this normal the map goes on as a line, or else a start far above the mass would have no position.
_STRAIGHT = 6.0
_TOLERANCE = 1e-3

#: Variables, each with what stands for a low and a high typical value of its elements.
Chords: TypeAlias = tuple[tuple[Node, Node], ...]


def _usable(x: Node) -> Node:
    """A formula may fail so far out, and the warp must not reject a point that the density takes."""
    return select((abs(x) > 1e-100) & (abs(x) < 1e100), abs(x), 1.0)


class _LogGamma:
    """A map from standard normals to nearly the logs of gammas, which has an inverse in closed form.

    The law with the CDF (1 - exp(-x))^k has both tails of a gamma of shape k. Its log is stretched to the
    gamma's mean and spread, and k stops near 20, where it is about as symmetric as a large shape needs.
    """

    def __init__(self, shape: Node) -> None:
        shape = _usable(shape)
        self._power = power = shape / (1 + shape / 20)
        mean = f.log1p(1.7 * power)
        self._stretch = mean * f.sqrt((power + 0.6) / (1.64 * power * shape))
        self._shift = f.log(shape) - self._stretch * f.log(mean)

    def _quantile(self, normal: Node) -> tuple[Node, Node, Node]:
        """The log of 1 - exp(-x), x itself, and its log."""
        log_base = f.log_ndtr(normal) / self._power
        x = -f.log1mexp(f.max(log_base, _LOG_TINY))
        return log_base, x, select(log_base > _LOG_TINY, f.log(x), log_base)

    def _log_slope(self, normal: Node, log_base: Node, x: Node, log_x: Node) -> Node:
        tails = (log_base - log_x) + x - self._power * log_base - 0.5 * f.square(normal)
        return f.log(self._stretch / (self._power * np.sqrt(2 * np.pi))) + tails

    def forward(self, normal: Node) -> tuple[Node, Node]:
        """The logs, and the log Jacobian."""
        near = f.min(normal, _STRAIGHT)
        log_base, x, log_x = self._quantile(near)
        log_slope = self._log_slope(near, log_base, x, log_x)
        return self._shift + self._stretch * log_x + f.exp(log_slope) * (normal - near), sum_of(log_slope)

    def inverse(self, logs: Node) -> tuple[Node, Node]:
        """The normals, and the log Jacobian of `forward` there."""
        near = f.min(logs, self._shift + self._stretch * self._quantile(constant(_STRAIGHT))[2])
        log_x = (near - self._shift) / self._stretch
        x = f.exp(f.max(log_x, _LOG_TINY))
        log_base = select(log_x > _LOG_TINY, f.log1mexp(-x), log_x)
        normal = f.ndtri_exp(self._power * log_base)
        log_slope = self._log_slope(normal, log_base, x, log_x)
        return normal + (logs - near) * f.exp(-log_slope), sum_of(log_slope)


@dataclass(frozen=True, eq=False)
class Gammas:
    """The logs of gammas, or with a `sign` of -1 those of inverse gammas."""

    shapes: Node
    rates: Node
    sign: float = 1.0
    chords: Chords = ()
    description = "by the quantiles of its conditional gamma"

    @property
    def numbers(self) -> list[Node]:
        return [self.shapes, self.rates]

    def slope(self, at: np.ndarray, shapes: np.ndarray, rates: np.ndarray) -> np.ndarray:
        return self.sign * (shapes - rates * np.exp(self.sign * at))

    def extra(self, size: int) -> int:
        return 0

    def forward(self, position: Node) -> tuple[Node, Node]:
        logs, log_jacobian = _LogGamma(self.shapes).forward(position)
        return self.sign * (logs - f.log(_usable(self.rates))), log_jacobian

    def inverse(self, variable: Node, noise: Node) -> Node:
        return _LogGamma(self.shapes).inverse(self.sign * variable + f.log(_usable(self.rates)))[0]


@dataclass(frozen=True, eq=False)
class Shares:
    """Probabilities as gammas over their sum, which is an extra element. Each column of `shapes` is a set.

    They are held as their centred logs less the last, or a pair as its log odds.
    """

    shapes: Node
    are_odds: bool
    chords: Chords = ()
    description = "by the quantiles of conditional gammas, over their sum"

    @property
    def numbers(self) -> list[Node]:
        return [self.shapes]

    def slope(self, at: np.ndarray, shapes: np.ndarray) -> np.ndarray:
        if self.are_odds:
            return shapes[0] - shapes.sum(axis=0) * expit(at)
        logs = at.reshape(shapes.shape[1], -1).T
        pulls = shapes - shapes.sum(axis=0) * softmax(np.vstack([logs, -logs.sum(axis=0)]), axis=0)
        return (pulls[:-1] - pulls[-1]).T.ravel()

    def extra(self, size: int) -> int:
        return self.shapes.shape[1]

    def forward(self, position: Node) -> tuple[Node, Node]:
        count, sets = self.shapes.shape
        logs, log_jacobian = _LogGamma(self.shapes).forward(reshape(position, (count, sets)))
        # The sum gets the law that `inverse` draws it from.
        noise, log_slope = _LogGamma(sum_of(self.shapes, [0])).inverse(logsumexp(logs, [0]))
        log_jacobian -= log_slope + 0.5 * sum_of(f.square(noise))
        if self.are_odds:
            return subscript(logs, 0) - subscript(logs, 1), log_jacobian
        centred = subscript(logs, slice(-1)) - sum_of(logs, [0]) / float(count)
        return flattened([transpose(centred)]), log_jacobian - sets * np.log(count)

    def inverse(self, variable: Node, noise: Node) -> Node:
        logs = _columns(variable / 2.0 if self.are_odds else variable, self.shapes.shape[1])
        logs = concatenate([logs, -sum_of(logs, [0], keepdims=True)])
        logs += _LogGamma(sum_of(self.shapes, [0])).forward(noise)[0] - logsumexp(logs, [0])
        return flattened([_LogGamma(self.shapes).inverse(logs)[0]])


Conjugate: TypeAlias = Gammas | Shares
Family: TypeAlias = Literal["gamma", "beta", "simplex"]
Point: TypeAlias = Mapping[Node, np.ndarray]


def _columns(flat: Node, sets: int) -> Node:
    return transpose(reshape(flat, (sets, flat.size // sets)))


def find_conjugate(density: Node, parts: Sequence[Node], part: Node, family: Family) -> Conjugate | None:
    """What the slope at a few random points shows. A true family with fixed shapes makes no funnel."""
    rng = np.random.default_rng(0)
    points = [{x: rng.uniform(-2, 2, x.shape) for x in parts} for _ in range(2)]
    with suppress(NoDerivativeError), np.errstate(all="ignore"):
        slope = flattened(directional_gradient(density, [part]))
        if any(isinstance(x.op, Routine) for x in postorder([slope])):  # One is too dear to run again.
            return None
        for warp in _true_families(slope, part, family):
            first, second = (_shapes_if_true(warp, slope, part, point) for point in points)
            if first is not None and second is not None:
                return warp if abs(first - second).max() > _TOLERANCE else None
        width = part.shape[-1] if family == "simplex" else 1
        if part.size > width and _are_independent(slope, part, points[0], rng, width):
            ends = placeholder((2, part.size))
            warp = _through(slope, part, subscript(ends, 0), subscript(ends, 1), family)
            if family == "gamma":  # In the neck of a funnel the elements are far from typical, so aim again.
                shapes, rates = map(_usable, warp.numbers)
                centre, reach = f.log(shapes / rates), 0.7 / f.sqrt(shapes + 1)
                warp = _through(slope, part, centre - reach, centre + reach, family)
            return replace(warp, chords=((part, ends),))
    return None


def given_typical(warp: Conjugate, others: Sequence[Node]) -> Conjugate:
    """The same with learned values in place of variables that it may not read."""
    read = set(postorder(warp.numbers))
    chords = tuple((x, placeholder((2, x.size))) for x in others if x in read)
    typical = {x: reshape(sum_of(ends, [0]) / 2.0, x.shape) for x, ends in chords}
    shapes, *rates = rebuild(warp.numbers, typical)
    warp = replace(warp, shapes=shapes, chords=warp.chords + chords)
    return replace(warp, rates=rates[0]) if isinstance(warp, Gammas) else warp


def _at(slope: Node, part: Node, values: Node) -> Node:
    return rebuild([slope], {part: reshape(values, part.shape)})[0]


def _through(slope: Node, part: Node, low: Node, high: Node, family: Family) -> Conjugate:
    """The family's member that has the density's slope at both ends."""
    first, second = (_at(slope, part, x) for x in (low, high))
    if family == "simplex":
        sets = part.size // part.shape[-1]
        return _dirichlet_through(*(_columns(x, sets) for x in (low, high, first, second)))
    if family == "beta":
        total = (first - second) / (f.sigmoid(high) - f.sigmoid(low))
        return Shares(stack([first + total * f.sigmoid(low), total * f.sigmoid(-high) - second]), True)
    rates = (first - second) / (f.exp(high) - f.exp(low))
    return Gammas(first + rates * f.exp(low), rates)


def _dirichlet_through(low: Node, high: Node, first: Node, second: Node) -> Shares:
    """The one with the same mean slope at the two ends, and the same fall in it along the chord."""

    def shares(centred: Node) -> Node:
        logs = concatenate([centred, -sum_of(centred, [0], keepdims=True)])
        return f.exp(logs - logsumexp(logs, [0]))

    before, after, gaps = shares(low), shares(high), (first + second) / 2.0
    rise = subscript(after - before, slice(-1)) - subscript(after - before, -1)
    total = sum_of((first - second) * (high - low), [0]) / sum_of(rise * (high - low), [0])
    last = -sum_of(gaps, [0], keepdims=True) / float(before.shape[0])
    return Shares(concatenate([gaps + last, last]) + total * (before + after) / 2.0, are_odds=False)


def _true_families(slope: Node, part: Node, family: Family) -> Iterator[Conjugate]:
    far = full((part.size,), _FAR)
    if family == "simplex":
        count, sets = part.shape[-1] + 1, part.size // part.shape[-1]
        # At equal shares the slope is each shape less the last. Where the last has all, it gains their sum.
        gaps, cornered = (_columns(_at(slope, part, far * x), sets) for x in (0.0, -1 / count))
        lead = np.expm1(_FAR) / (np.exp(_FAR) + count - 1)
        last = (subscript(cornered - gaps, slice(1)) / lead - sum_of(gaps, [0])) / float(count)
        yield Shares(concatenate([gaps + last, last]), are_odds=False)
        return
    yield _through(slope, part, -far, far, family)
    if family == "gamma":
        mirrored = -rebuild([slope], {part: -part})[0]
        shapes, rates = _through(mirrored, part, -far, far, family).numbers
        yield Gammas(shapes, rates, sign=-1.0)


def _shapes_if_true(warp: Conjugate, slope: Node, part: Node, point: Point) -> np.ndarray | None:
    true, *numbers = interpret([slope, *warp.numbers], point)
    error = abs(true - warp.slope(point[part].ravel(), *numbers))
    is_true = all((x > 0).all() for x in numbers) and (error < _TOLERANCE * (1 + abs(true))).all()
    return numbers[0] if is_true else None


def _are_independent(slope: Node, part: Node, point: Point, rng: np.random.Generator, width: int) -> bool:
    """Whether moving half of the rows, of `width` elements, leaves the others' slopes as they are."""
    moves = np.repeat(rng.permutation(part.size // width) % 2, width)
    [before], [after] = (
        interpret([slope], {**point, part: point[part] + x * moves.reshape(part.shape)}) for x in (0.0, 0.5)
    )
    return bool(np.allclose(before[moves == 0], after[moves == 0]))
