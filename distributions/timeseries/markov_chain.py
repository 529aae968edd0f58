"""Markov chains on the states 0, 1, ..., k - 1."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ppl_logp.distributions.base import Component, Distribution, Parameter
from ppl_logp.distributions.constants import constant_value, softmax_behind
from ppl_logp.distributions.constraints import Condition, probabilities
from ppl_logp.distributions.derived.compound import Compound
from ppl_logp.distributions.discrete.categorical import LOG_WEIGHTS, Categorical, Categories, draw_labels
from ppl_logp.distributions.shapes import fits_into, format_shape, shape_of, static_shape
from ppl_logp.distributions.timeseries.base import TimeSeries


class DiscreteMarkovChain(TimeSeries, Compound, Categories):
    """State j follows state i with probability P[..., i, j], or softmax(logit_P)[..., i, j].

    Each further lag adds an axis of states, the oldest first. With `time_varying_P`, an axis of steps
    precedes the states' axes. The first `n_lags` states come from `init_dist`, and `steps` more follow.
    """

    P = Parameter(probabilities)
    logit_P = Parameter(LOG_WEIGHTS, ndim=1)
    init_dist = Component()

    def __init__(
        self,
        P: Any = None,
        logit_P: Any = None,
        steps: Any = None,
        init_dist: Any = None,
        n_lags: int = 1,
        time_varying_P: bool = False,
    ) -> None:
        self.initial = self._whole_number("n_lags", n_lags, least=1)
        self.varies = bool(time_varying_P)
        self._set_steps(steps)
        self._check_table(self._choose("P", "logit_P", P=P, logit_P=logit_P))
        if init_dist is None:
            self._warn_of_default_start("a uniform choice of states")
            init_dist = Categorical.dist(logit_p=pt.zeros((self._count(),), "float64"))
        self.init_dist = init_dist
        self._check_start()

    @property
    def _table(self) -> Any:
        return self.logit_P if self.P is None else self.P

    @property
    def _table_ndim(self) -> int:
        return self.varies + self.initial + 1

    def _check_table(self, name: str) -> None:
        shape = shape_of(self._table)
        counts = set(static_shape(shape[-self.initial - 1 :])) - {None}
        if len(shape) < self._table_ndim or len(counts) > 1 or 0 in counts:
            axes = ", ".join(["steps"] * self.varies + ["states"] * (self.initial + 1))
            raise ValueError(
                f"{name} of {self.label} must have a shape that ends in ({axes}), "
                f"but has shape {format_shape(shape)}"
            )
        self._add(name, Parameter(getattr(type(self), name).constraint, self._table_ndim), self._table)
        if self.varies:
            self._vary_over(shape[-self._table_ndim], name)

    def _check_start(self) -> None:
        start = self.init_dist
        if not isinstance(start, Distribution) or not start.is_discrete or start.event_ndim > 1:
            raise TypeError(f"init_dist of {self.label} must be one discrete distribution of states")
        #: Whether the last axis of init_dist runs over the first states. With one lag it may count series.
        self._start_has_lags = self.initial > 1 or start.event_ndim or static_shape(start.shape[-1:]) == (1,)
        if self._start_has_lags and not fits_into(start.shape[-1:], (self.initial,)):
            raise ValueError(
                f"init_dist of {self.label} has shape {format_shape(start.shape)}, "
                f"but must give one or {self.initial} first states along its last axis"
            )
        own, first = static_shape((self._count(), start._count() if isinstance(start, Categories) else 1))
        if own and first and first > own:
            raise ValueError(f"{self.label} has {self._count()} states, but its init_dist has more")

    def _relations(self) -> dict[str, Condition]:
        known = self.logit_P
        if known is None or not isinstance(known, np.ndarray) and constant_value(known) is None:
            return {}
        rows = tuple(range(1 - self._table_ndim, 0))
        return {"max(logit_P) > -inf in each row": (known > -np.inf).any(axis=-1).all(axis=rows)}

    def _spare_axes(self, part: Distribution) -> int:
        return 1 - part.event_ndim if self._start_has_lags else 0

    def _count(self) -> Any:
        return shape_of(self._table)[-1]

    def _logp(self, value: TensorVariable) -> TensorVariable:
        logits = self.logit_P if self.P is None else softmax_behind(self.P)
        table = pt.log(self.P) if logits is None else pt.special.log_softmax(logits, axis=-1)
        lags, states = self.initial, self._as_index(value)
        # The table's leading axes pair off with the last axes of the steps, which end in time.
        leading = shape_of(table)[: -lags - 1]
        last = len(leading) - self.varies
        places = [pt.arange(n, dtype="int64")[:, *[None] * (last - axis)] for axis, n in enumerate(leading)]
        windows = [states[..., lag : lag - lags or None] for lag in range(lags + 1)]
        first = self.init_dist.logp(value[..., :lags] if self._start_has_lags else value[..., 0])
        first = first.sum(axis=-1) if self._spare_axes(self.init_dist) else first
        return first + table[*places, *windows].sum(axis=-1)

    def _support_point(self) -> Any:
        first = self.init_dist.support_point()
        first = (first if self._start_has_lags else first[..., None]) * np.ones(self.initial, "int64")
        return first[..., pt.minimum(pt.arange(self.event_shape[0], dtype="int64"), self.initial - 1)]

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        lags, batch, table = self.initial, shape[:-1], self._table
        self._check_steps(table.shape[len(batch)], "its table of transitions", shape)
        series, first = np.empty(shape, np.int64), (*batch, lags) if self._start_has_lags else batch
        series[..., :lags] = self._first(shape, lambda: self.init_dist.draw(rng, first).reshape(*batch, lags))
        if not np.all((series[..., :lags] >= 0) & (series[..., :lags] < self._count())):
            raise ValueError(f"{self.label} has {self._count()} states, and its init_dist gives another")
        places = np.indices(table.shape[: len(batch)], sparse=True)
        for t in range(lags, shape[-1]):
            row = table[*places, *[t - lags] * self.varies, *np.moveaxis(series[..., t - lags : t], -1, 0)]
            series[..., t] = self._unless_known(t, draw_labels(rng, batch, row, is_log=self.P is None))
        return series
