"""A model's posterior mode, and its curvature."""

from collections.abc import Mapping
from typing import Any

from ppl_logp.inference.mode import find_mode, mode_groups
from ppl_logp.messages import refuse_options, suggest
from ppl_logp.model import Model, modelcontext
from ppl_logp.problem import FreeVariable, Problem
from ppl_logp.results import container
from ppl_logp.sampling.front_ends import explaining, front_end_for, review
from ppl_logp.sampling.options import as_asked
from ppl_logp.seeds import seed_sequence

#: They tell PyMC how to search. Here every method gets the derivatives that it can use.
_HOW = ("use_grad", "use_hess", "use_hessp", "jitter_max_retries")
_OLDER = {"start": "initvals", "seed": "random_seed", "maxeval": "maxiter"}
#: Options of SciPy's optimizers that may be given by themselves.
_OPTIONS: tuple[str, ...] = (
    "disp",
    "eps",
    "fatol",
    "ftol",
    "gtol",
    "maxcor",
    "maxfev",
    "maxfun",
    "maxls",
    "xatol",
    "xtol",
)
_OPTIONS += ("T", "minimizer_kwargs", "niter", "niter_success", "stepsize")


def find_MAP(
    method: str | Mapping[str, Any] = "L-BFGS-B",
    *,
    initvals: Any = None,
    jitter: bool = False,
    random_seed: Any = None,
    progressbar: bool = True,
    model: Any = None,
    return_raw: bool = False,
    tol: float | None = None,
    options: dict[str, Any] | None = None,
    maxiter: int | None = None,
    return_inferencedata: bool = False,
    vars: Any = None,
    compute_hessian: bool = False,
    include_transformed: bool | None = None,
    idata_kwargs: Mapping[str, Any] | None = None,
    **unsupported: Any,
) -> Any:
    """The point of highest density in the model's own variables, so without the transforms' Jacobians.

    The result maps the names of the free variables, their unconstrained forms and the Deterministics to
    arrays. `method`, `tol`, `options` and `maxiter` go to `scipy.optimize.minimize`, whose own result
    comes second if `return_raw` is set. `jitter` moves the start off a saddle. With `vars`, the other free
    variables stay at their starts. `include_transformed=False` leaves out the unconstrained forms.
    Without `initvals` or `vars`, a brief search looks for a higher peak than the nearest.
    `method="basinhopping"` searches further, and takes the options of that function.

    `return_inferencedata=True` gives the point as a posterior of one draw. The group `fit` then has its flat
    `mean_vector`, and with `compute_hessian` the `covariance_matrix` of the normal approximation there.
    `idata_kwargs` may give it other `coords` and `dims`. `initvals` has starting values by name.
    """
    if isinstance(method, Mapping):  # PyMC 5's first argument.
        method, unsupported["start"] = "L-BFGS-B", method
    given = {"initvals": initvals, "random_seed": random_seed, "maxiter": maxiter}
    for old in _OLDER.keys() & unsupported.keys():
        if given[_OLDER[old]] is not None:
            raise TypeError(f"{old}= is an older name for {_OLDER[old]}=, and both were given")
        given[_OLDER[old]] = unsupported.pop(old)
    initvals, random_seed, maxiter = given.values()
    options = {**(options or {}), **{k: x for k, x in unsupported.items() if k in _OPTIONS}}
    options |= {} if maxiter is None else {"maxiter": maxiter}
    refuse_options(find_MAP, {k: x for k, x in unsupported.items() if k not in _HOW + _OPTIONS}, {})
    asked = {
        "include_transformed": not return_inferencedata
        if include_transformed is None
        else include_transformed
    }
    asked |= idata_kwargs or {}
    for key in asked.keys() - (known := ("include_transformed", "coords", "dims")):
        raise TypeError(f"idata_kwargs of find_MAP does not take {key!r}{suggest(key, known)}")
    if compute_hessian and not return_inferencedata:
        raise ValueError("compute_hessian needs return_inferencedata=True; find_hessian(point) takes a dict")
    if not isinstance(method, str):
        raise TypeError(f"method must name one of SciPy's optimizers, not {method!r}")
    front_end = front_end_for(model, "find_MAP")
    seed = seed_sequence(0 if random_seed is None and not jitter else random_seed)
    problem = front_end.problem(None, [initvals], [seed], jacobian=False)
    free = _chosen(problem, vars)
    with explaining(front_end):
        point, raw = find_mode(
            problem, method, tol, options, bool(jitter), seed, progressbar, free, front_end.guesses
        )
    review(front_end, {"": point})
    problem = as_asked(problem, asked)
    if return_inferencedata:
        result = container(mode_groups(problem, point, raw, free, compute_hessian))
    else:
        result = (
            {x.name: point[x.name] for x in problem.outputs} if not asked["include_transformed"] else point
        )
    return (result, raw) if return_raw else result


def _chosen(problem: Problem, vars: Any) -> list[FreeVariable]:
    """`vars` may hold variables, their unconstrained forms, or the names of either."""
    if vars is None:
        return list(problem.density.free)
    known = {name: x for x in problem.density.free for name in (x.name, x.value.name)}
    names = [getattr(x, "name", x) for x in (vars if isinstance(vars, list | tuple | set) else [vars])]
    for name in set(names).difference(known):
        raise ValueError(f"vars holds {name!r}, which is not a free variable{suggest(name, known)}")
    if not names:
        raise ValueError("vars is empty, so there is nothing to optimize")
    return [x for x in problem.density.free if x.name in names or x.value.name in names]


def find_hessian(point: Any, vars: Any = None, model: Model | None = None, negate_output: bool = True) -> Any:
    """`Model.compile_d2logp(vars, negate_output=)` at one `point`, such as the one that `find_MAP` gives."""
    return modelcontext(model, "find_hessian").compile_d2logp(vars, negate_output=negate_output)(point)
