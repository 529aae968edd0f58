"""Rules that keep a probability's distance from zero and one, under a name for each family of functions."""

import math

import pytensor.scalar as ps
from pytensor.graph.basic import Apply, Variable

from ppl_logp.compiler.rewrites.build import call, fold
from ppl_logp.compiler.rewrites.canonical import minus
from ppl_logp.compiler.rewrites.graph import Graph
from ppl_logp.compiler.rewrites.match import SUMS, find, name_of, negated, number_of
from ppl_logp.compiler.rewrites.rule import LIMIT, Rule, rule
from ppl_logp.compiler.rewrites.saturation import Atom, PolynomialReader, first_saturating, product_of
from ppl_logp.ops import special

__all__ = ["RULES", "cdf_difference", "may_round_to_one"]

_LOGISTIC, _NORMAL, _EXPONENTIAL = ("Sigmoid", "Tanh"), ("Erf", "Erfc"), ("Exp", "Expm1")


def may_round_to_one(graph: Graph, p: Variable) -> bool:
    """Whether `1 - p` vanishes where the functions in `p` saturate."""
    return bool(first_saturating(p)) and PolynomialReader(graph).factorise(p, 1, -1).vanishes


def _without_cancellation(reader: PolynomialReader, node: Apply) -> Variable | None:
    found = reader.factorise(node.outputs[0])
    # `1 - p` is a complement. `a * b - 1` seldom is, and to interpolate it would only cost time.
    is_wanted = found.rest is None or (number_of(node.inputs[0]) or 0) > 0 or name_of(node) != "Sub"
    return found.built() if found.vanishes and is_wanted else None


def _log(reader: PolynomialReader, node: Apply) -> Variable | None:
    found = reader.factorise(node.inputs[0])
    scale, logs, others = found.scale, [], []
    for name, x in found.atoms:
        if name == "Sigmoid":
            logs.append(call(ps.neg, call(ps.softplus, minus(x))))
        elif name == "Erfc":
            scale *= 2
            logs.append(call(special.log_ndtr.scalar_op, call(ps.mul, x, -math.sqrt(2))))
        elif name == "Exp" and find(x, "xlogy", "Sum"):  # A power or a product that was read as one.
            logs.append(x)
        elif name == "Expm1" and len(found.atoms) == 1 and scale < 0 and found.rest is None:
            scale *= -1
            logs.append(call(ps.log1mexp, x))
        else:
            others.append(Atom(name, x))
    if not logs:
        return None
    if isinstance(rest := found._replace(scale=scale, atoms=others).built(), Variable):
        logs.append(call(ps.log, rest))
    elif rest != 1:
        logs.append(math.log(rest) if rest > 0 else math.nan)
    return fold(ps.add, logs)


def _log1p(reader: PolynomialReader, node: Apply) -> Variable | None:
    (x,) = node.inputs
    found = reader.factorise(x, 1)
    if not found.vanishes or _is_chosen_below_half(reader.graph, node):
        return None
    logarithm, names = call(ps.log, found.built()), [atom.name for atom in found.atoms]
    # Near x = 0 the digits of log1p are kept only by a sum of logs that are each exact, and of one sign.
    are_exact = names == ["Expm1"] or {"Erf", "Tanh", "Expm1"}.isdisjoint(names)
    if are_exact and found.rest is None and abs(found.scale) * 2 ** names.count("Erfc") <= 1:
        return logarithm
    return call(ps.switch, call(ps.gt, x, -0.5), call(ps.log1p, call(ps.maximum, x, -0.5)), logarithm)


def _is_chosen_below_half(graph: Graph, node: Apply) -> bool:
    """Whether `log1p(-p)` is the branch of a switch on `p < 0.5`, where nothing cancels."""
    switch = graph.sole_reader(node.outputs[0])
    if switch is None or name_of(switch) != "Switch" or switch.inputs[1].owner is not node:
        return False
    test, p = switch.inputs[0].owner, negated(*node.inputs)
    return name_of(test) == "LT" and test.inputs[0] is p and number_of(test.inputs[1]) == 0.5


def _named(name: str, family: tuple[str, ...], tracks: tuple[str, ...], summary: str) -> Rule:
    def transform(graph: Graph, node: Apply) -> Variable | None:
        step = {"Log": _log, "Log1p": _log1p}.get(name_of(node) or "")
        if not (step or any(map(number_of, node.inputs))):
            return None
        if first_saturating(node.inputs[0] if step else node.outputs[0]) not in family:
            return None
        return (step or _without_cancellation)(PolynomialReader(graph), node)

    return Rule(name, summary, LIMIT, frozenset(tracks), transform)


_SUMS = ("Sub", *SUMS)
RULES = (
    _named("log_sigmoid", _LOGISTIC, ("Log",), "`log(sigmoid(x))` becomes `-softplus(-x)`."),
    _named("log_one_minus_sigmoid", _LOGISTIC, ("Log1p",), "`log1p(-sigmoid(x))` becomes `-softplus(x)`."),
    _named("log_normal_cdf", _NORMAL, ("Log", "Log1p"), "The log of either normal tail becomes `log_ndtr`."),
    _named("log_one_minus_exp", _EXPONENTIAL, ("Log", "Log1p"), "`log1p(-exp(x))` becomes `log1mexp(x)`."),
    _named("one_minus_sigmoid", _LOGISTIC, _SUMS, "`1 - sigmoid(x)` becomes `sigmoid(-x)`."),
    _named("one_minus_erf", _NORMAL, _SUMS, "`1 - erf(x)` becomes `erfc(x)`."),
    _named("exp_minus_one", _EXPONENTIAL, _SUMS, "`exp(x) - 1` becomes `expm1(x)`."),
)


@rule("Log", valid=LIMIT)
def cdf_difference(graph: Graph, node: Apply) -> Variable | None:
    """In `log(F(b) - F(a))`, for a logistic or normal cdf, the smaller tails are subtracted."""
    reader = PolynomialReader(graph)
    found = reader.read(node.inputs[0]) if first_saturating(node.inputs[0]) in ("Sigmoid", "Erfc") else {}
    if list(map(len, found)) != [1, 1] or sum(found.values()) != 0:
        return None
    (name, b), (other, a) = (reader.atoms[i] for (i,) in found)
    if name != other or name not in ("Sigmoid", "Erfc"):
        return None
    sign = call(ps.switch, call(ps.gt if name == "Sigmoid" else ps.lt, call(ps.add, a, b), 0), -1, 1)
    upper, lower = (Atom(name, call(ps.mul, sign, x)).built() for x in (b, a))
    return call(ps.log, product_of([next(iter(found.values())), sign, call(ps.sub, upper, lower)]))
