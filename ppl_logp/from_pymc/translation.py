"""A `ppl.Model` with the density of a `pymc.Model`, under its present data."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pymc.logprob.basic import conditional_logp
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorVariable
from pytensor.tensor.elemwise import DimShuffle

from ppl_logp.distributions import DiracDelta, Distribution
from ppl_logp.distributions.arrays import describe_rows
from ppl_logp.distributions.inputs import as_tensor
from ppl_logp.distributions.transforms import Transform
from ppl_logp.from_pymc.families import NotOursError, Reader, family_of
from ppl_logp.from_pymc.graphs import DrawError, Graphs, generators_behind
from ppl_logp.from_pymc.transforms import PyMCTransform, same_transform
from ppl_logp.graph.evaluation import evaluate
from ppl_logp.graph.walk import among, op_name, ordered_nodes
from ppl_logp.model import Model
from ppl_logp.model.batches import counts_in
from ppl_logp.model.declaring import declaring
from ppl_logp.model.entries import PotentialEntry
from ppl_logp.model.observations import find_bad_observations
from ppl_logp.model.validation import check_inputs
from ppl_logp.model.variable import ModelVariable

# What our families raise for parameters or data that they do not take.
_REFUSALS = (ValueError, TypeError, NotImplementedError)


def _family_name(draw: Variable) -> str:
    while isinstance(op := draw.owner.op, DimShuffle | MinibatchRandomVariable):
        draw = draw.owner.inputs[0]
    return family_of(op) or type(op).__name__.removesuffix("RV").strip("_")


def _is_whole(x: Variable) -> bool:
    """Whether it is a tensor of integers, cast to floats or not."""
    while x.owner and (isinstance(x.owner.op, DimShuffle) or op_name(x.owner) in ("Cast", "Identity")):
        x = x.owner.inputs[0]
    return not x.dtype.startswith("float")


class _Unscored(Distribution):
    """That of a free variable whose density is a `PyMCFactor`. It adds only the transform's Jacobian."""

    def __init__(self, draw: Variable, parents: dict[Variable, TensorVariable], centre: Any) -> None:
        self._expression, self._parents, self._centre = draw, parents, centre
        self.dtype = "float64" if draw.dtype.startswith("float") else "int64"

    @property
    def name(self) -> str:
        return _family_name(self._expression)

    @property
    def is_built_in(self) -> bool:
        return False

    @property
    def is_improper(self) -> bool:  # type: ignore[override]
        return any(family_of(node.op) in ("Flat", "HalfFlat") for node in ordered_nodes([self._expression]))

    @property
    def inputs(self) -> list[TensorVariable]:
        return list(self._parents.values())

    def _logp(self, value: TensorVariable) -> TensorVariable:
        return pt.zeros_like(value)

    def _support_point(self) -> Any:
        return self._centre

    def random(self, rng: np.random.Generator, values: Sequence[np.ndarray], shape: Any) -> np.ndarray:
        def one(*parents: np.ndarray) -> np.ndarray:
            streams = dict(zip(generators, rng.spawn(len(generators)), strict=True))
            return evaluate([self._expression], dict(zip(self._parents, parents, strict=True)) | streams)[0]

        generators = generators_behind(self._expression)
        return np.array([one(*(x[k % len(x)] for x in values)) for k in range(shape[0])])


@dataclass(eq=False, kw_only=True)
class PyMCFactor(PotentialEntry):
    """A variable's log density, from PyMC's own graph."""

    title: str
    role: Any  # type: ignore[misc]

    @property
    def label(self) -> str:
        return self.title


class Translation:
    """Each variable becomes one of our family if that has the same density, and else keeps PyMC's graph.

    The new model has fixed shapes and no dimensions, so that it refuses no labels that PyMC takes.
    """

    def __init__(self, source: Any) -> None:
        self.graphs, self.model = Graphs(), Model(model=None)
        #: How each factor is computed, by its label.
        self.routes: dict[str, str] = {}
        #: Why our family would not take a variable that has its name.
        self.complaints: dict[str, str] = {}
        #: The Deterministics that cannot be recorded. Only a fit that wants one fails.
        self.unrecordable: dict[str, Exception] = {}
        self.observations: dict[str, np.ndarray] = {}

        graphs, free, observed = self.graphs, list(source.free_RVs), list(source.observed_RVs)
        if not free:
            raise ValueError("the model has no free variables")
        values = {rv: graphs.stand_in_for(rv) for rv in free}
        for rv, data in zip(observed, graphs.cut([source.rvs_to_values[rv] for rv in observed]), strict=True):
            values[rv] = graphs.stand_in_for(rv, data)
        expressions = [*source.potentials, *source.deterministics]
        cut = dict(zip([*expressions, *values], graphs.cut(expressions, list(values)), strict=True))
        for rv in free:
            graphs.shapes[values[rv]] = graphs.shape(cut[rv])

        reasons = {rv: self._add_free(source, rv, cut[rv], values[rv]) for rv in free}
        reasons |= {rv: self._add_observed(rv.name, cut[rv], values[rv]) for rv in observed}
        if left := {rv: reason for rv, reason in reasons.items() if reason}:
            densities = conditional_logp({cut[rv]: values[rv] for rv in left}, warn_rvs=False)
            for rv, density in zip(left, graphs.cut([densities[values[rv]] for rv in left]), strict=True):
                role = "prior" if rv in free else "likelihood"
                self._add_factor(rv.name, _family_name(cut[rv]), role, density, left[rv])
        for x in source.potentials:
            self.model.add_potential(x.name, graphs.native(cut[x], label := f"Potential {x.name!r}"))
            self.routes[label] = "as written"
        for x in source.deterministics:
            try:
                self.model.add_deterministic(x.name, graphs.native(cut[x], f"Deterministic {x.name!r}"))
            except (ValueError, IndexError) as error:
                self.unrecordable[x.name] = error
        for name, dims in source.named_vars_to_dims.items():
            if name in self.model.registry.entries:
                self.model.registry.entries[name].dims = tuple(dims)

    def _add_free(self, source: Any, rv: Variable, draw: Variable, stand_in: Variable) -> str | None:
        """Gives the reason, if the variable's density is left to PyMC."""
        graphs, shape, reader = self.graphs, self.graphs.shapes[stand_in], Reader(self.graphs, repr(rv.name))
        if None in shape:
            raise ValueError(f"the shape of {rv.name!r} depends on the values of variables")

        def parameter(x: Variable) -> TensorVariable:
            return reader.parameter(graphs.cut([x])[0])

        transform: Transform | None = None
        if (theirs := source.rvs_to_transforms[rv]) is not None:
            transform = same_transform(theirs, rv, shape, parameter)
            transform = transform or PyMCTransform(theirs, rv, source.rvs_to_values[rv], shape, graphs)
        initval = source.rvs_to_initial_values[rv]
        initval = parameter(initval) if isinstance(initval, Variable) else initval

        reason = None
        try:
            dist = self._distribution(reader, draw, shape)
            default = dist.default_transform()
            if dist.event_ndim and default and not (transform and transform.starts_with(default)):
                raise NotOursError("it lacks its family's transform")
            if isinstance(dist, DiracDelta):  # As a free variable, it would hold its parents still.
                variable = self.model.add_deterministic(rv.name, dist.support_point())
            else:
                variable = self.model.register(rv.name, dist, initval=initval, transform=transform)
        except _REFUSALS as error:
            reason = self._reason(rv.name, error)
            parents = {x: graphs.native(x, "") for x in among([draw], graphs.shapes)}
            centre = np.full(shape, np.nan if transform else 0.0)  # NaN starts at the transform's origin.
            with suppress(NotImplementedError, DrawError):
                centre = graphs.native(graphs.cut([support_point(draw)])[0], "")
            dist = _Unscored._build(repr(rv.name), (draw, parents, centre), {"shape": shape}, in_model=False)
            variable = self.model.register(rv.name, dist, initval=initval, transform=transform)
        graphs.bind(stand_in, variable)
        self._note(rv.name, reason)
        return reason

    def _add_observed(self, name: str, draw: Variable, data: Variable) -> str | None:
        data = as_tensor(self.graphs.native(data, f"The observed array of {name!r}"), repr(name))
        if (fixed := self.model.registry.analysis.fixed_values([data], repr(name))) is None:
            return "its observations depend on a variable"
        values, all_rows = fixed[0], dict.fromkeys(counts_in([data]), np.int64(0))
        self.observations[name] = evaluate([data], all_rows)[0] if all_rows else values
        if (missing := np.isnan(self.observations[name])).any():
            raise ValueError(
                f"the observations of {name!r} are NaN at {describe_rows(missing)}, and PyMC imputes "
                "only what was missing when the variable was declared"
            )
        try:
            total_size = None
            if isinstance(draw.owner.op, MinibatchRandomVariable):
                draw, *sizes = draw.owner.inputs
                total_size = [
                    self.graphs.native(x, "") if isinstance(x, TensorVariable) else None for x in sizes
                ]
            dist = self._distribution(Reader(self.graphs, repr(name)), draw, values.shape)
            if fault := find_bad_observations(self.model.registry, dist, values, dist.label):
                raise ValueError(fault)
            self.model.register(name, dist, observed=data if all_rows else values, total_size=total_size)
        except _REFUSALS as error:
            return self._reason(name, error)
        self._note(name, None)
        return None

    def _distribution(self, reader: Reader, draw: Variable, shape: tuple[int, ...]) -> Distribution:
        dist, analysis = reader.distribution(draw, shape), self.model.registry.analysis
        for parameter, x in (pair for part in dist._nested() for pair in part._parameters()):
            if (
                getattr(parameter.constraint, "whole", False)
                and analysis.is_random(x, dist.label)
                and not _is_whole(x)
            ):
                raise NotOursError(f"its {parameter.name} need not be a whole number")
        return dist

    def _reason(self, name: str, error: Exception) -> str:
        if not isinstance(error, NotOursError):
            self.complaints[name] = str(error)
        return str(error)

    def _note(self, name: str, reason: str | None) -> None:
        entry = self.model.registry.entries[name]
        self.routes[entry.label] = "only its transform's Jacobian, if any" if reason else "our own family"

    def _add_factor(self, name: str, family: str, role: str, density: Variable, reason: str) -> None:
        registry, label = self.model.registry, f"PyMC's {family} {name!r}"
        tensor = as_tensor(self.graphs.native(density, label), label)
        with declaring(registry, label.replace("/", "|"), label, None, [tensor]) as draft:
            variable = ModelVariable.adopt(pt.identity(tensor))
            variable.name = name
            draft.entries.append(PyMCFactor(name=label, variable=variable, title=label, role=role))
            check_inputs(registry, draft.entries[0])
        self.routes[label] = f"PyMC's own graph, since {reason}"
