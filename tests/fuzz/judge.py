"""Compares compiled code with unoptimized PyTensor, wherever that is finite and well conditioned.

Conditioning is measured: the reference runs again with noise in every result that is rounded, and each
entry's tolerance follows from how far that moves it.
"""

import numpy as np
import pytensor.tensor as pt

from ppl_logp.compiler import ValueGradFunction, function, reduction
from ppl_logp.compiler.reference import Reference, reference_gradient
from ppl_logp.compiler.rewrites import rewrite
from ppl_logp.compiler.rewrites.graph import copy_graph
from ppl_logp.compiler.rewrites.match import name_of
from ppl_logp.graph.evaluation import evaluate, node_kernel, wide_dtype
from ppl_logp.graph.walk import ordered_nodes

NOISE = 1e-13
RTOL = 1e-9
SPREADS = 300
# Finite differences judge only where PyTensor's own gradient is NaN or rests on a convention.
DIFFERENCE_STEP, DIFFERENCE_RTOL = 1e-6, 1e-3

LIMIT_RULES = frozenset(["stabilize", "spelled_sigmoid", "spelled_softmax"])
"""These give the true value where the plain formula leaves the range of doubles. mpmath judges them there."""

_EXACT = frozenset(
    ["Neg", "Abs", "Sign", "Floor", "Ceil", "Trunc", "RoundHalfToEven", "IntDiv", "Cast", "Identity"]
    + ["Second", "Switch", "Clip", "Maximum", "Minimum", "Max", "Min", "SortOp", "Eye", "ARange"]
    + ["DimShuffle", "Reshape", "Alloc", "AllocEmpty", "SpecifyShape", "Join", "Split", "MakeVector"]
    + ["Subtensor", "AdvancedSubtensor", "ExtractDiag", "Assert", "CheckAndRaise", "DisconnectedGrad"]
)
# Terms may cancel inside these, so an entry's error follows the largest entry as well as its own size.
_COMPOUND = frozenset(["Scan", "OpFromGraph", "LogSoftmax"])


class Run:
    """The reference's value for every variable under `outputs`, as it is and with noise."""

    def __init__(self, outputs, givens):
        self.nodes = ordered_nodes(outputs)
        self._kernels = [node_kernel(node) for node in self.nodes]
        roots = [x for x in {*outputs, *(x for node in self.nodes for x in node.inputs)} if not x.owner]
        self._roots = dict(zip(roots, evaluate(roots, givens), strict=True))
        self.values = self._evaluate(None, 0)
        self.noisy = self._with_noise(range(1, 3))
        # Behind a saturating function, a few runs of a chaotic recurrence may agree by chance.
        if self._is_chaotic():
            self.noisy += self._with_noise(range(3, 17))

    def _with_noise(self, seeds):
        return [self._evaluate(np.random.default_rng(seed), sign) for seed in seeds for sign in (1, -1)]

    def _is_chaotic(self):
        states = [x for node in self.nodes if name_of(node) == "Scan" for x in node.outputs]
        return not all(np.allclose(self.noisy[0][x], self.values[x], 1e-3, equal_nan=True) for x in states)

    def _evaluate(self, numbers, sign):
        values = dict(self._roots)
        for node, kernel in zip(self.nodes, self._kernels, strict=True):
            with np.errstate(all="ignore"):
                for x, value in zip(node.outputs, kernel(*[values[x] for x in node.inputs]), strict=True):
                    if type(x.type) is pt.TensorType:
                        value = np.asarray(value, wide_dtype(x.type.dtype))
                        if numbers and value.dtype.kind == "f":
                            value = _disturbed(node, value, sign * numbers.normal(size=value.shape))
                    values[x] = value
        return values

    def tolerance(self, x):
        """For each entry of `x`. It is infinite where noise changes the kind of the result."""
        exact = self.values[x].astype(float)
        with np.errstate(all="ignore"):
            moves = [np.where(_same(run[x], exact), 0, abs(run[x] - exact)) for run in self.noisy]
            spread = np.nan_to_num(np.max(moves, axis=0), nan=np.inf, posinf=np.inf)
            if np.isnan(exact).any() and self._rounding_makes_infinities():
                spread = np.where(np.isnan(exact), np.inf, spread)
            return SPREADS * spread + RTOL * np.nan_to_num(abs(exact), posinf=0) + 1e-290

    def _rounding_makes_infinities(self):
        """Then a NaN may stand for anything, though noise leaves it a NaN."""
        floats = [
            x for x, value in self.values.items() if type(value) is np.ndarray and value.dtype.kind == "f"
        ]
        return any(
            (np.isinf(self.values[x]) & np.isfinite(run[x])).any() for run in self.noisy for x in floats
        )

    def leaves_range(self):
        for node in self.nodes:
            for x in node.outputs:
                if isinstance(value := self.values[x], np.ndarray) and value.dtype.kind == "f":
                    may_underflow = name_of(node) in ("Exp", "Sigmoid", "Softmax", "Erfc")
                    if not np.isfinite(value).all() or (may_underflow and (value < 1e-150).any()):
                        return True
        return False

    def overflows(self):
        """Whether a product of finite numbers is infinite, as the square in a quotient's slope can be."""
        products = [node for node in self.nodes if name_of(node) in ("Mul", "Sqr")]
        return any(
            np.isinf(self.values[node.outputs[0]]).any()
            and all(np.isfinite(self.values[x]).all() for x in node.inputs)
            for node in products
        )

    def has_cancellation(self):
        """Whether terms cancel exactly. Then so may their slopes, which no chain rule can know."""
        sums = [node for node in self.nodes if name_of(node) in ("Add", "Sub", "VariadicSum")]
        floats = [(node.outputs[0], node.inputs[0]) for node in sums if node.outputs[0].dtype == "float64"]
        return any(((self.values[total] == 0) & (self.values[term] != 0)).any() for total, term in floats)

    def has_kink(self):
        """Whether a tie, or a zero under `abs`, leaves the choice of a slope to convention."""
        for node in self.nodes:
            name, args = name_of(node), [self.values[x] for x in node.inputs]
            if name in ("Maximum", "Minimum", "Clip"):
                tied = any(np.isclose(a, b, 1e-9, 0).any() for i, a in enumerate(args) for b in args[:i])
                # With crossed bounds, PyTensor's gradient of `clip` does not follow its value.
                tied = tied or (name == "Clip" and (args[1] > args[2]).any())
            elif name in ("Max", "Min", "SortOp"):
                tied = np.unique(args[0]).size < args[0].size
            else:
                tied = name == "Abs" and not args[0].all()
            if tied:
                return True
        return False


def _disturbed(node, value, noise):
    name, is_finite = name_of(node), np.isfinite(value)
    is_exact = name in _EXACT or getattr(node.op, "set_instead_of_inc", False)
    scale = np.where(is_finite & (not is_exact), abs(value), 0)
    if name in _COMPOUND:
        scale = scale + 0.01 * scale.max(initial=0)
    value = value + NOISE * noise * scale
    if name == "GammaLn":  # It has no limit at -inf, where SciPy gives -inf, and C and we give inf.
        value = np.where(value == -np.inf, np.inf, value)
    return np.where(value == 0, np.copysign(0.0, noise), value)  # The sign of a zero is not kept.


def _same(a, b):
    return (a == b) | ((a != a) & (b != b))


def assert_close(actual, expected, tolerance, what):
    assert np.shape(actual) == expected.shape, f"{what}: shape {np.shape(actual)}, not {expected.shape}"
    with np.errstate(all="ignore"):
        wrong = ~(_same(actual, expected) | (abs(actual - expected) <= tolerance) | np.isinf(tolerance))
    assert not wrong.any(), f"{what}: {np.asarray(actual)[wrong][:4]}, not {expected[wrong][:4]}"


def check_graph(draft, outputs):
    """Check values and a gradient. Returns the rules that fired."""
    givens = {x: draft.values[x] for x in draft.inputs}
    shapes = {x: array.shape for x, array in givens.items()}
    run = Run(outputs, givens)
    always_off = LIMIT_RULES if run.leaves_range() else frozenset()

    def check_values(results, what):
        for x, result in zip(outputs, results, strict=True):
            assert_close(result, run.values[x], run.tolerance(x), what)

    graph, fired = rewrite(outputs, shapes=shapes, exclude=always_off)
    check_values(evaluate(graph, givens), "the rewritten graph")
    for name in fired:
        graph, _ = rewrite(outputs, shapes=shapes, exclude=always_off | {name})
        check_values(evaluate(graph, givens), f"the graph rewritten without {name}")

    optional = [*fired, *(sorted(reduction.NAMES) if draft.chance(0.3) else ())]
    exclude = always_off | ({draft.choice(optional)} if optional and draft.chance(0.25) else set())
    check_values(function(draft.inputs, outputs, exclude=exclude)(*givens.values()), "the compiled value")
    _check_gradient(draft, outputs, givens, exclude, run)
    return fired


def _check_gradient(draft, outputs, givens, exclude, forward):
    variables = [x for x, array in givens.items() if array.dtype.kind == "f" and np.isfinite(array).all()]
    terms = []
    for x in outputs:
        weights = draft.numbers.uniform(0.5, 1.5, draft.shape(x)) if draft.chance(0.7) else 1.0
        is_finite = np.isfinite(draft.value(x))
        terms.append((x * weights).sum() if is_finite.all() else pt.switch(is_finite, x * weights, 0.0).sum())
    data = {x: pt.constant(array, dtype=x.type.dtype) for x, array in givens.items() if x not in variables}
    [cost] = copy_graph([sum(terms[1:], terms[0])], data)
    point = {x: givens[x] for x in variables}
    q = np.concatenate([np.empty(0), *map(np.ravel, point.values())])
    compiled = ValueGradFunction(cost, variables, [x.shape for x in point.values()], exclude=exclude)
    compiled(q[::-1].copy())  # Nothing may be left over from an earlier call.
    value, gradient = compiled(q)

    flat = pt.concatenate([pt.zeros(0), *(x.ravel() for x in reference_gradient(cost, variables))])
    run = Run([cost, flat], point)
    assert_close(value, run.values[cost], run.tolerance(cost), "the density")
    if not np.isfinite(run.values[cost] + run.tolerance(cost)):
        return
    expected = run.values[flat]
    is_judged = np.isfinite(expected) & (not forward.has_kink())
    if run.overflows():
        is_judged &= abs(expected) > 1e-150
    assert_close(gradient[is_judged], expected[is_judged], run.tolerance(flat)[is_judged], "the gradient")
    if forward.has_cancellation():
        is_judged |= ~np.isfinite(gradient)  # Such an entry may be 0 × ∞ in earnest.
    if not any(name_of(node) == "DisconnectedGrad" for node in forward.nodes):
        doubtful = sorted(np.flatnonzero(~is_judged), key=lambda k: bool(np.isfinite(gradient[k])))
        _check_differences(
            Reference(variables, [cost]), point, q, gradient, doubtful[:3], run.tolerance(cost)
        )


def _check_differences(reference, point, q, gradient, positions, error):
    ends = np.cumsum([x.size for x in point.values()])

    def at(position, offset):
        moved = q.copy()
        moved[position] += offset
        parts = np.split(moved, ends)
        return reference(*[part.reshape(x.shape) for part, x in zip(parts, point.values(), strict=False)])[0]

    for k in positions:
        step = DIFFERENCE_STEP * max(abs(q[k]), 1)
        with np.errstate(all="ignore"):
            slopes = np.array([(at(k, h) - at(k, 0)) / h for h in (step, -step, 10 * step, -10 * step)])
            tolerance = DIFFERENCE_RTOL * (1 + abs(slopes[0])) + error / step
            is_smooth = np.isfinite(slopes).all() and np.ptp(slopes) < tolerance / 10
        if is_smooth:
            assert_close(gradient[k], np.asarray(slopes[:2].mean()), tolerance, f"the slope in entry {k}")
