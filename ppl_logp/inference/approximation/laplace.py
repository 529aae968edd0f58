"""The normal with the density's mode and its curvature there.

Under a transport map the latent variables follow the scales, as in a nested Laplace approximation.
"""

from dataclasses import replace

import numpy as np

from ppl_logp.inference.approximation.curvature import precisions
from ppl_logp.inference.approximation.normal import Normal, matched_draws
from ppl_logp.inference.approximation.run import Run
from ppl_logp.inference.approximation.space import FitSpace

# A round costs the cube of the coordinates, so above so many there are fewer.
_MOST_ROUNDS, _LARGE, _ROUNDS_IF_LARGE = 10, 1000, 2
# Both in sds: the step of the Hessian's differences, and how near the mode is near enough.
_REACH, _NEAR = 1e-3, 1e-3


def laplace(run: Run, space: FitSpace, normal: Normal, pairs: int) -> None:
    """`normal` is a first guess. Each round whitens the next one's differences."""
    draws = matched_draws(run.rng, pairs, space.ndim)
    normal = normal.mean_field() if len(normal.basis) < space.ndim else normal
    for _ in range(_MOST_ROUNDS if space.ndim <= _LARGE else _ROUNDS_IF_LARGE):
        variances = np.square(normal.mean_field().scale)
        ascent = space.optimizer.climb(normal.mean, variances=variances, max_steps=run.most_iterations)
        normal = replace(normal, mean=ascent.position)
        values, vectors = precisions(space, normal, _REACH)
        if not values[0] > 1e-9 * max(values[-1], 1.0):
            direction = normal.colour(vectors[:, 0]) / normal.sd
            raise ValueError(
                f"the density has no smooth peak along {space.blamed(direction)}, so it has no Laplace "
                "approximation. If the posterior is proper, use method='advi'"
            )
        if len(normal.basis):
            normal = normal.times(vectors * values**-0.5)
        else:
            normal = replace(normal, basis=vectors.T, stretch=values**-0.5)
        step = normal.pull(ascent.slope)
        stepped = normal.moved(step)
        if space.logps(stepped.mean[None])[0] >= ascent.logp - space.log_excess - _NEAR**2:
            normal = stepped
        run.report(space, normal, space.elbo(normal, draws))
        if np.abs(step).max() < 10 * _NEAR and values[0] > 1e-6 and values[-1] < 1e3:
            return
    run.doubts.append(
        f"The density has no smooth peak in {space.blamed(normal.colour(step) / normal.sd)}, as at a kink, "
        "a bound or the neck of a funnel, so its curvature says little. Use method='advi'."
    )
