"""A model's posterior mode, and its curvature."""

from typing import Any

from ppl_logp.inference.mode import find_mode
from ppl_logp.messages import refuse_options
from ppl_logp.model import Model, modelcontext
from ppl_logp.sampling.front_ends import explaining, front_end_for, review
from ppl_logp.seeds import seed_sequence

_UNSUPPORTED = {
    "compute_hessian": "only the mode is returned",
    "maxeval": "pass the optimizer's own limit, such as maxiter=",
    "start": "it is called initvals",
    "use_grad": "the gradient is used by every method that takes one",
    "use_hess": "a method that needs a Hessian gets differences of the gradient",
    "use_hessp": "a method that needs a Hessian gets differences of the gradient",
    "vars": "all free variables are optimized",
}


def find_MAP(
    method: str = "L-BFGS-B",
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
    **unsupported: Any,
) -> Any:
    """The point of highest density in the model's own variables, so without the transforms' Jacobians.

    The result maps the names of the free variables, their unconstrained forms and the Deterministics to
    arrays. `method`, `tol`, `options` and `maxiter` go to `scipy.optimize.minimize`, whose own result
    comes second if `return_raw` is set. `jitter` moves the start off a saddle.
    """
    refuse_options(find_MAP, unsupported, _UNSUPPORTED)
    if return_inferencedata:
        raise TypeError("find_MAP does not support return_inferencedata=True: the result is a dict")
    if not isinstance(method, str):
        raise TypeError(f"method must name one of SciPy's optimizers, not {method!r}; pass initvals= by name")
    front_end = front_end_for(model, "find_MAP")
    seed = seed_sequence(0 if random_seed is None and not jitter else random_seed)
    problem = front_end.problem(None, [initvals], [seed], jacobian=False)
    options = {**(options or {}), **({} if maxiter is None else {"maxiter": maxiter})}
    with explaining(front_end):
        point, raw = find_mode(problem, method, tol, options, jitter, seed, progressbar)
    review(front_end, {"": point})
    return (point, raw) if return_raw else point


def find_hessian(point: Any, vars: Any = None, model: Model | None = None, negate_output: bool = True) -> Any:
    """`Model.compile_d2logp` at one point, such as the one that `find_MAP` gives."""
    return modelcontext(model, "find_hessian").compile_d2logp(vars, negate_output=negate_output)(point)
