"""What to tell someone who asks the package for a name that only PyMC has."""

from difflib import get_close_matches
from typing import Any, NoReturn

_ADVICE = {
    "MutableData ConstantData": "use Data",
    "Bound": "use Truncated",
    "ode": "write a fixed-step solver with pytensor.scan",
    "Metropolis Slice DEMetropolis DEMetropolisZ BinaryGibbsMetropolis CategoricalGibbsMetropolis": (
        "the steps are NUTS and HMC; sum a discrete variable out with Mixture"
    ),
    "fit ADVI FullRankADVI Minibatch sample_smc Simulator": "models are fitted with sample or find_MAP",
    "Wishart WishartBartlett": "use LKJCholeskyCov",
    "MvStudentTRandomWalk": "use RandomWalk with MvStudentT steps",
    "CAR DiracDelta EulerMaruyama Interpolated KroneckerNormal OrderedMultinomial PolyaGamma "
    "StickBreakingWeights": "write the density with CustomDist or Potential",
    "floatX intX": "leave it out, since every input becomes float64 or int64",
    "summary loo compare hdi ess rhat plot_trace plot_posterior plot_forest plots": "take it from ArviZ",
    "stats": "compute_log_likelihood is at the top level, and the rest is in ArviZ",
}


def refuse_name(name: str, namespace: dict[str, Any]) -> NoReturn:
    """Raise the AttributeError for a name that the package's `namespace` lacks."""
    advice = next((text for names, text in _ADVICE.items() if name in names.split()), None)
    if advice is None and name in namespace["math"].__all__:
        advice = f"use ppl_logp.math.{name}"
    if advice is None and (guesses := get_close_matches(name, namespace["__all__"], 1, cutoff=0.8)):
        advice = f"did you mean {guesses[0]!r}?"
    raise AttributeError(f"module 'ppl_logp' has no attribute {name!r}" + (f": {advice}" if advice else ""))
