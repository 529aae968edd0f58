"""Following a run draw by draw, warm-up included, for a callback."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl_logp.inference.generated import unflattened
from ppl_logp.problem import JointDensity
from ppl_logp.results.multitrace import MultiTrace
from ppl_logp.samplers import Progress


class Draw(NamedTuple):
    """`draw_idx` counts warm-up too. `stats` holds one dict, and `point` the unconstrained values."""

    chain: int
    is_last: bool
    draw_idx: int
    tuning: bool
    stats: list[dict[str, Any]]
    point: dict[str, np.ndarray]


class _History:
    """One chain's draws in this call, of which the callback has seen the first `told`."""

    def __init__(self, progress: Progress) -> None:
        self.first, self.kept = progress.warmup_draws + progress.draws, progress.draws
        self.count = self.told = 0
        self.variables: dict[str, np.ndarray] = {}
        self.stats: dict[str, np.ndarray] = {}
        self.flat: dict[str, np.ndarray] = {}

    def extend(self, table: dict[str, np.ndarray], rows: Mapping[str, np.ndarray]) -> None:
        """The room doubles, so a draw is copied twice on average."""
        for name, new in rows.items():
            old, end = table.get(name, new[:0]), self.count + len(new)
            if len(old) < end:
                table[name] = np.empty((2 * end, *new.shape[1:]), new.dtype)
                table[name][: self.count] = old[: self.count]
            table[name][self.count : end] = new


class Watch:
    """Calls `callback(trace=, draw=)`: for every chain's warm-up, then for draw 0 of each, draw 1 of each...

    So what it has seen at a kept draw does not depend on the cores or on their speed.
    """

    def __init__(
        self, callback: Callable[..., Any], density: JointDensity, chains: Sequence[Progress], draws: int
    ) -> None:
        self._callback, self._density, self._draws = callback, density, draws
        self._histories = list(map(_History, chains))
        #: Of each chain's kept draws, how many the callback has reached.
        self.reached = min(history.kept for history in self._histories)

    def add(
        self,
        chain: int,
        variables: Mapping[str, np.ndarray],
        stats: np.ndarray,
        positions: np.ndarray,
        tuning: bool,
    ) -> None:
        if len(stats):
            history = self._histories[chain]
            history.extend(history.variables, variables)
            history.extend(history.stats, {name: stats[name] for name in stats.dtype.names or ()})
            history.extend(history.stats, {"tune": np.full(len(stats), tuning)})
            history.extend(history.flat, {"position": positions})
            history.count += len(stats)

    def report(self) -> None:
        for chain, history in enumerate(self._histories):
            while history.told < history.count and history.stats["tune"][history.told]:
                self._tell(chain, history)
        while self.reached < self._draws:
            due = {chain: x for chain, x in enumerate(self._histories) if x.kept == self.reached}
            if any(history.told == history.count for history in due.values()):
                return
            self.reached += 1
            for chain, history in due.items():
                history.kept += 1
                self._tell(chain, history)

    def _tell(self, chain: int, history: _History) -> None:
        row, history.told = history.told, history.told + 1
        stats = {name: x[row].item() for name, x in history.stats.items()}
        values = unflattened(self._density, history.flat["position"][[row]])
        point = {x.name: value[0, ...] for x, value in values.items()}
        so_far = (
            {k: x[None, : row + 1] for k, x in part.items()} for part in (history.variables, history.stats)
        )
        variables, all_stats = so_far
        draw = Draw(chain, history.kept == self._draws, history.first + row, stats["tune"], [stats], point)
        self._callback(trace=MultiTrace(variables, all_stats, [chain], {}), draw=draw)
