"""From a model to its compiled density."""

from ppl_logp import compiler
from ppl_logp.model.entries import Free
from ppl_logp.model.factors import factors_of
from ppl_logp.model.registry import Registry
from ppl_logp.model.start import value_shapes
from ppl_logp.ops.variadic import sum_factors

__all__ = ["compile_value_and_grad"]


def _refuse_what_has_no_gradient(registry: Registry) -> None:
    if not (free := registry.of_kind(Free)):
        raise ValueError(
            "the model has no free variables: declare at least one distribution without observed="
        )
    for entry in free:
        if entry.dist.is_discrete:
            raise ValueError(
                f"{entry.label} is discrete and not observed, so it has no gradient. "
                "Sum it out with a Mixture: in place of z ~ Categorical(w) and y ~ Normal(mu[z], sigma), "
                "write ppl.Mixture('y', w, ppl.Normal.dist(mu, sigma), observed=y)"
            )


def compile_value_and_grad(
    registry: Registry, summation: str, backend: str, exclude: tuple[str, ...], jacobian: bool
) -> compiler.ValueGradFunction:
    def build() -> compiler.ValueGradFunction:
        _refuse_what_has_no_gradient(registry)
        logp = sum_factors(list(factors_of(registry, jacobian).values()), summation)
        shapes = value_shapes(registry)
        variables = [entry.value for entry in shapes]
        return compiler.ValueGradFunction(
            logp, variables, list(shapes.values()), exclude=exclude, backend=backend
        )

    key = ("value and gradient", summation, backend, exclude, jacobian)
    if not registry.cached(key, build).is_current():  # A CustomDist may read a shared variable of its own.
        registry.forget()
    return registry.cached(key, build)
