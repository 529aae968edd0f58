"""Compares compiled code with unoptimized PyTensor, wherever that is finite and well conditioned.

`noise.py` measures that, and `Tally` counts what it leaves unjudged.
"""

from collections import defaultdict

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import toposort

from ppl_logp.compiler import ValueGradFunction, function, reduction
from ppl_logp.compiler.reference import Reference, reference_gradient
from ppl_logp.compiler.rewrites import rewrite
from ppl_logp.graph.evaluation import evaluate
from ppl_logp.graph.walk import substitute
from tests.fuzz.noise import Run, floats_in, is_same, name_of

# Finite differences judge only where PyTensor's own gradient is NaN or rests on a convention.
DIFFERENCE_STEP, DIFFERENCE_RTOL = 1e-6, 1e-3
# A step that spans many of their periods, or stairs, shows only the trend.
_PERIODIC = ("Sin", "Cos", "Tan", "Floor", "Ceil", "Trunc", "RoundHalfToEven")

# A comparison with a wider tolerance than this, relative to 1 + |value|, would let most faults through.
USEFUL_RTOL = 0.01
MOST_UNJUDGED = {"examples": 0.02, "values": 0.03, "densities": 0.04, "gradients": 0.1}

LIMIT_RULES = frozenset(["stabilize", "spelled_sigmoid", "spelled_softmax"])
"""These give the true value where the plain formula leaves the range of doubles. mpmath judges them there."""

LATER_RULES = sorted({*reduction.NAMES, "sink_elementwise", "sink_reduction"})
"""These work on the tensor IR, so `rewrite` does not list them."""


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


def assert_close(actual, expected, tolerance, what):
    """Returns, for each entry, whether the comparison could have failed."""
    assert np.shape(actual) == expected.shape, f"{what}: shape {np.shape(actual)}, not {expected.shape}"
    with np.errstate(all="ignore"):
        wrong = ~(is_same(actual, expected) | (abs(actual - expected) <= tolerance) | np.isinf(tolerance))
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
    if forward.has_cancellation() or forward.has_singularity():
        is_judged |= ~np.isfinite(gradient)  # Such an entry may be 0 × ∞ in earnest.
    if not any(name_of(node) == "DisconnectedGrad" for node in forward.nodes):
        doubtful = sorted(np.flatnonzero(~is_judged), key=lambda k: bool(np.isfinite(gradient[k])))[:3]
        error = run.tolerance(cost)
        was_judged[doubtful] = list(_check_differences(cost, point, q, gradient, doubtful, error))
    return density, was_judged


def _is_extreme(x):
    """Whether its square or its reciprocal overflows."""
    return np.isfinite(x) & (x != 0) & ((abs(x) > 1e150) | (abs(x) < 1e-300))


def _check_differences(cost, point, q, gradient, positions, error):
    if not positions:
        return
    reference, ends = Reference(list(point), [cost]), np.cumsum([x.size for x in point.values()])
    phases = [node.inputs[0] for node in toposort([cost]) if name_of(node) in _PERIODIC]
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
        if not (
            extremes := {x: flags for x, y in floats_in(here).items() if (flags := _is_extreme(y)).any()}
        ):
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
            spans_periods = any((abs(moved[step][x] - here[x]) > 1).any() for x in phases)
            breaks_a_tie = not all(np.array_equal(y[x], here[x]) for x in orders for y in moved.values())
            tolerance = DIFFERENCE_RTOL * (1 + abs(slopes[0])) + error / step
            # At a jump the value's own error is large, and would excuse any disagreement of the slopes.
            is_smooth = np.isfinite(slopes).all() and np.ptp(slopes) < min(tolerance, 1 + abs(slopes[0])) / 10
        slope = np.asarray(slopes[:2].mean())
        may_overflow = is_smooth and not np.isfinite(gradient[k]) and reaches_an_extreme(k)
        can_judge = is_smooth and not (spans_periods or breaks_a_tie or may_overflow)
        yield can_judge and assert_close(gradient[k], slope, tolerance, f"the slope in entry {k}").all()
