"""Compares compiled code with unoptimized PyTensor, wherever that is finite and well conditioned.

Conditioning is measured: the reference runs again with noise in every result that is rounded, and each
entry's tolerance follows from how far that moves it. `Tally` counts what this leaves unjudged.
"""

import functools
from collections import defaultdict

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import toposort

from ppl_logp.compiler import ValueGradFunction, function, reduction
from ppl_logp.compiler.reference import Reference, reference_gradient
from ppl_logp.compiler.rewrites import rewrite
from ppl_logp.graph.evaluation import evaluate
from ppl_logp.graph.walk import substitute

NOISE = 1e-13
RTOL = 1e-9
SPREADS = 300
# Finite differences judge only where PyTensor's own gradient is NaN or rests on a convention.
DIFFERENCE_STEP, DIFFERENCE_RTOL = 1e-6, 1e-3

# A comparison with a wider tolerance than this, relative to 1 + |value|, would let most faults through.
USEFUL_RTOL = 0.01
MOST_UNJUDGED = {"examples": 0.02, "values": 0.03, "densities": 0.04, "gradients": 0.1}

LIMIT_RULES = frozenset(["stabilize", "spelled_sigmoid", "spelled_softmax"])
"""These give the true value where the plain formula leaves the range of doubles. mpmath judges them there."""

LATER_RULES = sorted({*reduction.NAMES, "sink_elementwise", "sink_reduction"})
"""These work on the tensor IR, so `rewrite` does not list them."""

_EXACT = frozenset(
    ["Neg", "Abs", "Sign", "Floor", "Ceil", "Trunc", "RoundHalfToEven", "IntDiv", "Cast", "Identity"]
    + ["Second", "Switch", "Clip", "Maximum", "Minimum", "Max", "Min", "SortOp", "Eye", "ARange"]
    + ["DimShuffle", "Reshape", "Alloc", "AllocEmpty", "SpecifyShape", "Join", "Split", "MakeVector"]
    + ["Subtensor", "AdvancedSubtensor", "ExtractDiag", "Assert", "CheckAndRaise", "DisconnectedGrad"]
)
# Terms may cancel inside these, so an entry's error follows the largest entry as well as its own size.
_COMPOUND = frozenset(["Scan", "OpFromGraph", "LogSoftmax"])


def name_of(node):
    return type(node.op.scalar_op if isinstance(node.op, pt.elemwise.Elemwise) else node.op).__name__


class Tally:
    """For each example, the share of its entries that the reference could not judge."""

    def __init__(self):
        self.unjudged = defaultdict(list)

    def add(self, **judged):
        """Takes a flag for each entry of each kind of result. An empty result has only its shape to judge."""
        judged = {kind: flags for kind, flags in judged.items() if np.size(flags)}
        for kind, flags in judged.items():
            self.unjudged[kind].append(1 - np.mean(flags))
        self.unjudged["examples"].append(not np.any(judged.get("values", True)))

    def check(self):
        shares = {kind: float(np.mean(self.unjudged[kind] or 1)) for kind in MOST_UNJUDGED}
        print("unjudged:", shares)
        assert all(shares[kind] <= most for kind, most in MOST_UNJUDGED.items()), f"unjudged: {shares}"


class Run:
    """The reference's value for every variable under `outputs`, as it is and with noise."""

    def __init__(self, outputs, givens):
        self.nodes = list(toposort(outputs))
        self._reference, self._arrays = Reference(list(givens), outputs), list(givens.values())
        self.values = self._reference.values(self._arrays)
        # Noise cannot get inside a scan, so it goes into the sequences and the first states.
        self._feed_scans = {x.owner for node in self.nodes if name_of(node) == "Scan" for x in node.inputs}
        self._overflowed = {x: self._overflows(x) for x in self.nodes if name_of(x) in ("Mul", "Sqr")}
        self.noisy = self._with_noise(range(1, 3))
        self.tolerance = functools.cache(self._tolerance)
        # Behind a saturating function, a few runs of a chaotic recurrence may agree by chance.
        if self._is_chaotic():
            self.noisy += self._with_noise(range(3, 17))

    def _overflows(self, product):
        """Where finite factors give an infinity, as the square in a quotient's slope can."""
        flags = [
            np.isinf(self.values[product.outputs[0]]),
            *(np.isfinite(self.values[x]) for x in product.inputs),
        ]
        return functools.reduce(np.logical_and, flags)

    def _with_noise(self, seeds):
        return [self._evaluate(np.random.default_rng(seed), sign) for seed in seeds for sign in (1, -1)]

    def _is_chaotic(self):
        states = [x for node in self.nodes if name_of(node) == "Scan" for x in node.outputs]
        return not all(np.allclose(self.noisy[0][x], self.values[x], 1e-3, equal_nan=True) for x in states)

    def _evaluate(self, numbers, sign):
        def disturb(node, value):
            if not (isinstance(value, np.ndarray) and value.dtype.kind == "f"):
                return value
            if node in self._overflowed and self._overflowed[node].any():
                value = np.where(self._overflowed[node], np.copysign(1e308, value), value)
            return _disturbed(node, value, sign * numbers.normal(size=value.shape), node in self._feed_scans)

        try:
            return self._reference.values(self._arrays, disturb)
        except ValueError as error:
            if "infs or NaNs" not in str(error):  # SciPy refuses a matrix in which the noise has made a NaN.
                raise
            return {x: np.full(y.shape, np.nan) for x, y in self.values.items() if type(y) is np.ndarray}

    def _tolerance(self, x):
        """For each entry of `x`. It is infinite where noise changes the kind of the result."""
        exact = self.values[x].astype(float)
        with np.errstate(all="ignore"):
            moves = [np.where(_same(run[x], exact), 0, abs(run[x] - exact)) for run in self.noisy]
            spread = np.nan_to_num(np.max(moves, axis=0), nan=np.inf, posinf=np.inf)
            # Such an entry counts as unjudged, and may lie far from any run, or be infinite.
            spread = np.where(SPREADS * spread > 1 + abs(exact), np.inf, spread)
            if np.isnan(exact).any() and self._rounding_makes_infinities():
                spread = np.where(np.isnan(exact), np.inf, spread)
            return SPREADS * spread + RTOL * np.nan_to_num(abs(exact), posinf=0) + 1e-290

    def _rounding_makes_infinities(self):
        """Then a NaN may stand for anything, though noise leaves it a NaN."""
        pairs = [(y, run[x]) for x, y in _floats(self.values).items() for run in self.noisy]
        return any((np.isinf(a) & np.isfinite(b)).any() for a, b in pairs if a.shape == b.shape)

    def largest(self):
        return max((abs(x[np.isfinite(x)]).max(initial=1) for x in _floats(self.values).values()), default=1)

    def leaves_range(self):
        for node in self.nodes:
            for x in node.outputs:
                if isinstance(value := self.values[x], np.ndarray) and value.dtype.kind == "f":
                    may_underflow = name_of(node) in ("Exp", "Sigmoid", "Softmax", "Erfc")
                    if not np.isfinite(value).all() or (may_underflow and (value < 1e-150).any()):
                        return True
        return False

    def has_cancellation(self):
        """Whether terms cancel exactly. Then so may their slopes, which no chain rule can know."""
        sums = [node for node in self.nodes if name_of(node) in ("Add", "Sub", "VariadicSum")]
        floats = [(node.outputs[0], node.inputs[0]) for node in sums if node.outputs[0].dtype == "float64"]
        return any(((self.values[total] == 0) & (self.values[term] != 0)).any() for total, term in floats)

    def has_angle_at_origin(self):
        sides = [[self.values[x] for x in node.inputs] for node in self.nodes if name_of(node) == "ArcTan2"]
        return any(((y == 0) & (x == 0)).any() for y, x in sides)

    def has_kink(self):
        """Whether a tie, or a zero under `abs`, leaves the choice of a slope to convention."""
        for node in self.nodes:
            name, args = name_of(node), [self.values[x] for x in node.inputs]
            if not all(np.asarray(self.values[x]).dtype.kind == "f" for x in node.outputs):
                continue
            if name in ("Maximum", "Minimum", "Clip"):
                tied = any(np.isclose(a, b, 1e-9, 0).any() for i, a in enumerate(args) for b in args[:i])
                # With crossed or NaN bounds, PyTensor's gradient of `clip` does not follow its value.
                tied = tied or (name == "Clip" and not (args[1] <= args[2]).all())
            elif name in ("Max", "Min", "SortOp"):
                tied = np.unique(args[0]).size < args[0].size
            elif name == "Pow":
                tied = ((args[0] == 0) & (args[1] == 0)).any()
            else:
                # PyTensor takes the product of no other factors to be 0.
                tied = name in ("Abs", "Prod") and not args[0].all()
            if tied:
                return True
        return False


def _floats(values):
    return {x: y for x, y in values.items() if type(y) is np.ndarray and y.dtype.kind == "f"}


def _is_extreme(x):
    """Whether its square or its reciprocal overflows."""
    return np.isfinite(x) & (x != 0) & ((abs(x) > 1e150) | (abs(x) < 1e-300))


def _disturbed(node, value, noise, feeds_a_scan):
    name, is_finite = name_of(node), np.isfinite(value)
    is_exact = (name in _EXACT or getattr(node.op, "set_instead_of_inc", False)) and not feeds_a_scan
    scale = np.where(is_finite & (not is_exact), abs(value), 0)
    if name in _COMPOUND:
        scale = scale + 0.01 * scale.max(initial=name == "Scan")  # Its `1 + x` or `1 - x` may cancel unseen.
    value = value + noise * (NOISE * scale + 1e-323 * (scale > 0))  # A subnormal has fewer digits.
    if name in ("Erfc", "Sigmoid"):  # SciPy's is 0 where ours is subnormal.
        value = value + 1e-305 * np.exp(noise)
    if name == "GammaLn":  # It has no limit at -inf, where SciPy gives -inf, and C and we give inf.
        value = np.where(value == -np.inf, np.inf, value)
    return np.where(value == 0, np.copysign(0.0, noise), value)  # The sign of a zero is not kept.


def _same(a, b):
    return (a == b) | ((a != a) & (b != b))


def assert_close(actual, expected, tolerance, what):
    """Returns, for each entry, whether the comparison could have failed."""
    assert np.shape(actual) == expected.shape, f"{what}: shape {np.shape(actual)}, not {expected.shape}"
    with np.errstate(all="ignore"):
        wrong = ~(_same(actual, expected) | (abs(actual - expected) <= tolerance) | np.isinf(tolerance))
    assert not wrong.any(), f"{what}: {np.asarray(actual)[wrong][:4]}, not {expected[wrong][:4]}"
    return np.ravel(tolerance <= USEFUL_RTOL * (1 + np.nan_to_num(abs(expected * 1.0), posinf=0)))


def check_graph(draft, outputs, tally):
    """Check values and a gradient."""
    givens = {x: draft.values[x] for x in draft.inputs}
    shapes = {x: array.shape for x, array in givens.items()}
    run = Run(outputs, givens)
    always_off = LIMIT_RULES if run.leaves_range() else frozenset()

    def check_values(results, what):
        pairs = zip(outputs, results, strict=True)
        return np.concatenate([assert_close(y, run.values[x], run.tolerance(x), what) for x, y in pairs])

    graph, fired = rewrite(outputs, shapes=shapes, exclude=always_off)
    check_values(evaluate(graph, givens), "the rewritten graph")
    for name in fired:
        graph, _ = rewrite(outputs, shapes=shapes, exclude=always_off | {name})
        check_values(evaluate(graph, givens), f"the graph rewritten without {name}")

    optional = [*fired, *(LATER_RULES if draft.chance(0.3) else ())]
    exclude = always_off | ({draft.choice(optional)} if optional and draft.chance(0.25) else set())
    results = function(draft.inputs, outputs, exclude=exclude)(*givens.values())
    values = check_values(results, "the compiled value")
    density, gradient = _check_gradient(draft, outputs, givens, exclude, run)
    tally.add(values=values, densities=density, gradients=gradient)


def _check_gradient(draft, outputs, givens, exclude, forward):
    variables = [x for x, array in givens.items() if array.dtype.kind == "f" and np.isfinite(array).all()]
    terms = []
    for x in outputs:
        weights = draft.numbers.uniform(0.5, 1.5, draft.shape(x)) if draft.chance(0.7) else 1.0
        is_finite = np.isfinite(draft.value(x))
        terms.append((x * weights).sum() if is_finite.all() else pt.switch(is_finite, x * weights, 0.0).sum())
    data = {x: pt.constant(array, dtype=x.type.dtype) for x, array in givens.items() if x not in variables}
    [cost] = substitute([sum(terms[1:], terms[0])], data)
    point = {x: givens[x] for x in variables}
    q = np.concatenate([np.empty(0), *map(np.ravel, point.values())])
    compiled = ValueGradFunction(cost, variables, [x.shape for x in point.values()], exclude=exclude)
    compiled(q[::-1].copy())  # Nothing may be left over from an earlier call.
    value, gradient = compiled(q)

    try:
        flat = pt.concatenate([pt.zeros(0), *(x.ravel() for x in reference_gradient(cost, variables))])
    except ValueError:
        # PyTensor can give the gradient of an empty array a wrong static shape. Then differences judge.
        if all(np.size(x) for x in forward.values.values() if isinstance(x, np.ndarray)):
            raise
        flat = pt.full(q.size, np.nan)
    run = Run([cost, flat], point)
    density = assert_close(value, run.values[cost], run.tolerance(cost), "the density")
    was_judged = np.zeros(q.size, bool)
    if not np.isfinite(run.values[cost] + run.tolerance(cost)):
        return density, was_judged
    expected = run.values[flat]
    is_judged = np.isfinite(expected)
    if forward.has_kink():  # An entry that differs may follow another convention: differences judge those.
        is_judged &= np.isclose(gradient, expected, 0, np.minimum(run.tolerance(flat), 1e300))
    # So small a share of a huge sum underflows, wherever the sum is taken in logarithms.
    is_judged &= (gradient != 0) | (expected == 0) | (abs(expected) > 1e-300 * forward.largest())
    tolerance = run.tolerance(flat)[is_judged]
    was_judged[is_judged] = assert_close(gradient[is_judged], expected[is_judged], tolerance, "the gradient")
    if forward.has_cancellation() or forward.has_angle_at_origin():
        is_judged |= ~np.isfinite(gradient)  # Such an entry may be 0 × ∞ in earnest.
    if not any(name_of(node) == "DisconnectedGrad" for node in forward.nodes):
        doubtful = sorted(np.flatnonzero(~is_judged), key=lambda k: bool(np.isfinite(gradient[k])))[:3]
        error = run.tolerance(cost)
        was_judged[doubtful] = list(_check_differences(cost, point, q, gradient, doubtful, error))
    return density, was_judged


def _check_differences(cost, point, q, gradient, positions, error):
    if not positions:
        return
    reference, ends = Reference(list(point), [cost]), np.cumsum([x.size for x in point.values()])
    angles = [node.inputs[0] for node in toposort([cost]) if name_of(node) in ("Sin", "Cos", "Tan")]
    orders = [node.outputs[0] for node in toposort([cost]) if name_of(node) == "ArgSortOp"]

    def at(position, offset):
        moved = q.copy()
        moved[position] += offset
        parts = np.split(moved, ends)
        return reference.values(
            [part.reshape(x.shape) for part, x in zip(parts, point.values(), strict=False)]
        )

    def reaches_an_extreme(position):
        """A NaN in its place shows where it goes, even through a factor of zero."""
        if not (extremes := {x: flags for x, y in _floats(here).items() if (flags := _is_extreme(y)).any()}):
            return False
        try:
            there = at(position, np.nan)
        except (ValueError, IndexError):  # SciPy refuses the NaN, or it has become an index.
            return True
        return any(
            there[x].shape != flags.shape or np.isnan(there[x][flags]).any() for x, flags in extremes.items()
        )

    here = at(0, 0)
    for k in positions:
        step = DIFFERENCE_STEP * max(abs(q[k]), 1)
        moved = {h: at(k, h) for h in (step, -step, 10 * step, -10 * step)}
        with np.errstate(all="ignore"):
            slopes = np.array([(there[cost] - here[cost]) / h for h, there in moved.items()])
            spans_periods = any((abs(moved[step][x] - here[x]) > 1).any() for x in angles)
            breaks_a_tie = not all(np.array_equal(y[x], here[x]) for x in orders for y in moved.values())
            tolerance = DIFFERENCE_RTOL * (1 + abs(slopes[0])) + error / step
            # At a jump the value's own error is large, and would excuse any disagreement of the slopes.
            is_smooth = np.isfinite(slopes).all() and np.ptp(slopes) < min(tolerance, 1 + abs(slopes[0])) / 10
        slope = np.asarray(slopes[:2].mean())
        may_overflow = is_smooth and not np.isfinite(gradient[k]) and reaches_an_extreme(k)
        can_judge = is_smooth and not (spans_periods or breaks_a_tie or may_overflow)
        yield can_judge and assert_close(gradient[k], slope, tolerance, f"the slope in entry {k}").all()
