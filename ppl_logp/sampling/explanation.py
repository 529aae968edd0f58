"""`explain`: how a model's density is computed."""

from typing import Any

from ppl_logp.compiler.on_devices import DeviceFunction
from ppl_logp.graph.walk import among
from ppl_logp.hierarchy.maps import maps_of
from ppl_logp.problem import JointDensity
from ppl_logp.problem.scheme import scheme_of
from ppl_logp.sampling.front_ends import front_end_for


def explain(model: Any = None, backend: str = "llvm") -> str:
    """Each factor's route and cost, the transport maps, what is summed out or stepped, and the compiled sum.

    The model is ours, PyMC's or a Problem. A factor's cost is that of its value and gradient when it is
    compiled alone and with nothing summed out, so work that several share counts in each. With
    `backend="jax"`, the compiled sum is the program for JAX's devices.
    """
    if backend not in ("llvm", "jax"):
        raise ValueError(f"backend must be 'llvm' or 'jax', not {backend!r}.")
    front_end = front_end_for(model, "explain").with_all_rows()
    density, lines = front_end.problem(None, [None], [0], jacobian=True).density, []
    scheme = scheme_of(density)
    routes, by_value = getattr(front_end, "routes", {}), {x.value: x for x in density.free}
    for factor in density.factors:
        read = tuple(by_value[x] for x in among([factor.logp], by_value))
        cycles = JointDensity(read, (factor,)).value_and_grad().cost
        route = f"{routes[factor.label]}; " if factor.label in routes else ""
        lines.append(f"{factor.label}: {route}{cycles:,.0f} cycles")
    whole, maps = scheme.function, maps_of(scheme.moving)
    whole = DeviceFunction(whole) if backend == "jax" else whole
    choices = ["Coordinates that warm-up may choose, beside the model's own:" + " none" * (not maps)]
    choices += [line for each in maps for line in each.describe()]
    return "\n".join([*lines, f"All together: {whole.cost:,.0f} cycles", *choices, "", whole.explain()])
