"""`fit`: from a model to a quick approximation of its posterior."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ppl_logp.cores import default_cores
from ppl_logp.inference.approximation.fit import METHODS, Options, approximate, doubts_of
from ppl_logp.inference.approximation.fitted import Fitted
from ppl_logp.inference.approximation.run import Halt, Run
from ppl_logp.messages import ConvergenceWarning, refuse_options, suggest, warn
from ppl_logp.model import modelcontext
from ppl_logp.problem import Problem
from ppl_logp.samplers.settings import checked_count
from ppl_logp.sampling.approximation import Approximation
from ppl_logp.sampling.front_ends import explaining, front_end_for, pymc_model
from ppl_logp.seeds import seed_sequence

#: These tell PyMC or pymc-extras how to reach an approximation, and do not change which. They have no effect.
HOW = """
blas_cores fn_kwargs freeze_model gradient_backend jitter lbfgs_config max_init_retries mp_ctx
num_draws_per_path obj_optimizer optimize_method parallel score start_sigma test_optimizer tf_n_mc
total_grad_norm_constraint use_grad use_hess use_hessp
""".split()  # noqa: SIM905
_UNSUPPORTED = {
    "more_replacements": "use Minibatch in the model, or set_data",
    "more_obj_params": "declare them as free variables",
    "more_tf_params": "there is no test function",
    "more_updates": "use a callback",
    "draws": "pass that to the approximation's sample()",
    "num_draws": "pass that to the approximation's sample()",
}
_RESAMPLING = {"psis": True, "psir": True, "identity": False, None: False}
_MOST_PATHS, _MOST_DRAWS, _MOST_THREADS = 1000, 100_000, 1024


def fit(
    n: int = 10_000,
    method: Any = "advi",
    model: Any = None,
    random_seed: Any = None,
    start: Mapping[Any, Any] | None = None,
    *,
    callbacks: Any = None,
    progressbar: bool = True,
    quiet: bool = False,
    cores: int | None = None,
    reparameterize: bool = True,
    include_transformed: bool = False,
    num_paths: int = 4,
    num_elbo_draws: int = 32,
    obj_n_mc: int | None = None,
    importance_sampling: str | None = "psis",
    inf_kwargs: Mapping[str, Any] | None = None,
    **unsupported: Any,
) -> Approximation:
    """Approximate the posterior. The result has `sample(draws)`, `pareto_k` and `hist`.

    Args:
        n: The most iterations. The fit stops by itself when it has converged.
        method: "advi", "fullrank_advi", "pathfinder" or "laplace"; or an `ADVI` or a `FullRankADVI`.
        model: By default, the open one. A `pymc.Model` or a `Problem` serves too.
        random_seed: An integer or a NumPy Generator. It seeds the approximation's draws too.
        start: Starting values by name. `initvals` is another name for it.
        callbacks: Functions of `(approx, losses, i)`, called after each iteration. StopIteration ends it.
        progressbar: Whether a fit that lasts shows its progress. `quiet=True` hides it too.
        cores: Threads; by default, one for each core. The result does not depend on it.
        reparameterize: Whether to work in the transport map's coordinates.
        include_transformed: Whether draws hold the unconstrained variables too.
        num_paths: The optimiser's paths, from dispersed starts, with which every method begins.
        num_elbo_draws: The draws by which their normals are compared.
        obj_n_mc: The fewest draws in ADVI's objective.
        importance_sampling: None keeps Pathfinder's draws as they are, and does not resample them.
        inf_kwargs: More of these arguments, in a dict.

    Ctrl-C stops the fit and returns the approximation so far.
    """
    if isinstance(n, str):  # pymc-extras takes the method first.
        n, method = 10_000, n
    given = {"model": model, "random_seed": random_seed, "start": start}
    for name, value in [*(inf_kwargs or {}).items(), ("start", unsupported.pop("initvals", None))]:
        if name not in given:
            unsupported[name] = value
        elif value is not None and given[name] is not None:
            raise TypeError(f"{name}= was given twice")
        elif value is not None:
            given[name] = value
    refuse_options(
        fit, {k: x for k, x in unsupported.items() if k not in HOW and x is not None}, _UNSUPPORTED
    )
    if isinstance(method, Inference):
        approx = method.approx
        if given["model"] not in (None, approx.model):
            raise ValueError(f"model= is not the model that this {type(method).__name__} was made for")
        given = method._given | {name: x for name, x in given.items() if x is not None}
    elif isinstance(method, str) and method.lower() in METHODS:
        approx = Approximation(method.lower(), _resolved(given["model"], "fit"))
    else:
        raise ValueError(f"method cannot be {method!r}{suggest(method, METHODS)}")
    if importance_sampling not in _RESAMPLING:
        raise ValueError(f"importance_sampling must be 'psis' or None, not {importance_sampling!r}")
    if not isinstance(reparameterize, bool | np.bool_):
        raise TypeError(f"reparameterize must be True or False, not {reparameterize!r}")
    options = Options(
        approx.method,
        checked_count("n", int(n) if isinstance(n, float) and n.is_integer() else n, 0),
        min(checked_count("cores", default_cores() if cores is None else cores, 1), _MOST_THREADS),
        bool(reparameterize),
        checked_count("num_paths", num_paths, 1, _MOST_PATHS),
        checked_count("obj_n_mc", 1 if obj_n_mc is None else obj_n_mc, 1, _MOST_DRAWS),
        checked_count("num_elbo_draws", num_elbo_draws, 1, _MOST_DRAWS),
        approx.method == "pathfinder" and _RESAMPLING[importance_sampling],
    )
    approx._show, approx._include_transformed = bool(progressbar) and not quiet, bool(include_transformed)
    _fill(approx, options, given["start"], seed_sequence(given["random_seed"]), _listed(callbacks))
    return approx


def _resolved(model: Any, needed_by: str) -> Any:
    if isinstance(model, Problem):
        return model
    return theirs if (theirs := pymc_model(model)) is not None else modelcontext(model, needed_by)


def _listed(callbacks: Any) -> Sequence[Any]:
    listed = callbacks if isinstance(callbacks, list | tuple) else [] if callbacks is None else [callbacks]
    for callback in listed:
        if not callable(callback) or isinstance(callback, type):
            raise TypeError(f"each callback must be a function of (approx, losses, i), not {callback!r}")
    return listed


def _fill(
    approx: Approximation,
    options: Options,
    start: Any,
    seed: np.random.SeedSequence,
    callbacks: Sequence[Any],
) -> None:
    front_end = front_end_for(approx.model, "fit").with_all_rows()
    for_start, for_fit, for_verdict, for_draws = seed.spawn(4)
    problem = front_end.problem(None, [start] * options.paths, for_start.spawn(options.paths), jacobian=True)
    approx._rng = np.random.default_rng(for_draws)

    def hold(run: Run) -> None:
        assert run.best is not None
        approx._hold(Fitted(*run.best, options.resamples, for_verdict), problem, front_end, run.losses)

    def watch(run: Run) -> None:
        if callbacks:
            hold(run)
        try:
            for callback in callbacks:
                callback(approx, approx.hist, len(run.losses))
        except StopIteration:
            raise Halt from None

    with explaining(front_end):
        run, was_interrupted = approximate(problem, front_end.guesses, options, for_fit, watch, approx._show)
    hold(run)
    try:
        if not was_interrupted:
            run.doubts += doubts_of(approx._fitted, options.method, approx._show)
    except KeyboardInterrupt:
        was_interrupted = True
    if was_interrupted:
        warn(f"The fit was interrupted after {len(run.losses):,} iterations. Check its pareto_k before use.")
    for doubt in run.doubts:
        warn(doubt, ConvergenceWarning)


class Inference:
    """A method and its model, whose `approx` can be handed to callbacks before the fit begins."""

    method: str

    def __init__(
        self,
        model: Any = None,
        random_seed: Any = None,
        start: Mapping[Any, Any] | None = None,
        **unsupported: Any,
    ) -> None:
        name = type(self).__name__
        refuse_options(Inference, {k: x for k, x in unsupported.items() if k not in HOW}, {}, name)
        self.approx = Approximation(self.method, _resolved(model, name))
        self._given = {"random_seed": random_seed, "start": start}
        self._options: dict[str, Any] | None = None

    @property
    def hist(self) -> np.ndarray:
        """The loss, which is minus the ELBO, after each iteration."""
        return self.approx.hist

    def fit(self, n: int = 10_000, score: Any = None, callbacks: Any = None, **options: Any) -> Approximation:
        """Fit `approx` and return it. `n`, `callbacks` and the `options` are `fit`'s; `score` is unused."""
        self._options = options | {"callbacks": callbacks}
        return fit(n, self, **self._options)

    def refine(self, n: int, progressbar: bool = True, **options: Any) -> None:
        """Fit again, with room for `n` more iterations, from where the last fit ended."""
        if self._options is None:
            raise TypeError("refine() goes on from a fit, so call fit() first")
        earlier, start = self.hist, self.approx._fitted.centre()
        options = self._options | options | {"progressbar": progressbar, "start": start}
        fit(n, self, **options)
        self.approx.hist = np.concatenate([earlier, self.hist[1:]])


class ADVI(Inference):
    """Independent normals, as `fit(method="advi")`. The other arguments are `fit`'s."""

    method = "advi"


class FullRankADVI(Inference):
    """A normal with a dense covariance, as `fit(method="fullrank_advi")`.

    The other arguments are `fit`'s.
    """

    method = "fullrank_advi"
