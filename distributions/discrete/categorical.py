"""The categorical distribution, and what it shares with the ordinal ones."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Discrete, Parameter, Tails
from ppl_logp.distributions.constants import constant_value, softmax_behind
from ppl_logp.distributions.constraints import Condition, Constraint, Range, integers, probabilities
from ppl_logp.distributions.shapes import shape_of
from ppl_logp.distributions.tails import ByTails, log_sum

LOG_WEIGHTS = Range("finite or -inf", upper=np.inf, open_upper=True, infinite_ok=True)
_MAX_COMPARED = 32
"""Among so few labels, comparing a value with each is quicker than a gather."""


class Categories(Discrete):
    """A family on the labels 0, 1, ..., count - 1."""

    def _count(self) -> Any:
        """The number of labels: an integer, or a scalar tensor."""
        raise NotImplementedError

    @property
    def support(self) -> Constraint:
        count = self._count()
        last = count - 1 if isinstance(count, int) else "the number of categories less one"
        return integers(0.0, count - 1.0, f"a whole number from 0 to {last}")

    def _labels(self) -> TensorVariable:
        count = self._count()
        return pt.constant(np.arange(count)) if isinstance(count, int) else pt.arange(count)

    def _pick(self, table: TensorVariable, value: TensorVariable) -> TensorVariable:
        """The entry for each value, from a table with one for each label along its last axis."""
        count = self._count()
        if table.ndim == value.ndim + 1 > 1 and isinstance(count, int) and count > _MAX_COMPARED:
            return pt.take_along_axis(table, self._as_index(value)[..., None], axis=-1)[..., 0]
        if table.ndim > 1:
            return pt.switch(pt.eq(value[..., None], self._labels()), table, 0.0).sum(axis=-1)
        return table[self._as_index(value)]

    def _as_index(self, value: TensorVariable) -> TensorVariable:
        """The value as an integer that is in bounds, even where it is no label."""
        return pt.switch((value >= 0) & (value < self._count()), value, 0.0).astype("int64")


class Categorical(ByTails, Categories):
    """Label i has probability p[..., i], or softmax(logit_p)[..., i]."""

    p = Parameter(probabilities)
    logit_p = Parameter(LOG_WEIGHTS, ndim=1)

    def __init__(self, p: Any = None, logit_p: Any = None) -> None:
        chosen = self._choose("p", "logit_p", p=p, logit_p=logit_p)
        if self._count() == 0:
            raise ValueError(f"{self.label}: {chosen} needs at least one category")

    def _relations(self) -> dict[str, Condition]:
        known = self.logit_p
        if known is None or not isinstance(known, np.ndarray) and constant_value(known) is None:
            return {}
        return {"max(logit_p) > -inf": (known > -np.inf).any(axis=-1)}

    def _count(self) -> Any:
        return shape_of(self.logit_p if self.p is None else self.p)[-1]

    def _logits(self) -> TensorVariable | None:
        return self.logit_p if self.p is None else softmax_behind(self.p)

    def _logp(self, value: TensorVariable) -> TensorVariable:
        if (logits := self._logits()) is not None:
            return self._pick(pt.special.log_softmax(logits, axis=-1), value)
        return self._pick(pt.log(self.p), value) if self.p.ndim == 1 else pt.log(self._pick(self.p, value))

    def _log_tails(self, value: TensorVariable) -> Tails:
        logits, is_below = self._logits(), self._labels() <= value[..., None]

        def log_mass(side: TensorVariable) -> TensorVariable:
            if logits is None:
                return pt.log(pt.switch(side, self.p, 0.0).sum(axis=-1))
            return log_sum(pt.switch(side, logits, -np.inf), axis=-1)

        return log_mass(is_below), log_mass(~is_below)

    def _support_point(self) -> Any:
        return pt.argmax(self.logit_p if self.p is None else self.p, axis=-1)

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return draw_labels(rng, shape, self.logit_p if self.p is None else self.p, is_log=self.p is None)


def draw_labels(
    rng: np.random.Generator, shape: tuple[int, ...], weights: np.ndarray, is_log: bool
) -> np.ndarray:
    """Places along the last axis of `weights`, in proportion to them or to their exponentials."""
    edges = np.cumsum(np.exp(weights - weights.max(-1, keepdims=True)) if is_log else weights, -1)
    return count_passed(rng.random(shape) * edges[..., -1], edges[..., :-1])


def count_passed(x: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """How many of the edges along the last axis each x has reached, in memory no larger than x."""
    passed = np.zeros(x.shape, np.int64)
    for edge in np.moveaxis(edges, -1, 0):
        passed += x >= edge
    return passed
