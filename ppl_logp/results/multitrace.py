"""Draws as plain arrays by name, in the manner of PyMC's `MultiTrace`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ppl_logp.messages import suggest
from ppl_logp.names import result_name

_Arrays = Mapping[str, np.ndarray]


class MultiTrace:
    """What `sample(return_inferencedata=False)` gives, and of one chain what a callback receives.

    `trace["mu"]` and `trace.mu` are a variable's draws, chain after chain. `trace[7]` is a point of the last
    chain, and `trace[100::5]` a trace of those draws of each. Every array given starts with (chain, draw).
    `variables` and `stats` have them by name, `chains` has the chains' numbers, and `groups` the same draws
    with their labels.
    """

    def __init__(self, variables: _Arrays, stats: _Arrays, chains: Sequence[int], groups: _Arrays) -> None:
        self._variables, self._stats, self.chains = variables, stats, list(chains)
        #: The same draws with their labels, and the data. A callback's trace has none.
        self.labelled: Mapping[str, Any] = groups

    @classmethod
    def of(cls, groups: Mapping[str, Any]) -> MultiTrace:
        """The trace of a result's `groups`."""
        variables, stats = (
            {k: x.values for k, x in groups.get(g, {}).items() if "draw" in x.dims}
            for g in ("posterior", "sample_stats")
        )
        return cls(variables, stats, groups["posterior"]["chain"].values.tolist(), groups)

    @property
    def varnames(self) -> list[str]:
        """The names of the stored variables."""
        return list(self._variables)

    @property
    def stat_names(self) -> set[str]:
        """The names of the sampler's statistics."""
        return set(self._stats)

    @property
    def nchains(self) -> int:
        """The number of chains."""
        return len(self.chains)

    @property
    def chain(self) -> int:
        """The last chain, which in a callback is the only one."""
        return self.chains[-1]

    def __len__(self) -> int:
        """The draws in each chain."""
        return next(iter((self._stats or self._variables).values())).shape[1]

    def __repr__(self) -> str:
        return f"<MultiTrace: {self.nchains} chains, {len(self)} draws, {len(self._variables)} variables>"

    def get_values(
        self,
        varname: Any,
        burn: int = 0,
        thin: int = 1,
        combine: bool = True,
        chains: Any = None,
        squeeze: bool = True,
    ) -> Any:
        """The draws of `varname`, without the first `burn` of each chain, and then one in `thin`.

        It is one array of all the `chains`, or with `combine=False` a list with one for each. With `squeeze`,
        a list of one array is that array.
        """
        return self._pick(self._variables, varname, slice(burn, None, thin), combine, chains, squeeze)

    def get_sampler_stats(
        self,
        stat_name: str,
        burn: int = 0,
        thin: int = 1,
        combine: bool = True,
        chains: Any = None,
        squeeze: bool = True,
    ) -> Any:
        """The values of the statistic `stat_name`. The other arguments are those of `get_values`."""
        return self._pick(self._stats, stat_name, slice(burn, None, thin), combine, chains, squeeze)

    def _pick(
        self, arrays: _Arrays, key: Any, draws: slice, combine: bool, chains: Any, squeeze: bool
    ) -> Any:
        if (name := result_name(str(getattr(key, "name", key)))) not in arrays:
            raise KeyError(f"the trace has no {name!r}{suggest(name, arrays)}")
        each = [arrays[name][row, draws] for row in self._rows(chains)]
        each = [np.concatenate(each)] if combine else each
        return each[0] if squeeze and len(each) == 1 else each

    def _rows(self, chains: Any) -> list[int]:
        wanted = self.chains if chains is None else np.ravel(chains).tolist()
        for chain in set(wanted).difference(self.chains):
            raise KeyError(f"the trace has no chain {chain!r}, only {self.chains}")
        return list(map(self.chains.index, wanted))

    def point(self, idx: int, chain: int | None = None) -> dict[str, np.ndarray]:
        """Draw number `idx` of `chain`, by default the last one, as a dict."""
        row = self._rows(chain)[-1]
        return {name: array[row, idx] for name, array in self._variables.items()}

    def points(self, chains: Any = None) -> Iterator[dict[str, np.ndarray]]:
        """Every draw of the `chains`, by default all, as one dict each."""
        return (self.point(idx, self.chains[row]) for row in self._rows(chains) for idx in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, int | np.integer):
            return self.point(int(key))
        if isinstance(key, slice):
            variables, stats = (
                {k: x[:, key] for k, x in part.items()} for part in (self._variables, self._stats)
            )
            groups = {k: x.isel(draw=key, missing_dims="ignore") for k, x in self.labelled.items()}
            return MultiTrace(variables, stats, self.chains, groups)
        name, draws = key if isinstance(key, tuple) else (key, slice(None))
        return self._pick({**self._stats, **self._variables}, name, draws, True, None, True)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in {*self._variables, *self._stats}:
            raise AttributeError(
                f"a MultiTrace has no {name!r}; to_inference_data(trace) gives ArviZ's groups"
            )
        return self[name]
