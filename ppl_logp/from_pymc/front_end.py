"""From a `pymc.Model` to a Problem whose results have PyMC's names, dims, coords and groups of data."""

from __future__ import annotations

import pickle
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy as shallow_copy
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import cloudpickle
import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from ppl_logp.from_pymc.translation import Translation
from ppl_logp.graph.dtypes import require_float64
from ppl_logp.graph.walk import data_of
from ppl_logp.messages import suggest
from ppl_logp.model.dimensions import read_labels
from ppl_logp.model.front_end import ModelFrontEnd
from ppl_logp.model.registry import Registry
from ppl_logp.problem import Axis, DataValues, Output, Problem
from ppl_logp.problem.parts import PriorFacts
from ppl_logp.problem.snapshot import read_only


def _parts(model: Any) -> list[Any]:
    """Every object that a change to the model replaces, adds or removes, except for the arrays in graphs."""
    lists = (model.free_RVs, model.observed_RVs, model.potentials, model.deterministics, model.data_vars)
    tables = [model.rvs_to_values, model.rvs_to_transforms, model.rvs_to_initial_values]
    tables += [model.named_vars_to_dims, model.coords]
    return [x for group in (*lists, *(table.values() for table in tables)) for x in (*group, None)]


class _Reading:
    """What is kept of a model from one fit to the next. It holds no reference to the model itself."""

    def __init__(self, model: Any) -> None:
        require_float64()
        self._parts, self.translation = _parts(model), Translation(model)
        self.front_end = ModelFrontEnd(self.translation.model.registry.for_inference(), "", "stable")
        labels = {name: read_labels(name, x) for name, x in model.coords.items() if x is not None}
        self.axes = tuple((name, Axis(len(x), x)) for name, x in labels.items())

        responses = set(ancestors([model.rvs_to_values[rv] for rv in model.observed_RVs]))
        copies = dict(zip(model.data_vars, self.translation.graphs.cut(model.data_vars), strict=True))
        arrays: list[Any] = [(name, x, "observed_data") for name, x in self.translation.observations.items()]
        for x, copy in copies.items():
            if isinstance(values := data_of(copy), np.ndarray):
                arrays.append((x.name, values, None if x in responses else "constant_data"))
        dims = model.named_vars_to_dims
        self.data = tuple(
            DataValues(k, read_only(x), group, tuple(dims.get(k, ()))) for k, x, group in arrays
        )

    def is_of(self, model: Any) -> bool:
        return (
            list(map(id, _parts(model))) == list(map(id, self._parts))
            and self.translation.graphs.is_current()
        )


_READINGS: WeakKeyDictionary[Any, _Reading] = WeakKeyDictionary()


class PyMCFrontEnd:
    """A `FrontEnd`. It only reads the model. New data is translated again, and reuses the machine code."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self._kept: _Reading | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (cloudpickle.dumps(self.model),)

    @property
    def _reading(self) -> _Reading:
        if self._kept is None:
            if self.model not in _READINGS or not _READINGS[self.model].is_of(self.model):
                _READINGS[self.model] = _Reading(self.model)
            self._kept = _READINGS[self.model]
        return self._kept

    @property
    def registry(self) -> Registry:
        """That of the model of ours that has the same density."""
        return self._reading.front_end.registry

    @property
    def routes(self) -> Mapping[str, str]:
        """How each factor is computed, by its label."""
        return self._reading.translation.routes

    @property
    def data_names(self) -> list[str]:
        return [x.name for x in self.model.data_vars]

    def _name(self, key: Any) -> Any:
        """A nested model takes its variables' names without its prefix too."""
        name = key.name if isinstance(key, Variable) else key
        return self.model[name].name if isinstance(name, str) and name in self.model else name

    def _names(self, var_names: Any) -> list[Any] | None:
        unrecordable, names = self._reading.translation.unrecordable, None
        if var_names is not None:
            names = list(map(self._name, [var_names] if isinstance(var_names, str | Variable) else var_names))
        for name, error in unrecordable.items():
            if names is None or name in names:
                raise type(error)(f"{error}; var_names= can leave it out")
        return names

    def outputs(self, var_names: Any = None) -> tuple[Output, ...]:
        return self._reading.front_end.outputs(self._names(var_names))

    def problem(
        self,
        var_names: Any = None,
        initvals: Sequence[Any] = (None,),
        seeds: Any = (0,),
        jacobian: bool = True,
    ) -> Problem:
        reading = self._reading
        starts = [{self._name(k): v for k, v in x.items()} if isinstance(x, Mapping) else x for x in initvals]
        problem = reading.front_end.problem(self._names(var_names), starts, seeds, jacobian)
        return replace(problem, data=reading.data, axes=reading.axes)

    def points(self, draws: Mapping[str, np.ndarray]) -> np.ndarray:
        return self._reading.front_end.points(draws)

    def guesses(self) -> np.ndarray:
        return self._reading.front_end.guesses()

    def prior_facts(self) -> PriorFacts:
        return self._reading.front_end.prior_facts()

    def faults(self, q: np.ndarray) -> list[str]:
        return [*self._reading.translation.complaints.values(), *self._reading.front_end.faults(q)]

    def with_all_rows(self) -> PyMCFrontEnd:
        reading = shallow_copy(self._reading)
        reading.front_end = reading.front_end.with_all_rows()
        if reading.front_end is self._reading.front_end:
            return self
        whole = PyMCFrontEnd(self.model)
        whole._kept = reading
        return whole

    @contextmanager
    def with_data(self, dataset: Mapping[str, Any]) -> Iterator[PyMCFrontEnd]:
        copy = _unpickle(cloudpickle.dumps(self.model))
        coords = {name: x for name, x in dataset.items() if name in copy.model.coords}
        for name, labels in coords.items():
            copy.model.set_dim(name, len(labels), labels)
        for name in dataset:
            if name not in coords and self._name(name) not in (known := self.data_names):
                raise ValueError(f"A data set names {name!r}, which is not a Data{suggest(name, known)}")
            if name not in coords:
                copy.model.set_data(name, dataset[name], coords)
        yield copy


def _unpickle(model: bytes) -> PyMCFrontEnd:
    return PyMCFrontEnd(pickle.loads(model))
