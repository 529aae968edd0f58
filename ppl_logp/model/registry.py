"""A model's contents, and everything worked out from them that holds until they change."""

import pickle
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import fields, replace
from typing import Any, Self, TypeVar

import numpy as np
from pytensor.graph.basic import Variable

from ppl_logp.graph.evaluation import evaluate
from ppl_logp.graph.walk import among, ordered_nodes, roots_of, substitute
from ppl_logp.messages import suggest
from ppl_logp.model.analysis import StaticAnalysis
from ppl_logp.model.dimensions import SAMPLE_DIMS, Dimension
from ppl_logp.model.entries import DataEntry, Entry, Free, Imputed, Observed, Part, Random, Response

T = TypeVar("T")
E = TypeVar("E", bound=Entry)
_FORMAT = 1


class Registry:
    """The entries and dimensions of a model. A model nested in another shares its parent's."""

    def __init__(self) -> None:
        self.entries: dict[str, Entry] = {}
        self.dimensions: dict[str, Dimension] = {}
        self.by_variable: dict[Variable, Entry] = {}
        self.by_value_name: dict[str, Free] = {}
        #: Whether the declarations found the data fit for a likelihood, and those have not changed since.
        self.is_checked = True
        #: What outlasts new data, though not a new declaration.
        self.lasting: dict[Hashable, Any] = {}
        self._analysis = StaticAnalysis()
        self._cache: dict[Hashable, Any] = {}

    # ---- contents

    def of_kind(self, kind: type[E]) -> list[E]:
        return [entry for entry in self.entries.values() if isinstance(entry, kind)]

    def variables(self, *kinds: type[Entry]) -> list[Variable]:
        return [entry.variable for entry in self.entries.values() if isinstance(entry, kinds)]

    @property
    def labels(self) -> dict[str, np.ndarray | None]:
        return {name: dimension.labels for name, dimension in self.dimensions.items()}

    def named(self, name: str, scope: str = "") -> Entry | None:
        return self.entries.get(f"{scope}::{name}") or self.entries.get(name)

    def find(self, key: Any, argument: str, scope: str = "") -> Entry:
        """The entry for a name or a variable that the user gave in `argument`.

        `scope` is the name of the model that was asked: in "a", "x" means "a::x" if there is one.
        """
        if isinstance(key, Variable):
            if key not in self.by_variable:
                raise ValueError(f"{argument} holds {key}, which is not a variable of this model")
            return self.by_variable[key]
        if not isinstance(key, str) or (entry := self.named(key, scope)) is None:
            raise ValueError(
                f"{argument} names {key!r}, which is not in the model{suggest(key, self.entries)}"
            )
        return entry

    def select(self, keys: Any, argument: str, scope: str = "") -> list[Entry]:
        """The entries for one key or several, without repeats."""
        keys = keys if np.iterable(keys) and not isinstance(keys, str | Variable) else [keys]
        return list(dict.fromkeys(self.find(key, argument, scope) for key in keys))

    def parents(self, entry: Entry) -> list[Entry]:
        """The entries that `entry` reads directly."""
        return [self.by_variable[x] for x in among(entry.inputs, self.by_variable)]

    def check_new_names(self, names: Iterable[str], dimensions: Iterable[str] = ()) -> None:
        dimensions = set(dimensions)
        for name in names:
            if name in self.entries or name in self.by_value_name:
                raise ValueError(f"the model already has a variable named {name!r}")
            if name in self.dimensions or name in dimensions or name in SAMPLE_DIMS:
                raise ValueError(f"{name!r} names a dimension, so it cannot name a variable as well")
        for name in dimensions & self.entries.keys():
            raise ValueError(f"{name!r} names a variable, so it cannot name a dimension as well")

    def add(self, entries: Sequence[Entry], dimensions: dict[str, Dimension]) -> None:
        """Take in what a declaration made, once nothing can refuse it any more."""
        self.note_change()
        self.dimensions.update(dimensions)
        for entry in entries:
            if isinstance(entry, Random | DataEntry):
                entry.variable.tag.entry = entry
            self._hold(entry.name, entry)

    def note_change(self) -> None:
        """Drop everything that was worked out from the entries."""
        if not self._analysis.is_current():
            self.forget()
        self._cache.clear()
        self.lasting.clear()

    def _hold(self, key: str, entry: Entry) -> None:
        self.entries[key] = self.by_variable[entry.variable] = entry
        if isinstance(entry, Free):
            self.by_value_name[entry.value.name] = entry
        _introduce(self._analysis, entry)

    @classmethod
    def around(cls, wanted: Sequence[Entry]) -> Self:
        """A registry of `wanted` and the variables that they depend on, whichever models those belong to."""
        registry = cls()
        pending = list(wanted)[::-1]
        while pending:
            if missing := [x for x in _sources(pending[-1]) if x.variable not in registry.by_variable]:
                pending += missing
            elif (entry := pending.pop()).variable not in registry.by_variable:
                # Two models may use one name, so here entries go by number.
                registry._hold(str(len(registry.entries)), entry)
        return registry

    def for_inference(self) -> "Registry":
        """Itself, or the same entries with each prediction whitened and each series' fixed start left out."""

        def whitened(entry: Entry) -> Entry:
            if type(entry) is not Free or entry.transform or not (transform := entry.dist.whitening()):
                return entry
            shape = transform.unconstrained_shape(entry.variable.type.shape)
            value = entry.variable.type.clone(shape=shape)(f"{entry.name}_{transform.name}__")
            return replace(entry, transform=transform, value=value)

        return self.cached("for inference", lambda: self._view(list(map(whitened, self.entries.values()))))

    def with_gaps_left_out(self, is_known: Callable[[str], bool]) -> "Registry":
        """The same posterior, without those imputed counts and labels whose names the caller does not know.

        It serves a point or a stored run that was made for the continuous variables alone.
        """
        gaps = [x for x in self.of_kind(Imputed) if x.whole.keeps_its_name and not is_known(x.name)]
        if not (wholes := frozenset(x.whole for x in gaps)):
            return self

        def left_out(entry: Entry) -> Entry:
            kept = {x.name: getattr(entry, x.name) for x in fields(Observed) if hasattr(entry, x.name)}
            return Observed(**kept)

        def build() -> Registry:
            others = [x for x in self.entries.values() if not (isinstance(x, Part) and x.whole in wholes)]
            if any(parent in wholes for x in others for parent in self.parents(x)):
                return self
            return self._view([left_out(x) if x in wholes else x for x in others])

        return self.cached(("gaps left out", wholes), build)

    def _view(self, entries: list[Entry]) -> "Registry":
        if entries == list(self.entries.values()):
            return self
        view = Registry()
        view.dimensions, view.is_checked = self.dimensions, self.is_checked
        for entry in entries:
            view._hold(entry.name, entry)
        return view

    def __reduce__(self) -> tuple[Any, ...]:
        """Nodes go first, each after its inputs, so that no graph is too deep to pickle.

        cloudpickle takes the lambdas and local functions that a CustomDist may hold.
        """
        import cloudpickle

        in_order: list[Any] = []
        done: set[Variable] = set()
        for entry in self.entries.values():
            nodes = ordered_nodes(entry.inputs + entry.lengths, done)
            done.update(x for node in nodes for x in node.outputs)
            in_order += [*nodes, entry]
        return _unpickle, (_FORMAT, cloudpickle.dumps((in_order, self.dimensions)))

    # ---- what follows from them

    def forget(self) -> None:
        """Drop everything that was worked out from the data."""
        self._cache.clear()
        self._analysis, self.is_checked = self._analysis.renewed(), False
        for entry in self.entries.values():
            _introduce(self._analysis, entry)

    @property
    def analysis(self) -> StaticAnalysis:
        if not self._analysis.is_current():
            self.forget()
        return self._analysis

    def cached(self, key: Hashable, build: Callable[[], T]) -> T:
        """`build()`, reused until a declaration or new data."""
        if not self._analysis.is_current():
            self.forget()
        if key not in self._cache:
            self._cache[key] = build()
        return self._cache[key]

    @property
    def state(self) -> object:
        """A token that is replaced whenever a declaration or new data change the model."""
        return self.cached("state", object)

    def shape(self, entry: Entry) -> tuple[int, ...]:
        return self.analysis.shapes([entry.variable], entry.label)[0]

    def observations(self, entry: Response) -> np.ndarray:
        values = self.cached(("observations", entry), lambda: evaluate([entry.data])[0])
        values.flags.writeable = False  # So that results may share it.
        return values

    def in_values(self, outputs: Sequence[Variable]) -> list[Variable]:
        """`outputs` in terms of the unconstrained variables and the observations."""
        return substitute(outputs, self.cached("in values", lambda: self.bindings(constrained=False)))

    def bindings(self, constrained: bool) -> dict[Variable, Variable]:
        """What stands for each observed variable and, unless they stay `constrained`, for the free ones."""
        bound: dict[Variable, Variable] = {}

        def bind(entry: Entry, value: Variable) -> None:
            if value is not entry.variable:
                (value,) = substitute([value], bound)
                value = value if value.dtype == entry.variable.dtype else value.astype(entry.variable.dtype)
                if value.owner is not None and value.name is None:
                    value.name = entry.name
                bound[entry.variable] = entry.variable.type.filter_variable(value)

        for entry in self.entries.values():
            if isinstance(entry, Observed):
                bind(entry, entry.data)
            elif isinstance(entry, Free) and not constrained:
                bind(entry, entry.constrained())
            if isinstance(entry, Imputed):
                bind(entry.whole, entry.whole.filled(entry.variable))
        return bound


def _sources(entry: Entry) -> list[Entry]:
    """The random variables and Data that an entry's value or shape reads."""
    if isinstance(entry, Part):
        return [entry.whole]
    roots = roots_of(entry.inputs + entry.lengths + entry.bounds)
    return [x.tag.entry for x in roots if hasattr(x.tag, "entry")]


def _unpickle(version: int, contents: bytes) -> Registry:
    if version != _FORMAT:
        raise ValueError(f"this model was pickled in format {version}, and this release reads only {_FORMAT}")
    in_order, dimensions = pickle.loads(contents)
    registry = Registry()
    registry.add([item for item in in_order if isinstance(item, Entry)], dimensions)
    registry.is_checked = False
    return registry


def _introduce(analysis: StaticAnalysis, entry: Entry) -> None:
    if isinstance(entry, DataEntry):
        analysis.add_data(entry.variable)
    elif isinstance(entry, Random):
        analysis.add_random(entry.variable, entry.shape, entry.label)
