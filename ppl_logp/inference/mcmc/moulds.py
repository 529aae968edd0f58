"""Results of repeated fits. Labelling takes as long as a small fit, so later fits fill a copy."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl_logp import results
from ppl_logp.inference.mcmc.posterior import Draws, Tables, labelled_groups, notes_of_data, tables_of
from ppl_logp.problem import Problem
from ppl_logp.problem.parts import DataValues, Dims
from ppl_logp.results.groups import Labels


def draw_result(problem: Problem, draws: Draws) -> Any:
    """The groups of `draw_groups`, in their container."""
    tables, shape = tables_of(draws), draws.stats.shape

    def whole(tables: Tables) -> Any:
        return results.container(labelled_groups(problem, shape, tables))

    return problem.cached(("hollow result", shape), lambda: _mould(whole, tables)).copy(_arrays_in(tables))


class PlainGroup(NamedTuple):
    """A group with no labels yet, which costs little to send."""

    arrays: dict[str, tuple[Dims, np.ndarray]]
    attrs: dict[str, Any]


def plain_groups(problem: Problem, draws: Draws) -> dict[str, PlainGroup]:
    attrs = {"posterior": notes_of_data(problem)}
    return {name: PlainGroup(arrays, attrs.get(name, {})) for name, arrays in tables_of(draws).items()}


class Labeller:
    """Makes the results of many Problems. While their draws keep one layout, they fill one mould."""

    def __init__(self) -> None:
        self._layout: object = None
        self._mould: results.Mould | None = None

    def __call__(self, groups: Mapping[str, PlainGroup], data: Sequence[DataValues], labels: Labels) -> Any:
        tables, of_data = {name: x.arrays for name, x in groups.items()}, results.data_groups(data, labels)
        shapes = [(key, dims, x.shape) for arrays in tables.values() for key, (dims, x) in arrays.items()]
        read = [_spelling(labels.get(dim)) for _, dims, _ in shapes for dim in dims if dim is not None]

        def whole(tables: Tables) -> Any:
            leading = results.sample_coords(*shapes[-1][2][:2])
            return results.container(
                {k: results.labelled(x, labels, leading) for k, x in tables.items()} | of_data
            )

        if (layout := (shapes, read, list(of_data))) != self._layout:
            self._layout, self._mould, result = layout, None, whole(tables)
        else:
            self._mould = self._mould or _mould(whole, tables)
            results.replace_groups(result := self._mould.copy(_arrays_in(tables)), of_data)
        for name, group in groups.items():
            result[name].attrs.update(group.attrs)
        return result


def _spelling(labels: Any) -> object:
    """Equal only for labels that are sure to be the same."""
    if type(labels) is not np.ndarray:
        return None if labels is None else object()
    return labels.dtype, [(type(x), x) for x in labels] if labels.dtype.hasobject else labels.tobytes()


def _mould(whole: Callable[[Tables], Any], tables: Tables) -> results.Mould:
    zeros = {
        name: {key: (dims, np.broadcast_to(0.0, x.shape)) for key, (dims, x) in arrays.items()}
        for name, arrays in tables.items()
    }
    return results.Mould(whole(zeros), _arrays_in(zeros))


def _arrays_in(tables: Tables) -> list[np.ndarray]:
    return [array for arrays in tables.values() for _, array in arrays.values()]
