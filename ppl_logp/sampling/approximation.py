"""What `fit` returns."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ppl_logp.graph.walk import among
from ppl_logp.inference.approximation.fitted import Fitted
from ppl_logp.memory import ALWAYS_FITS, available_bytes, format_bytes
from ppl_logp.messages import refuse_options, suggest
from ppl_logp.problem import Problem
from ppl_logp.problem.front_end import FrontEnd
from ppl_logp.results import container, groups_in
from ppl_logp.results.multitrace import MultiTrace
from ppl_logp.samplers.settings import checked_count
from ppl_logp.sampling.front_ends import review
from ppl_logp.sampling.options import as_asked
from ppl_logp.seeds import generator


class Moment:
    """An array that follows the fit. `eval()` gives its present value, and NumPy takes it as it is."""

    def __init__(self, compute: Callable[[], np.ndarray]) -> None:
        self._compute = compute

    def eval(self) -> np.ndarray:
        return np.array(self._compute())

    get_value = eval

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self.eval(), dtype)

    def __repr__(self) -> str:
        return repr(self.eval())


class Approximation:
    """What `fit` returns: a distribution near the posterior, of the model and the data as they were then.

    `method` names how it was fitted. `hist` has the loss, which is minus the ELBO: at the start, after the
    optimiser's paths, and after each later step. `mean`, `std` and `cov` are of the continuous free variables
    on their unconstrained scales, flattened in order. Under a transport map or resampling they come from
    4,000 to 40,000 draws.
    """

    def __init__(self, method: str, model: Any) -> None:
        self.method, self.model, self.hist = method, model, np.zeros(0)
        self._fit: tuple[Fitted, Problem, FrontEnd] | None = None
        self._rng, self._include_transformed, self._show = np.random.default_rng(), False, True

    def _hold(self, fitted: Fitted, problem: Problem, front_end: FrontEnd, losses: list[float]) -> None:
        self._fit, self.hist = (fitted, problem, front_end), np.array(losses)

    @property
    def _fitted(self) -> Fitted:
        if self._fit is None:
            raise ValueError("the approximation has not been fitted yet: call fit() first")
        return self._fit[0]

    @property
    def pareto_k(self) -> float:
        """The tail shape of its importance ratios. Above 0.7, the approximation cannot be trusted."""
        return self._fitted.judged(self._show).pareto_k

    @property
    def elbo(self) -> float:
        """An estimate, from fresh draws, of its lower bound on the log evidence."""
        return self._fitted.judged(self._show).elbo

    @property
    def mean(self) -> Moment:
        """The flat vector of means. `.eval()` gives it as an array."""
        return Moment(lambda: self._fitted.moments[0])

    @property
    def std(self) -> Moment:
        """The flat vector of standard deviations. `.eval()` gives it as an array."""
        return Moment(lambda: self._fitted.moments[1])

    @property
    def cov(self) -> Moment:
        """The covariance matrix. `.eval()` gives it as an array."""

        def compute() -> np.ndarray:
            if (needed := 3 * 8 * self.ndim**2) > ALWAYS_FITS and needed > available_bytes():
                raise MemoryError(f"the covariance of {self.ndim:,} elements takes {format_bytes(needed)}")
            return self._fitted.covariance()

        return Moment(compute)

    @property
    def params(self) -> list[Moment]:
        """`mean` and `std`, which a callback can follow."""
        return [self.mean, self.std]

    @property
    def ndim(self) -> int:
        """The length of `mean`."""
        return self._fitted.ndim

    @property
    def mean_data(self) -> Any:
        """`mean`, as a Dataset."""
        return self._fitted.by_variable(self.mean.eval())

    @property
    def std_data(self) -> Any:
        """`std`, as a Dataset."""
        return self._fitted.by_variable(self.std.eval())

    def sample(
        self,
        draws: int = 500,
        *,
        random_seed: Any = None,
        var_names: Any = None,
        include_transformed: bool | None = None,
        return_inferencedata: bool = True,
        **unsupported: Any,
    ) -> Any:
        """`draws` of the free variables and Deterministics, as a result of one chain.

        Those that the model rules out are dropped. Without a seed, they follow from the fit's.
        `include_transformed` adds the unconstrained variables, and `return_inferencedata=False` gives a
        `MultiTrace`.
        """
        refuse_options(self.sample, unsupported, {})
        draws, fitted = checked_count("draws", draws, 1), self._fitted
        assert self._fit is not None
        _, problem, front_end = self._fit
        wants_values = self._include_transformed if include_transformed is None else include_transformed
        problem = as_asked(
            _recording(problem, var_names), {"include_transformed": wants_values or not return_inferencedata}
        )
        rng = self._rng if random_seed is None else generator(random_seed)
        groups = fitted.groups(problem, draws, rng, self._show)
        groups["posterior"].attrs["approximation"] = self.method
        if fitted.verdict:
            groups["posterior"].attrs["pareto_k"] = fitted.verdict.pareto_k
        result = container(groups)
        review(front_end, {"": result})
        return result if return_inferencedata else MultiTrace.of(groups_in(result))

    def __repr__(self) -> str:
        verdict = self._fit[0].verdict if self._fit else None
        judged = f", Pareto k {verdict.pareto_k:.2f}" if verdict else ""
        return f"<Approximation by {self.method}: {len(self.hist):,} iterations{judged}>"


def _recording(problem: Problem, var_names: Any) -> Problem:
    known = {x.name: x for x in problem.outputs}
    if var_names is None:
        # An output with an element for each row may be huge, and predictions on a batch could not use it.
        counts, lengths = {x.count for x in problem.batches}, {x.length for x in problem.batches}
        var_names = [
            k for k, x in known.items() if not (lengths & set(x.shape) and among([x.variable], counts))
        ]
        if len(var_names) == len(known):
            return problem
    listed = var_names if isinstance(var_names, list | tuple | set) else [var_names]
    if not (names := list(dict.fromkeys(str(getattr(x, "name", x)) for x in listed))):
        raise ValueError("var_names is empty, so there would be nothing to store")
    for name in set(names).difference(known):
        raise ValueError(
            f"var_names holds {name!r}, which is neither free nor a Deterministic{suggest(name, known)}"
        )
    return problem.cached(
        ("recording", *names), lambda: problem.rebuilt(outputs=tuple(known[x] for x in names))
    )


def sample_approx(approx: Approximation, draws: int = 100, include_transformed: bool = True) -> Any:
    """`approx.sample(draws, include_transformed=)`, as a function."""
    return approx.sample(draws, include_transformed=include_transformed)
