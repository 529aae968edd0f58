"""A model's log density, as graphs and as compiled functions."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, wraps
from typing import Any, TypeVar, cast

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorVariable

from ppl_logp import compiler
from ppl_logp.distributions.inputs import as_tensor
from ppl_logp.graph.walk import substitute
from ppl_logp.messages import SamplingError, refuse_options
from ppl_logp.model import debugging, observations, start
from ppl_logp.model.contents import Contents
from ppl_logp.model.entries import Free, Imputed, Observed, PotentialEntry
from ppl_logp.model.factors import factors_of
from ppl_logp.model.front_end import ModelFrontEnd
from ppl_logp.ops.variadic import SUMMATIONS, sum_factors
from ppl_logp.problem import Problem

Point = Mapping[str, Any]

_Compiling = TypeVar("_Compiling", bound=Callable[..., Any])


def _with_optional_gaps(compile_for: _Compiling) -> _Compiling:
    """What this compiles also takes a point without imputed counts, and leaves their rows out."""

    @wraps(compile_for)
    def compile_both(model: "Evaluation", *args: Any, **options: Any) -> Any:
        whole, others = compile_for(model, *args, **options), dict[object, Any]()

        def call(point: Any) -> Any:
            if (other := model._as_for(point)) is model:
                return whole(point)
            if other.registry not in others:
                others.clear()
                others[other.registry] = compile_for(other, *args, **options)
            return others[other.registry](point)

        has_gaps = any(isinstance(x, Imputed) and x.dist.is_discrete for x in model.free)
        return call if has_gaps and options.get("inputs") is None and options.get("point_fn", True) else whole

    return cast(_Compiling, compile_both)


class Evaluation(Contents):
    """The part of `Model` that computes. Its `how` are PyMC's options for compiling, which have no effect."""

    summation: str

    @property
    def factors(self) -> dict[str, TensorVariable]:
        """Each variable's and Potential's log density, event by event, with its Jacobian."""
        return {entry.name: factor for entry, factor in factors_of(self.registry).items()}

    def _summation(self, summation: str | None) -> str:
        if (chosen := self.summation if summation is None else summation) not in SUMMATIONS:
            raise ValueError(f"summation must be 'stable' or 'flat', not {chosen!r}")
        return chosen

    def logp(
        self, summation: Any = None, jacobian: bool = True, *, vars: Any = None, sum: bool = True
    ) -> Any:
        """The log density, as a graph of `value_vars`.

        `vars` chooses the variables and Potentials whose factors count, and `sum=False` gives those as a
        list. `jacobian=False` leaves out the transforms' Jacobians. `summation` replaces the model's.
        """
        if vars is None and isinstance(summation, Variable | list | tuple):  # PyMC's first argument.
            summation, vars = None, summation
        factors = factors_of(self.registry, jacobian)
        chosen = list(factors) if vars is None else self.registry.select(vars, "vars", self.name)
        for entry in chosen:
            if entry not in factors:
                raise ValueError(f"vars holds {entry.label}, which has no log density")
        terms = [factors[entry] for entry in chosen]
        return sum_factors(terms, self._summation(summation)) if sum else terms

    def _total(self, *kinds: Any, jacobian: bool = True) -> TensorVariable:
        terms = [x for entry, x in factors_of(self.registry, jacobian).items() if isinstance(entry, kinds)]
        return sum_factors(terms, self.summation) if terms else pt.constant(0.0, dtype="float64")

    @property
    def varlogp(self) -> TensorVariable:
        """The graph of the free variables' log density, with the Jacobians."""
        return self._total(Free)

    @property
    def varlogp_nojac(self) -> TensorVariable:
        """The graph of the free variables' log density, without the Jacobians."""
        return self._total(Free, jacobian=False)

    @property
    def observedlogp(self) -> TensorVariable:
        """The graph of the observed variables' log density."""
        return self._total(Observed)

    @property
    def potentiallogp(self) -> TensorVariable:
        """The graph of the Potentials' sum."""
        return self._total(PotentialEntry)

    @property
    def datalogp(self) -> TensorVariable:
        """`observedlogp` plus `potentiallogp`."""
        return self._total(Observed, PotentialEntry)

    def _free_entries(self, vars: Any) -> list[Free]:
        """`vars` may hold variables, their unconstrained forms, or the names of either."""
        forms = {key: x.name for x in self.free for key in (x.value, x.value.name)}
        items = [vars] if isinstance(vars, str | Variable) else vars
        found = []
        for entry in self.registry.select([forms.get(x, x) for x in items], "vars", self.name):
            if not isinstance(entry, Free):
                raise ValueError(f"vars holds {entry.label}, which is not a free variable")
            found.append(entry)
        return found

    def _values(self, vars: Any) -> list[TensorVariable]:
        return self.continuous_value_vars if vars is None else [x.value for x in self._free_entries(vars)]

    def dlogp(self, vars: Any = None, jacobian: bool = True) -> TensorVariable:
        """The flat gradient of `logp(jacobian=)` as a graph, in the continuous variables or in `vars`."""
        parts = pytensor.grad(self.logp(jacobian=jacobian), self._values(vars), disconnected_inputs="ignore")
        return pt.concatenate([part.ravel() for part in parts])

    def d2logp(self, vars: Any = None, jacobian: bool = True, negate_output: bool = True) -> TensorVariable:
        """The second derivatives of `logp(jacobian=)` as a graph. `compile_d2logp` is far quicker.

        They are in the continuous variables or in `vars`, and are negated unless `negate_output=False`.
        """
        values, slope = self._values(vars), self.dlogp(vars, jacobian)
        blocks = pytensor.gradient.jacobian(slope, values, disconnected_inputs="ignore")
        matrix = pt.concatenate([block.reshape((slope.shape[0], -1)) for block in blocks], axis=1)
        return -matrix if negate_output else matrix

    def value_and_grad(
        self,
        summation: str | None = None,
        backend: str = "llvm",
        *,
        exclude: Iterable[str] = (),
        jacobian: bool = True,
    ) -> compiler.ValueGradFunction:
        """`f(q) -> (logp, gradient)` on the flat unconstrained vector, for the present data.

        Discrete variables are summed out. `backend="jax"` runs on JAX's devices, and `backend="pytensor"` is
        the unoptimized reference. `exclude` turns off rewrites by name. `summation` and `jacobian` are as in
        `logp`.
        """
        names = (exclude,) if isinstance(exclude, str) else tuple(exclude)
        return self._as_for({})._front_end(summation).value_and_grad(backend, names, jacobian)

    def _front_end(self, summation: str | None = None) -> ModelFrontEnd:
        return ModelFrontEnd(self.registry, self.name, self._summation(summation))

    def to_problem(self, var_names: Any = None) -> Problem:
        """What inference needs of the model under its present data, which later changes do not reach."""
        return ModelFrontEnd(self.registry.for_inference(), self.name, self.summation).problem(var_names)

    def initial_point(self, random_seed: Any = None) -> dict[str, np.ndarray]:
        """Unconstrained starting values. The seed matters only for `initval="prior"`."""
        return {x.name: value for x, value in start.start_values(self.registry, None, random_seed).items()}

    def set_initval(self, rv_var: Any, initval: Any) -> None:
        """Start `rv_var` at `initval`: a value, an expression, "support_point", "prior" or None."""
        if not isinstance(entry := self.registry.find(rv_var, "set_initval", self.name), Free):
            raise ValueError(f"{entry.label} is not a free variable, so it cannot take an initval")
        entry.initval = start.read_initval(initval, self.registry.shape(entry), entry.label)
        self.registry.note_change()

    def _point_function(self, outputs: Callable[[], Any]) -> Callable[[Point], Any]:
        """Compile `outputs()` as a function of a point, and again whenever the model has changed."""

        @lru_cache(maxsize=1)
        def compiled(state: object) -> compiler.Function:
            return compiler.function(self.value_vars, outputs())

        def call(point: Point) -> Any:
            return compiled(self.registry.state)(*start.read_point(self.registry, point).values())

        compiled(self.registry.state)
        return call

    @_with_optional_gaps
    def compile_fn(
        self, outs: Any, *, inputs: Sequence[Variable] | None = None, point_fn: bool = True, **how: Any
    ) -> Callable[..., Any]:
        """A function from a point to the value of `outs`, which is an expression or a list of them.

        `inputs` replace `value_vars`, and may be variables as they were declared. With `point_fn=False` they
        are its arguments.
        """
        refuse_options(self.compile_fn, how, {})
        several, own = isinstance(outs, list | tuple), self.value_vars
        given = own if inputs is None else list(inputs)

        def outputs() -> Any:
            tensors = [as_tensor(x, "outs") for x in (outs if several else [outs])]
            for tensor in tensors:
                observations.check_gaps_unread(self.registry, tensor, "outs", nan_ok=True)
            tensors = self.in_values(substitute(tensors, stand_ins))
            return tensors if several else tensors[0]

        stand_ins = {x: x.type(x.name) for x in given if x not in own}
        if inputs is None and point_fn:
            return self._point_function(outputs)
        function = compiler.function([stand_ins.get(x, x) for x in given], outputs())
        names = [x.name for x in given]

        def of_point(point: Point) -> Any:
            for name in set(names).difference(point):
                raise KeyError(f"the point has no value for the input {name!r}")
            return function(*(point[name] for name in names))

        def of_arguments(*values: Any, **named: Any) -> Any:
            return of_point(dict(zip(names, values, strict=False)) | named) if named else function(*values)

        return of_point if point_fn else of_arguments

    @_with_optional_gaps
    def compile_logp(
        self, vars: Any = None, jacobian: bool = True, sum: bool = True, **how: Any
    ) -> Callable[[Point], Any]:
        """A function from a point, as `initial_point` gives, to the log density.

        `vars`, `jacobian` and `sum` are as in `logp`.
        """
        refuse_options(self.compile_logp, how, {})
        if vars is not None or not sum or not self.free or any(x.dist.is_discrete for x in self.free):
            return self._point_function(lambda: self.logp(jacobian=jacobian, vars=vars, sum=sum))
        self.value_and_grad(jacobian=jacobian)
        return lambda point: np.float64(self.value_and_grad(jacobian=jacobian)(self._flat(point))[0])

    def _coordinates(self, vars: Any, jacobian: bool) -> np.ndarray:
        """The places of the continuous variables, or of `vars`, in the flat vector."""
        density = self._front_end().density(jacobian)
        columns = {x.name: at for x, at in density.columns.items() if not x.is_discrete}
        for entry in (chosen := [] if vars is None else self._free_entries(vars)):
            if entry.name not in columns:
                raise ValueError(f"vars holds {entry.label}, which is discrete, so it has no gradient")
        return np.r_[
            (slice(0, 0), *(columns.values() if vars is None else (columns[x.name] for x in chosen)))
        ]

    @_with_optional_gaps
    def compile_dlogp(
        self, vars: Any = None, jacobian: bool = True, **how: Any
    ) -> Callable[[Point], np.ndarray]:
        """A function from a point to the flat gradient, in the continuous variables or in `vars`.

        `jacobian=False` leaves out the transforms' Jacobians.
        """
        refuse_options(self.compile_dlogp, how, {})

        def gradient(point: Point) -> np.ndarray:
            _, whole = self._front_end().density(jacobian).value_and_grad()(self._flat(point))
            return whole[self._coordinates(vars, jacobian)]

        self._front_end().density(jacobian).value_and_grad()
        self._coordinates(vars, jacobian)
        return gradient

    @_with_optional_gaps
    def compile_d2logp(
        self, vars: Any = None, jacobian: bool = True, negate_output: bool = True, **how: Any
    ) -> Callable[[Point], np.ndarray]:
        """A function from a point to the exact second derivatives, negated unless `negate_output=False`.

        `vars` picks a block, of at most 30,000 rows, and `jacobian` is as in `logp`. At a kink they are those
        on the right. They are NaN where the log density is not finite, where an eigenvalue that is used
        repeats, and for the determinant of a singular matrix above 4 by 4. They can lose digits far out in a
        tail. An Op with no gradient is refused.
        """
        refuse_options(self.compile_d2logp, how, {})

        def hessian(point: Point) -> np.ndarray:
            function = self._front_end().density(jacobian).hessian()
            matrix = function(self._flat(point), self._coordinates(vars, jacobian))
            return np.negative(matrix, out=matrix) if negate_output else matrix

        self._coordinates(vars, jacobian)
        self._front_end().density(jacobian).hessian()
        return hessian

    def _as_for(self, point: Any) -> "Evaluation":
        """Itself, or the model without the imputed counts that the point lacks."""
        view = self.registry.with_gaps_left_out(lambda name: not isinstance(point, Mapping) or name in point)
        if view is self.registry:
            return self
        other = Evaluation()
        vars(other).update(vars(self), registry=view)
        return other

    def _flat(self, point: Point) -> np.ndarray:
        return start.flatten(start.read_point(self.registry, point))

    def _read(self, point: Point | None) -> dict[Variable, np.ndarray]:
        return start.start_values(self.registry) if point is None else start.read_point(self.registry, point)

    def point_logps(self, point: Point | None = None, round_vals: int = 2, **how: Any) -> dict[str, float]:
        """Each factor's total at `point`, by default the initial one, to `round_vals` decimals."""
        refuse_options(self.point_logps, how, {})
        model = self._as_for(point)
        densities = model._front_end().factor_values(model._read(point))
        return {entry.name: round(float(x.sum()), round_vals) for entry, x in densities.items()}

    def _faults(self, point: Point | None) -> list[str]:
        values = (model := self._as_for(point))._read(point)
        return debugging.find_faults(model.registry, values, model._front_end().factor_values(values))

    def debug(self, point: Point | None = None, fn: str = "logp", verbose: bool = False) -> None:
        """Print the factors, rows and parameter values behind a logp or gradient that is not finite.

        `point` is by default the initial one. One full report serves `fn="logp"` and `fn="dlogp"`, `verbose`
        or not.
        """
        if fn not in ("logp", "dlogp"):
            raise ValueError(f"fn must be 'logp' or 'dlogp', not {fn!r}; draw(variable) checks random draws")
        faults = self._faults(point)
        print("\n".join(faults) or "No problems found: the log density and its gradient are finite here.")

    def check_start_vals(self, start: Point | Sequence[Point], **how: Any) -> None:
        """Raise a SamplingError that says why, if the log density is not finite at `start`.

        That is one point or a list of them.
        """
        for point in [start] if isinstance(start, Mapping) else start:
            if not np.isfinite(list(self.point_logps(point, **how).values())).all():
                raise SamplingError(
                    "\n".join(["the log density is not finite at this start:", *self._faults(point)])
                )
