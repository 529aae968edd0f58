"""Reads an expression as a polynomial in functions that saturate, and writes it so that nothing cancels.

`1 - p` is lost where `p` rounds to one. But the distance of a sigmoid, a normal cdf or an exponential from
each of its limits is another function that keeps its digits. So a polynomial that vanishes at such a limit
has that function as a factor, and one that vanishes where several are at their limits is interpolated there.
"""

import functools
import math
from collections.abc import Hashable, Iterable
from typing import NamedTuple, TypeAlias

import pytensor.scalar as ps
from pytensor.graph.basic import Apply, Constant, Variable

from ppl_logp.compiler.rewrites.build import call, fold, shuffle
from ppl_logp.compiler.rewrites.graph import Graph
from ppl_logp.compiler.rewrites.match import (
    PRODUCTS,
    SUMS,
    Match,
    find,
    name_of,
    number_of,
    reduced_axes,
    uncopied,
)
from ppl_logp.compiler.tensor.node import Node
from ppl_logp.ops import special

_DISTANCES: dict[str, dict[float, tuple[float, str, float]]] = {
    # `f: {level: (k, g, m)}` says that f(x) - level = k g(m x). The distance from zero is f itself.
    "Sigmoid": {1: (-1, "Sigmoid", -1), 0.5: (0.5, "Tanh", 0.5)},
    "Tanh": {1: (-2, "Sigmoid", -2), -1: (2, "Sigmoid", 2)},
    "Erf": {1: (-1, "Erfc", 1), -1: (1, "Erfc", -1)},
    "Erfc": {2: (-1, "Erfc", -1), 1: (-1, "Erf", 1)},
    "Share": {1: (-1, "Rest", 1)},  # `a / (a + b)`, or an entry of a softmax.
    "Fraction": {1: (-1, "Complement", 1)},  # Data from 0 to 1.
    "Exp": {1: (1, "Expm1", 1)},
    "Other": {1: (-1, "Complement", 1)},
}
_FUNCTIONS = {type(op).__name__: op for op in (ps.sigmoid, ps.tanh, ps.erf, ps.erfc, ps.exp, ps.expm1)}
_OPENED = ("Neg", "Sub", "TrueDiv", "Sqr", "Pow", "Prod", "Softmax", *SUMS, *PRODUCTS)
# Each log and each sum with a number is read, so these limits keep rewriting linear in the graph.
_MAX_STEPS, _MAX_ATOMS, _MAX_KEY_DEPTH = 48, 6, 4

Polynomial: TypeAlias = dict[tuple[int, ...], float]
"""A coefficient for each product of atoms, which are given by their places in a reader's list."""


class Atom(NamedTuple):
    """The function `name` of `x`."""

    name: str
    x: Variable

    def built(self) -> Variable:
        if self.name in _FUNCTIONS:
            return call(_FUNCTIONS[self.name], self.x)
        if self.name == "Rest":
            return _rest_of(self.x)
        return call(ps.sub, 1, self.x) if self.name == "Complement" else self.x


class Factorised(NamedTuple):
    """The product of a number, some atoms and, unless it is None, a sum."""

    scale: float
    atoms: list[Atom]
    rest: Variable | None
    vanishes: bool
    """Whether it is zero where its functions saturate."""

    def built(self) -> Variable | float:
        return product_of([self.scale, *map(Atom.built, self.atoms), 1.0 if self.rest is None else self.rest])


def product_of(factors: Iterable[Variable | float]) -> Variable | float:
    factors = list(factors)
    number = math.prod(x for x in factors if not isinstance(x, Variable))
    variables = [x for x in factors if isinstance(x, Variable)]
    return fold(ps.mul, variables + [number] * (number != 1 or not variables))


def first_saturating(x: Variable) -> str | None:
    """The nearest function that saturates, of those that the arithmetic of `x` combines."""
    queue = [x]
    for each in queue:
        if match := find(each, *_FUNCTIONS, *_OPENED):
            if (name := name_of(match.node)) in _FUNCTIONS:
                return name
            if _as_share(match.node):
                return "Share"
            queue += match.node.inputs[: max(_MAX_STEPS - len(queue), 0)]
    return None


def _as_share(node: Apply) -> tuple[Variable, list[Variable]] | None:
    """The node as a share of a whole, and the factors that multiply it."""
    if name_of(node) != "TrueDiv":
        return (node.outputs[0], []) if name_of(node) == "Softmax" else None
    numerator, whole = map(uncopied, node.inputs)
    terms = list(map(_key, whole.owner.inputs)) if name_of(whole.owner) in SUMS else []
    if _key(numerator) in terms:
        return node.outputs[0], []
    factors = numerator.owner.inputs if terms and name_of(numerator.owner) in PRODUCTS else []
    k = next((k for k, x in enumerate(factors) if _key(x) in terms), None)
    return None if k is None else (call(ps.true_div, factors[k], whole), factors[:k] + factors[k + 1 :])


def _rest_of(share: Variable) -> Variable:
    """`1 - share`, from the other parts of the whole."""
    if (match := find(share, "TrueDiv", "Softmax", "Second")) is None:
        return call(ps.sub, 1, share)
    node, p = match.node, match.node.outputs[0]
    if name_of(node) == "Second":
        return match.moved(call(ps.second, node.inputs[0], _rest_of(node.inputs[1])))
    if name_of(node) == "Softmax":  # Only an entry near one cancels, and at most one is there.
        is_most = call(ps.gt, p, 0.75)
        small, whole = (x.sum(reduced_axes(node), keepdims=True) for x in (call(ps.switch, is_most, 0, p), p))
        return match.moved(call(ps.switch, is_most, small, call(ps.sub, whole, p)))
    part, whole = map(uncopied, node.inputs)
    others = list(whole.owner.inputs)
    del others[list(map(_key, others)).index(_key(part))]
    is_dwarfed = call(ps.and_, call(ps.isinf, whole), call(ps.eq, p, 0))
    return match.moved(call(ps.switch, is_dwarfed, 1, call(ps.true_div, fold(ps.add, others), whole)))


def _plus(a: Polynomial, b: Polynomial, times: float = 1.0) -> Polynomial:
    result = dict(a)
    for monomial, k in b.items():
        total = result.pop(monomial, 0.0) + times * k
        # 0.7 + 0.3 * s is 1 at s = 1, although 1 - 0.7 - 0.3 is not quite 0.
        if not abs(total) <= min(2.0**-54 * max(abs(k), 1.5), 1e-9 * abs(times * k)):
            result[monomial] = total
    return result


def _times(a: Polynomial, b: Polynomial) -> Polynomial:
    parts = ({tuple(sorted(m + n)): j * k for n, k in b.items()} for m, j in a.items())
    return functools.reduce(_plus, parts, {})


def _members(*polynomials: Polynomial) -> set[int]:
    return {i for each in polynomials for monomial in each for i in monomial}


def _split(polynomial: Polynomial, i: int) -> tuple[Polynomial, Polynomial]:
    """`a` and `b` such that it is `a + b * atom`, where `a` lacks that atom."""
    a = {m: k for m, k in polynomial.items() if i not in m}
    return a, {m[: m.index(i)] + m[m.index(i) + 1 :]: k for m, k in polynomial.items() if i in m}


def _divide(polynomial: Polynomial, i: int, level: float) -> tuple[Polynomial, Polynomial]:
    """The quotient and the remainder of a division by `atom - level`."""
    a, b = _split(polynomial, i)
    quotient, remainder = _divide(b, i, level) if b else ({}, {})
    return _plus(b, quotient, level), _plus(a, remainder, level)


def _key(x: Variable, depth: int = _MAX_KEY_DEPTH) -> Hashable:
    """Equal for expressions that were written alike, such as two gathers by one index."""
    if isinstance(x := uncopied(x), Constant):
        return x.signature()
    if not depth or name_of(x.owner) is None:
        return x
    return x.owner.op, x.index, *(_key(each, depth - 1) for each in x.owner.inputs)


class PolynomialReader:
    def __init__(self, graph: Graph):
        self.graph, self.steps = graph, 0
        self.atoms: list[Atom] = []
        self._keys: list[Hashable] = []

    def factorise(self, x: Variable, plus: float = 0.0, times: float = 1.0) -> Factorised:
        """`plus + times * x`."""
        polynomial = _plus({(): plus} if plus else {}, self.read(x), times)
        return self._factorised(polynomial) if self._saturates(polynomial) else Factorised(1.0, [], x, False)

    def _saturates(self, polynomial: Polynomial) -> bool:
        return any(self.atoms[i].name in (*_FUNCTIONS, "Share") for i in _members(polynomial))

    def read(self, x: Variable) -> Polynomial:
        if (number := number_of(x)) is not None and math.isfinite(number):
            return {(): float(number)} if number else {}
        self.steps += 1
        match = find(x, *_FUNCTIONS, *_OPENED) if self.steps < _MAX_STEPS else None
        if match is None or not (found := self._opened(match.node)):
            return self._other(x)
        if all(name_of(move) in ("Identity", "Cast") for move in match.moves):
            return found
        new = {i: self._moved(self.atoms[i], match, len(_members(found)) > 1) for i in _members(found)}
        result: Polynomial = {}
        for monomial, k in found.items():
            factors: list[Polynomial] = [new[i] for i in monomial] or [{(): 1.0}]
            result = _plus(result, functools.reduce(_times, factors), k)
        return result

    def _moved(self, atom: Atom, match: Match, may_be_broadcast: bool) -> Polynomial:
        name, x = atom
        if any(name_of(move) not in ("Identity", "Cast", "DimShuffle") for move in match.moves):
            whole = call(ps.second, *match.node.outputs, x) if may_be_broadcast else x
            return self._atom(name, match.moved(whole))
        for move in reversed(match.moves):
            if name_of(move) == "DimShuffle":
                x = shuffle(x, move.op.new_order)
        return self._atom(name, x)

    def _other(self, x: Variable) -> Polynomial:
        values = None if self.graph.varies(x) else self.graph.measure.data(x)
        if values is not None:  # A constant kernel is one number, broadcast to every pair of points.
            values = values[tuple(slice(None) if stride else slice(1) for stride in values.strides)]
        is_fraction = values is not None and values.size and 0 <= values.min() <= values.max() <= 1
        return self._atom("Fraction" if is_fraction else "Other", x)

    def _atom(self, name: str, x: Variable) -> Polynomial:
        key: Hashable = name, _key(x)
        if name == "Fraction":
            key = data = self.graph.measure.node(x)
            for i, other in enumerate(self._keys):  # NumPy may have taken the complement.
                if isinstance(other, Node) and (1 - other is data or 1 - data is other):
                    return {(): 1.0, (i,): -1.0}
        if key not in self._keys:
            self._keys.append(key)
            self.atoms.append(Atom(name, x))
        return {(self._keys.index(key),): 1.0}

    def _opened(self, node: Apply) -> Polynomial | None:
        name, (x, *others) = name_of(node), node.inputs
        if name == "Expm1":
            return _plus(self._atom("Exp", x), {(): -1.0})
        if name in _FUNCTIONS:
            return self._atom(name, x)
        if share := _as_share(node):
            name, x, others = "Mul", *share
        elif name == "Sqr" or (name == "Pow" and number_of(others[0]) == 2):
            name, others = "Mul", [x]
        elif name in ("Pow", "Prod"):
            return self._as_exponential(node)
        if len(others) > _MAX_ATOMS or (name == "TrueDiv" and not number_of(others[0])):
            return None
        parts = [self._atom("Share", x) if share else self.read(x), *map(self.read, others)]
        members, degree = _members(*parts), sum(max(map(len, each), default=0) for each in parts)
        if len(members) > _MAX_ATOMS or degree > 2 * _MAX_ATOMS:
            return None
        if name in SUMS or name in PRODUCTS:
            result = functools.reduce(_plus if name in SUMS else _times, parts)
        elif name == "TrueDiv":
            result = _plus({}, parts[0], 1 / (number_of(others[0]) or 1))
        else:
            result = _plus(parts[0] if others else {}, parts[-1], -1)
        # Other arithmetic stays whole, since multiplying it out could cancel. A complement is found again.
        is_sign_or_complement = sum(result.values()) in ((0,) if () in result else (1, -1))
        if not (self._saturates(result) or (sum(map(len, result)) == 1 and is_sign_or_complement)):
            return None
        return result if _members(result) == members else None  # One that cancelled may be NaN.

    def _as_exponential(self, node: Apply) -> Polynomial | None:
        """A power, or a product along axes, of something positive."""
        base, *exponent = node.inputs
        found = self.factorise(base)
        names = {atom.name for atom in found.atoms}
        if found.scale < 0 or found.rest is not None or not names or names - {"Sigmoid", "Erfc", "Exp"}:
            return None
        if exponent:
            return self._atom("Exp", call(special.xlogy.scalar_op, *exponent, base))
        return self._atom("Exp", call(ps.log, base).sum(reduced_axes(node)))

    def _distance(self, i: int, level: float) -> tuple[float, Atom]:
        """`atom - level`, as a number times another atom."""
        if not level:
            return 1.0, self.atoms[i]
        k, name, m = _DISTANCES[self.atoms[i].name][level]
        return k, Atom(name, product_of([m, self.atoms[i].x]))

    def _factorised(self, polynomial: Polynomial) -> Factorised:
        scale, atoms, vanishes = 1.0, [], False
        for i in sorted(_members(polynomial)):
            for level in (0, *_DISTANCES[self.atoms[i].name]):
                while (division := _divide(polynomial, i, level))[0] and not division[1]:
                    polynomial, (k, atom) = division[0], self._distance(i, level)
                    scale, vanishes = scale * k, vanishes or self.atoms[i].name != "Other"
                    atoms.append(atom)
        if not _members(polynomial):
            return Factorised(scale * polynomial.get((), 0.0), atoms, None, vanishes)
        if (rest := self._interpolated(polynomial)) is not None:
            return Factorised(scale, atoms, rest, True)
        terms = (product_of([k, *(self.atoms[i].built() for i in m)]) for m, k in polynomial.items())
        ordered = sorted(terms, key=lambda term: not isinstance(term, Variable))
        return Factorised(scale, atoms, fold(ps.add, ordered), vanishes)

    def _interpolated(self, polynomial: Polynomial) -> Variable | None:
        """The line through its values where one atom is zero and at a limit, if either of them can vanish.

        The weights are bounded, so no term is much larger than those of the polynomial as it was written.
        """
        i = min(_members(polynomial), key=lambda i: (list(_DISTANCES).index(self.atoms[i].name), i))
        name, (a, b) = self.atoms[i].name, _split(polynomial, i)
        if name == "Other":
            return None
        if name == "Exp" and _members(_plus(a, b)):  # Its weights are not bounded.
            names, exponents = zip(*(self.atoms[k] for k in max(polynomial, key=len)), strict=True)
            is_one_minus_product = len(b) == 1 and a.keys() == {()} and not sum(polynomial.values())
            if not is_one_minus_product or set(names) != {"Exp"}:
                return None
            return product_of([-a[()], call(ps.expm1, fold(ps.add, exponents))])
        start = self._factorised(a)
        ends = [(self._factorised(_plus(a, b, level)), level) for level in _DISTANCES[name] if level != 0.5]
        end, level = max(ends, key=lambda each: each[0].vanishes)
        if not (start.vanishes or end.vanishes):
            return None
        k, distance = self._distance(i, level)
        towards = product_of([1 / level, self.atoms[i].built(), end.built()])
        return call(ps.add, towards, product_of([-k / level, distance.built(), start.built()]))
