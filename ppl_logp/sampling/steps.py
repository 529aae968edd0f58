"""`step=`: PyMC's step methods, as ways to say which variables get which kind of update."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, ClassVar

from ppl_logp.messages import suggest
from ppl_logp.problem.scheme import Assignment
from ppl_logp.samplers.settings import HMC, HOW_OF_NUTS, NUTS, variable_names

NUTS_ARGUMENTS = ("nuts", "nuts_sampler_kwargs", "max_treedepth")
_SPELLINGS = {"maxdepth": "max_treedepth", "max_tree_depth": "max_treedepth"}
_PYMCS_LARGEST_ENERGY_ERROR = 1000


class _Step:
    """`vars` are variables or their names; by default, all that no other step names.

    PyMC's options for proposals and their tuning are taken, and have no effect: the updates tune themselves.
    """

    _how: ClassVar[str]
    _takes_only_labels: ClassVar[bool] = False

    def __init__(self, vars: Any = None, **options: Any) -> None:
        known = [*self._how.split(), "model", "blocked", "rng", "initial_point", "compile_kwargs", "mode"]
        for name in options.keys() - known:
            raise TypeError(f"{type(self).__name__} has no option {name!r}{suggest(name, known)}")
        self.vars = variable_names(vars)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({'' if self.vars is None else list(self.vars)})"


class Metropolis(_Step):
    """Slice sampling for the continuous `vars`. Discrete ones are summed out or stepped, as by default.

    `vars` are variables or their names; by default, all that no other step names. PyMC's options for
    proposals and their tuning are taken, and have no effect.
    """

    _how = "S proposal_dist scaling tune tune_interval"


class Slice(_Step):
    """Slice sampling of `vars`, along axes that warm-up learns. Discrete ones are treated as by default."""

    _how = "w tune iter_limit"


class DEMetropolis(_Step):
    """The same as `Metropolis(vars)`."""

    _how = "S proposal_dist lamb scaling tune tune_interval"


class DEMetropolisZ(_Step):
    """The same as `Metropolis(vars)`."""

    _how = f"{DEMetropolis._how} tune_drop_fraction"


class BinaryMetropolis(_Step):
    """The discrete `vars` are summed out or stepped, as by default."""

    _how, _takes_only_labels = "scaling tune tune_interval", True


class BinaryGibbsMetropolis(_Step):
    """The discrete `vars` are summed out or stepped, as by default."""

    _how, _takes_only_labels = "order transit_p", True


class CategoricalGibbsMetropolis(_Step):
    """The discrete `vars` are summed out or stepped, as by default."""

    _how, _takes_only_labels = "order proposal", True


class CompoundStep:
    """The same as the list of steps `methods`."""

    def __init__(self, methods: Any) -> None:
        self.methods = list(methods)


_STEPS = {kind.__name__: kind for kind in _Step.__subclasses__()}
#: The arguments of `sample` that hold options for those steps.
STEP_ARGUMENTS = (
    *("metropolis", "slice", "DEMetropolis", "DEMetropolisZ"),
    *("binary_metropolis", "binary_gibbs_metropolis", "categorical_gibbs_metropolis"),
)


def read_steps(step: Any, arguments: Mapping[str, Any]) -> tuple[NUTS | HMC, Assignment]:
    """What `step=` and the `NUTS_ARGUMENTS` among `arguments` describe."""
    options, asked, hamiltonian = _options_of_nuts(arguments), Assignment(), list[NUTS | HMC]()
    for given in _flat(step):
        own = _from_pymc(given, options) or given
        if isinstance(own, NUTS | HMC):
            if options and own is given:
                raise TypeError(f"step= was given, so {next(iter(options))} belongs among its arguments")
            asked, hamiltonian = replace(asked, moved=asked.moved + (own.vars or ())), [*hamiltonian, own]
        elif not isinstance(own, _Step):
            raise TypeError(
                f"step must be NUTS(...), HMC(...), {', '.join(_STEPS)} or a list of them, not {own!r}"
            )
        elif own._takes_only_labels:
            asked = replace(asked, labels=asked.labels + (own.vars or ()))
        else:
            slices_rest = asked.slices_rest or own.vars is None
            asked = replace(asked, sliced=asked.sliced + (own.vars or ()), slices_rest=slices_rest)
    if len(set(hamiltonian)) > 1:
        raise TypeError(
            "one Hamiltonian step moves all its variables together, so step= takes only one setting of it"
        )
    return hamiltonian[0] if hamiltonian else NUTS(**options), asked


def _options_of_nuts(arguments: Mapping[str, Any]) -> dict[str, Any]:
    options = {name: arguments[name] for name in arguments if name == "max_treedepth"}
    for key, value in (pair for name in NUTS_ARGUMENTS[:2] for pair in (arguments.get(name) or {}).items()):
        if (name := _SPELLINGS.get(key, key)) in options:
            raise TypeError(f"{name} is given twice")
        if name in (known := ("max_treedepth", "target_accept")):
            options[name] = value
        elif name not in HOW_OF_NUTS:
            raise TypeError(f"NUTS has no option {name!r}{suggest(name, known)}")
    return options


def _flat(step: Any) -> Iterator[Any]:
    is_compound = isinstance(step, CompoundStep) or _name_in_pymc(step) == "CompoundStep"
    if is_compound or isinstance(step, list | tuple):
        for each in step.methods if is_compound else step:
            yield from _flat(each)
    elif step is not None:
        yield step


def _name_in_pymc(step: Any) -> str:
    """Empty for any other class, even a subclass, which may do anything."""
    name = type(step).__name__
    return name if getattr(sys.modules.get("pymc.step_methods"), name, None) is type(step) else ""


def _from_pymc(step: Any, options: Mapping[str, Any]) -> NUTS | HMC | _Step | None:
    """Another limit on the energy's error would change what is a divergence."""
    if (name := _name_in_pymc(step)) in _STEPS:
        return _STEPS[name](step.vars)
    if name not in ("NUTS", "HamiltonianMC") or step.Emax != _PYMCS_LARGEST_ENERGY_ERROR:
        return None
    if name == "NUTS":
        return NUTS(
            step.vars, **{"max_treedepth": step.max_treedepth, "target_accept": step.target_accept, **options}
        )
    return HMC(
        step.vars, path_length=step.path_length, max_steps=step.max_steps, target_accept=step.target_accept
    )
