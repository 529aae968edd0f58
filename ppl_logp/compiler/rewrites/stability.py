"""Rules that turn plain formulas into ones that keep their digits, in value and gradient."""

import math

import numpy as np
import pytensor.scalar as ps
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.linalg.summary import Det, SLogDet
from pytensor.tensor.special import log_softmax

from ppl_logp.compiler.rewrites.build import broadcast, call, fold, to_float, typed
from ppl_logp.compiler.rewrites.canonical import minus
from ppl_logp.compiler.rewrites.graph import Graph
from ppl_logp.compiler.rewrites.match import (
    PRODUCTS,
    SUMS,
    Match,
    argument_of,
    beside,
    find,
    first_piece,
    name_of,
    negated,
    number_of,
    reduced_axes,
)
from ppl_logp.compiler.rewrites.rule import LIMIT, Rule, rule
from ppl_logp.compiler.rewrites.saturation import (
    Atom,
    Factorised,
    PolynomialReader,
    first_saturating,
    product_of,
)
from ppl_logp.ops import special
from ppl_logp.ops.variadic import VariadicProduct, VariadicSum

_LOGISTIC, _NORMAL, _EXPONENTIAL = ("Sigmoid", "Tanh", "Share"), ("Erf", "Erfc"), ("Exp", "Expm1")


def _may_round_to_one(graph: Graph, p: Variable) -> bool:
    """Whether `1 - p` vanishes where the functions in `p` saturate."""
    return bool(first_saturating(p)) and PolynomialReader(graph).factorise(p, 1, -1).vanishes


def _without_cancellation(reader: PolynomialReader, node: Apply) -> Variable | None:
    found = reader.factorise(node.outputs[0])
    # `1 - p` is a complement. `a * b - 1` seldom is, and to interpolate it would only cost time.
    is_wanted = found.rest is None or (number_of(node.inputs[0]) or 0) > 0 or name_of(node) != "Sub"
    return found.built() if found.vanishes and is_wanted else None


def _log(reader: PolynomialReader, node: Apply) -> Variable | None:
    return _sum_of_logs(reader.factorise(node.inputs[0]))


def _sum_of_logs(found: Factorised) -> Variable | None:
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
    are_exact = names == ["Expm1"] or {"Erf", "Tanh", "Expm1", "Rest"}.isdisjoint(names)
    if are_exact and found.rest is None and abs(found.scale) * 2 ** names.count("Erfc") <= 1:
        # Left to the rule for `log`, the digits would be lost where that rule is turned off.
        return logarithm if (exact := _sum_of_logs(found)) is None else exact
    return call(ps.switch, call(ps.gt, x, -0.5), call(ps.log1p, call(ps.maximum, x, -0.5)), logarithm)


def _is_chosen_below_half(graph: Graph, node: Apply) -> bool:
    """Whether `log1p(-p)` is the branch of a switch on `p < 0.5`, where nothing cancels."""
    switch = graph.sole_reader(node.outputs[0])
    if switch is None or name_of(switch) != "Switch" or switch.inputs[1].owner is not node:
        return False
    test, p = switch.inputs[0].owner, negated(*node.inputs)
    return name_of(test) == "LT" and test.inputs[0] is p and number_of(test.inputs[1]) == 0.5


def _named(name: str, family: tuple[str, ...], tracks: tuple[str, ...], summary: str) -> Rule:
    """A rule that keeps a probability's distance from zero and one, for one family of functions."""

    def transform(graph: Graph, node: Apply) -> Variable | None:
        step = {"Log": _log, "Log1p": _log1p}.get(name_of(node) or "")
        if not (step or any(map(number_of, node.inputs))):
            return None
        if first_saturating(node.inputs[0] if step else node.outputs[0]) not in family:
            return None
        return (step or _without_cancellation)(PolynomialReader(graph), node)

    return Rule(name, summary, LIMIT, frozenset(tracks), transform)


_SUMS = ("Sub", *SUMS)
_SATURATION_RULES = (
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


def _from_one(x: Variable) -> Variable | None:
    """`y` such that `x` is `1 - y`."""
    match = find(x, "Sub")
    if match is not None and number_of(match.node.inputs[0]) == 1:
        return match.moved(match.node.inputs[1])
    term = beside(x, SUMS, 1)
    return None if term is None else negated(term)


def _beside_one(x: Variable) -> tuple[Match, list[Variable]] | None:
    """The sum behind `x` and its other terms, if just one of its terms is the number 1."""
    match = find(x, *SUMS)
    terms = match.node.inputs if match else []
    rest = [term for term in terms if number_of(term) != 1]
    return (match, rest) if match and rest and len(rest) == len(terms) - 1 else None


def _log1p_of_terms(match: Match, terms: list[Variable]) -> Variable:
    floats = [to_float(term) for term in terms]
    return call(ps.log1p, match.moved(broadcast(VariadicSum(), floats, "float64") if terms[1:] else terms[0]))


@rule("Log", valid=LIMIT)
def log_one_plus(graph: Graph, node: Apply) -> Variable | None:
    """`log(1 + x)` becomes `log1p(x)`, and `log(1 - x)` becomes `log1p(-x)`."""
    if (x := _from_one(node.inputs[0])) is not None:
        return call(ps.log1p, minus(x))
    if (found := _beside_one(node.inputs[0])) is None:
        return None
    match, rest = found
    is_added_last = len(rest) == 1 or number_of(match.node.inputs[-1]) == 1
    return _log1p_of_terms(match, rest) if is_added_last or all(find(x, "Exp") for x in rest) else None


@rule("Log", valid=LIMIT)
def log_one_plus_terms(graph: Graph, node: Apply) -> Variable | None:
    """`log(1 + a + b)` becomes `log1p(a + b)`, except near zero, where `a` may cancel the 1 and leave `b`."""
    (total,) = node.inputs
    if (found := _beside_one(total)) is None or len(found[1]) == 1:
        return None
    return call(ps.switch, call(ps.lt, total, 0.5), call(ps.log, total), _log1p_of_terms(*found))


def _log_of_exps(x: Variable) -> Variable | None:
    """`log(x)`, if `x` is an exponential or a sum of them."""
    if (exponent := argument_of(x, "Exp")) is not None:
        return exponent
    match = find(x, *SUMS)
    if match is None or not all(find(term, "Exp") for term in match.node.inputs):
        return None
    exponents = [argument_of(term, "Exp") for term in match.node.inputs]
    return match.moved(fold(special.logaddexp.scalar_op, exponents))


@rule("Log1p", valid=LIMIT)
def log1p_exp(graph: Graph, node: Apply) -> Variable | None:
    """`log1p(exp(x))` becomes `softplus(x)`."""
    x = _log_of_exps(node.inputs[0])
    return None if x is None else call(ps.softplus, x)


@rule("Log", valid=LIMIT)
def log_exp(graph: Graph, node: Apply) -> Variable | None:
    """`log(exp(x))` becomes `x`."""
    return argument_of(node.inputs[0], "Exp")


@rule("Log1p", valid=LIMIT)
def log_of_complement(graph: Graph, node: Apply) -> Variable | None:
    """`log1p(-(1 - q))` becomes `log(q)`, and `log1p(expm1(x))` becomes `x`."""
    excess = node.inputs[0]
    if (p := negated(excess)) is not None:
        if (q := _from_one(p)) is not None and not _may_round_to_one(graph, q):
            return call(ps.log, to_float(q))
        excess = negated(p)
    return None if excess is None else argument_of(excess, "Expm1")


@rule("Log", valid="As `log_exp`; a negative `c` gives NaN even where the product would round to zero.")
def log_scaled_exp(graph: Graph, node: Apply) -> Variable | None:
    """`log(c * exp(x))` becomes `log(c) + x`, and likewise for `exp(x) / c` and `c / exp(x)`."""
    match = find(node.inputs[0], *PRODUCTS, "TrueDiv")
    factors = match.node.inputs if match else []
    exponents = [argument_of(factor, "Exp") for factor in factors]
    if match is None or all(x is None for x in exponents):
        return None
    if name_of(match.node) == "TrueDiv":
        logs = [call(ps.log, c) if x is None else x for c, x in zip(factors, exponents, strict=True)]
        return match.moved(call(ps.sub, *logs))
    terms = [x for x in exponents if x is not None]
    if rest := [to_float(c) for c, x in zip(factors, exponents, strict=True) if x is None]:
        terms.append(call(ps.log, broadcast(VariadicProduct(), rest, "float64") if rest[1:] else rest[0]))
    return match.moved(broadcast(VariadicSum(), terms, "float64"))


@rule("Log", valid=LIMIT)
def log_of_softmax(graph: Graph, node: Apply) -> Variable | None:
    """`log(softmax(x))` becomes `log_softmax(x)`."""
    match = find(node.inputs[0], "Softmax")
    if match is None:
        return None
    return match.moved(log_softmax(to_float(match.node.inputs[0]), axis=reduced_axes(match.node)))


@rule("Log", valid=LIMIT)
def log_add_exp(graph: Graph, node: Apply) -> Variable | None:
    """`log(exp(a) + exp(b))` becomes `logaddexp(a, b)`."""
    return _log_of_exps(node.inputs[0]) if find(node.inputs[0], *SUMS) else None


@rule("Log", valid=LIMIT)
def log_diff_exp(graph: Graph, node: Apply) -> Variable | None:
    """`log(exp(a) - exp(b))` becomes `a + log1mexp(b - a)`, and `log(exp(a) - 1)` likewise."""
    if (a := argument_of(node.inputs[0], "Expm1")) is not None:
        return call(ps.add, a, call(ps.log1mexp, minus(a)))
    match = find(node.inputs[0], "Sub")
    if match is None:
        return None
    a, b = (argument_of(x, "Exp") for x in match.node.inputs)
    if a is None or b is None:
        return None
    difference = call(ps.add, a, call(ps.log1mexp, call(ps.sub, b, a)))
    return match.moved(call(ps.switch, call(ps.eq, b, -np.inf), a, difference))


def _has_stable_log(graph: Graph, x: Variable, depth: int = 3) -> bool:
    if find(x, "Softmax") or _may_round_to_one(graph, x):
        return True
    p = _from_one(x)
    return depth > 0 and _branches(graph, x if p is None else p, depth - 1) is not None


def _branches(graph: Graph, x: Variable, depth: int = 3) -> tuple[Match, int] | None:
    """The switch or join behind `x` and where its branches begin, if their logs are stable or constant."""
    match = find(x, "Switch", "MakeVector", "Join")
    if match is None:
        return None
    first = 1 if name_of(match.node) == "Switch" else first_piece(match.node)
    varying = [value for value in match.node.inputs[first:] if number_of(value) is None]
    return (match, first) if varying and all(_has_stable_log(graph, p, depth) for p in varying) else None


@rule(
    "Log", "Log1p", "Sub", valid="Where each branch is a number or has a stable log, so that no log is added."
)
def log_of_branches(graph: Graph, node: Apply) -> Variable | None:
    """`log(switch(c, a, b))` becomes `switch(c, log(a), log(b))`; likewise for stacks, joins and `1 - p`."""
    name, (x, *_) = name_of(node), node.inputs
    p = x if name == "Log" else negated(x) if name == "Log1p" else _from_one(node.outputs[0])
    if p is None or (found := _branches(graph, p)) is None:
        return None
    match, first = found
    inputs = match.node.inputs[:first]
    for branch in match.node.inputs[first:]:
        operands = [1, branch] if name == "Sub" else [minus(branch) if name == "Log1p" else branch]
        inputs.append(call(node.op.scalar_op, *operands))
    op = type(match.node.op)("float64") if name_of(match.node) == "MakeVector" else match.node.op
    return match.moved(typed(op, inputs, "float64", match.node.outputs[0].type.shape))


@rule(
    "xlogy",
    "xlog1py",
    valid="Where the log is stable. `0 * log(0)` stays 0, but a negative argument gives NaN at weight 0 too.",
)
def weighted_log(graph: Graph, node: Apply) -> Variable | None:
    """`xlogy(a, p)` and `xlog1py(a, -p)` give up their log to the other rules."""
    weight, x = node.inputs
    is_log1p = name_of(node) == "xlog1py"
    p = negated(x) if is_log1p else x
    if p is None or not _has_stable_log(graph, p):
        return None
    log = call(ps.log1p if is_log1p else ps.log, x)
    vanishes = call(ps.and_, call(ps.eq, weight, 0), call(ps.isinf, log))
    return call(ps.switch, vanishes, 0, call(ps.mul, weight, log))


@rule("Log", "Sign", valid=LIMIT)
def log_determinant(graph: Graph, node: Apply) -> Variable | None:
    """`log(det(A))`, `log(abs(det(A)))` and `sign(det(A))` are computed from the pivots, without `det(A)`."""
    signed = argument_of(node.inputs[0], "Abs") if name_of(node) == "Log" else None
    match = find(node.inputs[0] if signed is None else signed, "Det", "Blockwise")
    if match is None or type(getattr(match.node.op, "core_op", match.node.op)) is not Det:
        return None
    sign, logarithm = map(match.moved, Blockwise(SLogDet())(*match.node.inputs))
    if name_of(node) == "Sign":
        return sign
    return call(ps.switch, call(ps.lt, sign, 0), np.nan, logarithm) if signed is None else logarithm


RULES = (
    log_exp,
    log_of_softmax,
    log_add_exp,
    log_diff_exp,
    log_scaled_exp,
    log_one_plus,
    log1p_exp,
    log_of_complement,
    *_SATURATION_RULES,
    log_of_branches,
    weighted_log,
    log_determinant,
)
