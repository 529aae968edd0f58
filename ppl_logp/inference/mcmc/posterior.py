"""From a finished run to the ArviZ result."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl_logp import results
from ppl_logp.names import result_name
from ppl_logp.problem import Output, Problem
from ppl_logp.problem.fingerprint import data_digest
from ppl_logp.problem.parts import DataValues, Dims
from ppl_logp.results.groups import Labels

#: By group and by name, each array with its dims.
_Tables = dict[str, dict[str, tuple[Dims, np.ndarray]]]


class Draws(NamedTuple):
    """The kept variables and the sampler's statistics. Every array starts with the axes (chain, draw)."""

    variables: dict[Output, np.ndarray]
    stats: np.ndarray
    #: What to add to a warning, if these are only a part of the draws.
    caveat: str = ""


def note_run(
    groups: Mapping[str, Any],
    chains: Sequence[Any],
    sampler: str,
    target_accept: float | None,
    seconds: float,
) -> None:
    """Add attributes from each chain's `progress` and `adaptation`, in types that netCDF can hold."""
    progress, adaptations = [x.progress for x in chains], [x.adaptation for x in chains]
    metrics = [adaptation.metric for adaptation in adaptations]
    attrs = {
        "sampler": sampler,
        "sampling_time": seconds,
        "tuning_steps": max(chain.warmup_draws for chain in progress),
        "warmup_gradients": sum(chain.warmup_gradients for chain in progress),
        "target_accept": target_accept,
        "metric": metrics[0] if len(set(metrics)) == 1 else ", ".join(metrics),
    }
    if (repeats := max(adaptation.transitions_per_draw for adaptation in adaptations)) > 1:
        attrs["transitions_per_draw"] = repeats
    failures = {
        name: sum(getattr(x, name) for x in progress) for name in ("failed_solves", "warmup_failed_solves")
    }
    attrs |= failures if any(failures.values()) else {}
    if "low_rank" in metrics:
        attrs["metric_rank"] = max(adaptation.rank for adaptation in adaptations)
    for name in dict.fromkeys(name for adaptation in adaptations for name in adaptation.centring):
        learned = [np.ravel(x.centring[name]) for x in adaptations if name in x.centring]
        attrs[f"centring_{result_name(name)}"] = sum(learned) / len(learned)
    for name in dict.fromkeys(name for adaptation in adaptations for name in adaptation.tempering):
        attrs[name] = np.array([adaptation.tempering.get(name, np.nan) for adaptation in adaptations])
    groups["posterior"].attrs.update(sampling_time=seconds, tuning_steps=attrs["tuning_steps"])
    groups["sample_stats"].attrs.update(attrs)


def _tables(draws: Draws) -> _Tables:
    stats = draws.stats
    return {
        "posterior": {x.name: (x.dims, np.ascontiguousarray(array)) for x, array in draws.variables.items()},
        "sample_stats": {key: ((), np.ascontiguousarray(stats[key])) for key in stats.dtype.names or ()},
    }


def _notes_of_data(problem: Problem) -> dict[str, str]:
    """They stay with the draws when the other groups do not."""
    given = [x for x in problem.data if x.group != "observed_data"]
    digests = problem.cached("data digests", lambda: {x.name: data_digest(x.values) for x in given})
    return {"data_digests": json.dumps(digests)} if given else {}


def _labelled(problem: Problem, shape: tuple[int, ...], tables: _Tables) -> dict[str, Any]:
    leading = results.sample_coords(*shape)
    groups = {name: results.labelled(arrays, problem.labels, leading) for name, arrays in tables.items()}
    groups["posterior"].attrs.update(_notes_of_data(problem))
    return groups | problem.cached("data groups", lambda: results.data_groups(problem.data, problem.labels))


def draw_groups(problem: Problem, draws: Draws) -> dict[str, Any]:
    """The groups of a result, with no attributes of the run yet. Those of the data are shared."""
    return _labelled(problem, draws.stats.shape, _tables(draws))


def draw_result(problem: Problem, draws: Draws) -> Any:
    """The same in their container. Labelling takes as long as a small fit, so later fits fill a copy."""
    tables, shape = _tables(draws), draws.stats.shape

    def hollow() -> results.Mould:
        zeros = _hollow(tables)
        return results.Mould(results.container(_labelled(problem, shape, zeros)), _arrays_in(zeros))

    return problem.cached(("hollow result", shape), hollow).copy(_arrays_in(tables))


class PlainGroup(NamedTuple):
    """A group with no labels yet, which costs little to send."""

    arrays: dict[str, tuple[Dims, np.ndarray]]
    attrs: dict[str, Any]


def plain_groups(problem: Problem, draws: Draws) -> dict[str, PlainGroup]:
    attrs = {"posterior": _notes_of_data(problem)}
    return {name: PlainGroup(arrays, attrs.get(name, {})) for name, arrays in _tables(draws).items()}


class Labeller:
    """Makes the results of many Problems. While their draws keep one layout, they fill one mould."""

    def __init__(self) -> None:
        self._layout: object = None
        self._mould: results.Mould | None = None

    def __call__(self, groups: Mapping[str, PlainGroup], data: Sequence[DataValues], labels: Labels) -> Any:
        tables, of_data = {name: x.arrays for name, x in groups.items()}, results.data_groups(data, labels)
        shapes = [(key, dims, x.shape) for arrays in tables.values() for key, (dims, x) in arrays.items()]
        read = [_spelling(labels.get(dim)) for _, dims, _ in shapes for dim in dims if dim is not None]

        def whole(tables: _Tables) -> Any:
            leading = results.sample_coords(*shapes[-1][2][:2])
            return results.container(
                {k: results.labelled(x, labels, leading) for k, x in tables.items()} | of_data
            )

        if (layout := (shapes, read, list(of_data))) != self._layout:
            self._layout, self._mould, result = layout, None, whole(tables)
        else:
            self._mould = self._mould or results.Mould(whole(zeros := _hollow(tables)), _arrays_in(zeros))
            results.replace_groups(result := self._mould.copy(_arrays_in(tables)), of_data)
        for name, group in groups.items():
            result[name].attrs.update(group.attrs)
        return result


def _spelling(labels: Any) -> object:
    """Equal only for labels that are sure to be the same."""
    if type(labels) is not np.ndarray:
        return None if labels is None else object()
    return labels.dtype, [(type(x), x) for x in labels] if labels.dtype.hasobject else labels.tobytes()


def _hollow(tables: _Tables) -> _Tables:
    return {
        name: {key: (dims, np.broadcast_to(0.0, x.shape)) for key, (dims, x) in arrays.items()}
        for name, arrays in tables.items()
    }


def _arrays_in(tables: _Tables) -> list[np.ndarray]:
    return [array for arrays in tables.values() for _, array in arrays.values()]


def largest_table(counts: Sequence[int]) -> tuple[list[int], int]:
    """The chains, and the draws of each, that hold the most draws when chains have these `counts`."""
    length = max(counts, key=lambda n: (n * sum(other >= n for other in counts), -n))
    return [index for index, count in enumerate(counts) if count >= length], length
