"""PyMC's random variables as our distributions, wherever the two densities are the same."""

from collections.abc import Callable
from typing import Any

import pymc
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant, Variable, equal_computations
from pytensor.tensor import TensorVariable
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random.op import RandomVariable

from ppl_logp import distributions as ours
from ppl_logp.distributions import Distribution
from ppl_logp.distributions.constants import constant_value
from ppl_logp.from_pymc.graphs import Graphs
from ppl_logp.from_pymc.transforms import finite_bound
from ppl_logp.graph.walk import ordered_nodes

#: Our name for each parameter of the random variable, in PyMC's order.
_PLAIN = {
    "AsymmetricLaplace": "b kappa mu",
    "Bernoulli": "p",
    "Beta": "alpha beta",
    "BetaBinomial": "n alpha beta",
    "Binomial": "n p",
    "Cauchy": "alpha beta",
    "DiracDelta": "c",
    "Dirichlet": "a",
    "DirichletMultinomial": "n a",
    "DiscreteUniform": "lower upper",
    "DiscreteWeibull": "q beta",
    "Flat": "",
    "Geometric": "p",
    "Gumbel": "mu beta",
    "HalfCauchy": "beta",
    "HalfFlat": "",
    "HalfStudentT": "nu sigma",
    "InverseGamma": "alpha beta",
    "Kumaraswamy": "a b",
    "Laplace": "mu b",
    "LogNormal": "mu sigma",
    "Logistic": "mu s",
    "MatrixNormal": "mu rowchol colchol",
    "Moyal": "mu sigma",
    "Multinomial": "n p",
    "Normal": "mu sigma",
    "Pareto": "alpha m",
    "Poisson": "mu",
    "PolyaGamma": "h z",
    "Rice": "b sigma",
    "SkewNormal": "mu sigma alpha",
    "SkewStudentT": "a b mu sigma",
    "StudentT": "nu mu sigma",
    "Triangular": "lower c upper",
    "Uniform": "lower upper",
    "VonMises": "mu kappa",
    "Wald": "mu lam alpha",
    "Weibull": "alpha beta",
    "Wishart": "nu scale_chol",
}
_DIFFERENT = {
    "ExGaussian": "PyMC's is a normal wherever nu is under a twentieth of sigma",
    "ICAR": "PyMC's is not normalised in sigma",
}
if tuple(map(int, pymc.__version__.split(".")[:2])) < (6, 4):
    _DIFFERENT |= dict.fromkeys(["LKJCorr", "LKJCholeskyCov"], "PyMC's had another density before 6.4")


class NotOursError(ValueError):
    """We have no distribution with this variable's density."""


class CAR(ours.CAR):
    """PyMC's leaves out the constant that depends on W alone."""

    def _log_constant(self, degrees: TensorVariable) -> Any:
        return 0.0


def _operands(x: Variable, name: str) -> list[Variable]:
    """The inputs of the Op that made `x`, if it is of the class so named, and otherwise none."""
    op = x.owner and x.owner.op
    op = getattr(op, "scalar_op", getattr(op, "core_op", op))
    return [unpadded(each) for each in x.owner.inputs] if type(op).__name__ == name else []


def unpadded(x: Variable) -> Variable:
    """Without the leading axes of length 1 that PyTensor adds to an operand."""
    while x.owner and isinstance(x.owner.op, DimShuffle) and x.owner.op.is_left_expand_dims:
        x = x.owner.inputs[0]
    return x


def _untransposed(draw: Variable) -> Variable:
    """`pymc.dims` puts the axes of a draw in order. Where it can, this puts those of the parameters so."""
    if not (isinstance(draw.owner.op, DimShuffle) and (node := draw.owner.inputs[0].owner)):
        return draw
    if not isinstance(node.op, RandomVariable) or node.op.ndim_supp or any(node.op.ndims_params):
        return draw
    parameters = [x.dimshuffle(draw.owner.op.new_order) for x in node.op.dist_params(node)]
    return node.op.make_node(node.op.rng_param(node), None, *parameters).default_output()


def _is_number(x: Variable, number: float) -> bool:
    return (known := constant_value(x)) is not None and bool((known == number).all())


class Reader:
    """Reads one variable's cut graph. `label` names it in errors."""

    def __init__(self, graphs: Graphs, label: str) -> None:
        self._graphs, self._label = graphs, label

    def parameter(self, x: Variable) -> TensorVariable:
        return self._graphs.native(unpadded(x), self._label)

    def distribution(self, draw: Variable, shape: tuple[int, ...] | None = None) -> Distribution:
        name, arguments = self._read(_untransposed(unpadded(draw)).owner)
        label, family = f"{name} {self._label}", CAR if name == "CAR" else getattr(ours, name)
        return family._build(label, (), arguments | {"shape": shape}, in_model=False)

    def _read(self, node: Apply) -> tuple[str, dict[str, Any]]:
        name = family_of(node.op)
        if isinstance(node.op, pymc.Simulator.rv_type):  # Each has a class of its own.
            return self._simulator(node.op, *node.op.dist_params(node))
        if name in _PLAIN:
            return name, self._named(_PLAIN[name], *node.op.dist_params(node))
        if name in _DIFFERENT or name not in _READERS:
            raise NotOursError(_DIFFERENT.get(name, "it is not one of our families"))
        inputs = node.inputs if name == "Truncated" else node.op.dist_params(node)
        return _READERS[name](self, node.op, *map(unpadded, inputs))

    def _named(self, names: str, *values: Variable) -> dict[str, Any]:
        return dict(zip(names.split(), map(self.parameter, values), strict=True))

    def _bounds(self, lower: Variable, upper: Variable) -> dict[str, Any]:
        return {name: finite_bound(x) for name, x in self._named("lower upper", lower, upper).items()}

    def _whole_number(self, x: Variable) -> int:
        if (known := constant_value(self.parameter(x))) is None:
            raise NotOursError("its size is not a constant")
        return int(known.item())

    def _simulator(self, op: Any, *params: Variable) -> Any:
        """Its function gets the parameters with the axes that PyMC gives them."""
        return "Simulator", {
            "fn": op.rng_fn,
            "params": [self._graphs.native(x, self._label) for x in params],
            "distance": op.distance,
            "sum_stat": op.sum_stat,
            "epsilon": self.parameter(self._graphs.cut([op.epsilon])[0]),
            "ndim_supp": op.ndim_supp,
            "dtype": op.dtype,
        }

    def _half_normal(self, op: Any, location: Variable, sigma: Variable) -> Any:
        if not _is_number(location, 0):
            raise NotOursError("it does not start at zero")
        return "HalfNormal", self._named("sigma", sigma)

    def _rate(self, scale: Variable) -> TensorVariable:
        rates = _operands(scale, "Reciprocal")
        return self.parameter(rates[0]) if rates else 1 / self.parameter(scale).astype("float64")

    def _exponential(self, op: Any, scale: Variable) -> Any:
        has_rate = _operands(scale, "Reciprocal")
        return "Exponential", {"lam": self._rate(scale)} if has_rate else self._named("scale", scale)

    def _gamma(self, op: Any, alpha: Variable, scale: Variable) -> Any:
        return "Gamma", {"alpha": self.parameter(alpha), "beta": self._rate(scale)}

    def _truncated_normal(self, op: Any, mu: Variable, sigma: Variable, *bounds: Variable) -> Any:
        return "TruncatedNormal", self._named("mu sigma", mu, sigma) | self._bounds(*bounds)

    def _hypergeometric(self, op: Any, *counts: Variable) -> Any:
        good, bad, n = (self.parameter(x).astype("float64") for x in counts)
        return "HyperGeometric", {"N": good + bad, "k": good, "n": n}

    def _negative_binomial(self, op: Any, n: Variable, p: Variable) -> Any:
        """PyMC turns a mean into p, from which it cannot be had back to full precision."""
        for node in ordered_nodes([p], [n])[::-1][:6]:
            for mu in map(unpadded, node.inputs):
                is_array = isinstance(mu, TensorVariable)
                if is_array and equal_computations([pymc.NegativeBinomial.get_n_p(mu, n)[1]], [p]):
                    return "NegativeBinomial", self._named("mu alpha", mu, n)
        return "NegativeBinomial", self._named("n p", n, p)

    def _categorical(self, op: Any, p: Variable) -> Any:
        """An OrderedLogistic is known by the differences of sigmoids that PyMC builds for it."""
        plain = (_operands(p, "ViewOp") or _operands(p, "Identity") or [p])[0]
        sigmoids = (node for node in ordered_nodes([plain])[::-1] if _operands(node.outputs[0], "Sigmoid"))
        if (node := next(sigmoids, None)) and (terms := _operands(node.inputs[0], "Sub")):
            cutpoints, column = terms
            for eta in [column[0], *_operands(column, "DimShuffle")] if column.ndim else [column]:
                if equal_computations([pymc.OrderedLogistic.compute_p(eta, cutpoints)], [plain]):
                    return "OrderedLogistic", self._named("eta cutpoints", eta, cutpoints)
        return "Categorical", self._named("p", p)

    def _centre_and_matrix(self, name: str, mu: Variable, matrix: Variable) -> dict[str, Any]:
        """PyMC makes a covariance of `tau` or `chol`, and stretches `mu` to its rows."""
        stretched = _operands(mu, "Second")
        if stretched and matrix in (
            x for node in ordered_nodes(stretched[:1], [matrix]) for x in node.inputs
        ):
            mu = stretched[1]
        if inverse := _operands(matrix, "MatrixInverse"):
            return self._named("mu tau", mu, inverse[0])
        chol, transposed = _operands(matrix, "Dot") or (matrix, matrix)
        if getattr(chol.tag, "lower_triangular", False) and equal_computations([chol.mT], [transposed]):
            return self._named("mu chol", mu, chol)
        return self._named(f"mu {name}", mu, matrix)

    def _mv_normal(self, op: Any, mu: Variable, cov: Variable) -> Any:
        return "MvNormal", self._centre_and_matrix("cov", mu, cov)

    def _kronecker_normal(self, op: Any, mu: Variable, sigma: Variable, *factors: Variable) -> Any:
        noise = {"sigma": abs(self.parameter(sigma)), "covs": [self.parameter(x) for x in factors]}
        return "KroneckerNormal", self._named("mu", mu) | noise

    def _car(self, op: Any, mu: Variable, W: Variable, alpha: Variable, tau: Variable, _: Variable) -> Any:
        if (sparse := _operands(W, "DenseFromSparse")) and isinstance(sparse[0], Constant):
            W = sparse[0]
        return "CAR", self._named("mu W alpha tau", mu, W, alpha, tau)

    def _stick_breaking(self, op: Any, alpha: Variable, breaks: Variable) -> Any:
        return "StickBreakingWeights", self._named("alpha", alpha) | {"K": self._whole_number(breaks)}

    def _interpolated(self, op: Any, points: Variable, heights: Variable, masses: Variable) -> Any:
        return "Interpolated", self._named("x_points pdf_points", points, heights)

    def _mv_student_t(self, op: Any, nu: Variable, mu: Variable, scale: Variable) -> Any:
        return "MvStudentT", self._named("nu", nu) | self._centre_and_matrix("scale", mu, scale)

    def _zero_sum_normal(self, op: Any, sigma: Variable, support_shape: Variable) -> Any:
        return "ZeroSumNormal", self._named("sigma", sigma) | {"n_zerosum_axes": op.ndim_supp}

    def _lkj_corr(self, op: Any, n: Variable, eta: Variable) -> Any:
        return "LKJCorr", self._named("eta", eta) | {"n": self._whole_number(n)}

    def _lkj_cholesky_cov(self, op: Any, n: Variable, eta: Variable, sd: Variable) -> Any:
        parts = {"n": self._whole_number(n), "sd_dist": self.distribution(sd)}
        return "LKJCholeskyCov", self._named("eta", eta) | parts

    def _censored(self, op: Any, base: Variable, *bounds: Variable) -> Any:
        return "Censored", {"dist": self.distribution(base)} | self._bounds(*bounds)

    def _truncated(self, op: Any, *inputs: Variable) -> Any:
        base = op.base_rv_op.make_node(*inputs[:-2]).default_output()
        return "Truncated", {"dist": self.distribution(base)} | self._bounds(*inputs[-2:])

    def _mixture(self, op: Any, w: Variable, *parts: Variable) -> Any:
        if len(parts) == 2 and family_of(parts[0].owner.op) == "DiracDelta":
            return self._with_zeros("ZeroInflated", w, parts[0], parts[1].owner)
        components = list(map(self.distribution, parts))
        if not all(x.is_discrete for x in components) and any(x.name == "DiracDelta" for x in components):
            raise NotOursError("it has a point mass")
        return "Mixture", self._named("w", w) | {"comp_dists": components if parts[1:] else components[0]}

    def _hurdle(self, op: Any, w: Variable, zero: Variable, rest: Variable) -> Any:
        node = rest.owner
        if family_of(node.op) == "Truncated":
            node = node.op.base_rv_op.make_node(*node.inputs[:-2])
        return self._with_zeros("Hurdle", w, zero, node)

    def _with_zeros(self, kind: str, w: Variable, zero: Variable, rest: Apply) -> Any:
        name, arguments = self._read(rest)
        last = [x for x in w.owner.inputs if isinstance(x, TensorVariable)][-1] if w.owner else w
        psi = next(iter(_operands(last, "DimShuffle")), last)
        is_pair = equal_computations([pt.stack([1 - psi, psi], axis=-1)], [w])
        if not (is_pair and _is_number(zero.owner.inputs[-1], 0) and hasattr(ours, kind + name)):
            raise NotOursError("it has a point mass")
        return kind + name, self._named("psi", psi) | arguments

    def _random_walk(self, op: Any, first: Variable, step: Variable, steps: Variable) -> Any:
        return "RandomWalk", {
            "init_dist": self.distribution(first),
            "innovation_dist": self.distribution(step),
        }

    def _autoregression(self, op: Any, rho: Variable, sigma: Variable, first: Variable, steps: Any) -> Any:
        form = {"init_dist": self.distribution(first), "constant": op.constant_term, "ar_order": op.ar_order}
        return "AR", self._named("rho sigma", rho, sigma) | form

    def _garch(self, op: Any, *inputs: Variable) -> Any:
        return "GARCH11", self._named("omega alpha_1 beta_1 initial_vol", *inputs[:4])

    def _euler_maruyama(self, op: Any, first: Variable, steps: Variable, *parameters: Variable) -> Any:
        equation = {"dt": op.dt, "sde_fn": op.sde_fn, "sde_pars": list(map(self.parameter, parameters))}
        return "EulerMaruyama", equation | {"init_dist": self.distribution(first)}

    def _markov_chain(self, op: Any, table: Variable, steps: Variable, first: Variable) -> Any:
        form = {"n_lags": op.n_lags, "time_varying_P": getattr(op, "time_varying_P", False)}
        return "DiscreteMarkovChain", self._named("P", table) | form | {"init_dist": self.distribution(first)}


_READERS: dict[str, Callable[..., tuple[str, dict[str, Any]]]] = {
    "AR": Reader._autoregression,
    "CAR": Reader._car,
    "Categorical": Reader._categorical,
    "Censored": Reader._censored,
    "DiscreteMarkovChain": Reader._markov_chain,
    "EulerMaruyama": Reader._euler_maruyama,
    "Exponential": Reader._exponential,
    "GARCH11": Reader._garch,
    "Gamma": Reader._gamma,
    "HalfNormal": Reader._half_normal,
    "Hurdle": Reader._hurdle,
    "HyperGeometric": Reader._hypergeometric,
    "Interpolated": Reader._interpolated,
    "KroneckerNormal": Reader._kronecker_normal,
    "LKJCholeskyCov": Reader._lkj_cholesky_cov,
    "LKJCorr": Reader._lkj_corr,
    "Mixture": Reader._mixture,
    "MvNormal": Reader._mv_normal,
    "MvStudentT": Reader._mv_student_t,
    "NegativeBinomial": Reader._negative_binomial,
    "RandomWalk": Reader._random_walk,
    "StickBreakingWeights": Reader._stick_breaking,
    "Truncated": Reader._truncated,
    "TruncatedNormal": Reader._truncated_normal,
    "ZeroSumNormal": Reader._zero_sum_normal,
}
# The Ops of these have no public class, so an instance tells.
_EXAMPLES = {
    "Hurdle": lambda: pymc.HurdleGamma.dist(0.5, 1, 1),
    "LKJCholeskyCov": lambda: pymc.LKJCholeskyCov.dist(1, 2, pymc.HalfNormal.dist(), compute_corr=False),
}
# The Ops of other packages go by name, so that those need not be imported.
_ELSEWHERE = {"pymc_extras.distributions.timeseries.DiscreteMarkovChainRV": "DiscreteMarkovChain"}
_FAMILIES = {
    getattr(pymc, name).rv_type: name
    for name in (*_PLAIN, *_READERS, *_DIFFERENT)
    if name not in (*_EXAMPLES, *_ELSEWHERE.values())
}


def family_of(op: Any) -> str:
    """PyMC's name for the family that an Op draws from, if we know it. A subclass may be another."""
    if type(op) not in _FAMILIES and type(op).__module__.startswith("pymc."):
        for name, example in _EXAMPLES.items():
            if name in type(op).__name__ and type(op) is type(example().owner.op):
                _FAMILIES[type(op)] = name
    return _FAMILIES.get(type(op)) or _ELSEWHERE.get(f"{type(op).__module__}.{type(op).__name__}", "")
