"""How far the reference can be trusted on a graph.

It runs again with noise in every result that is rounded, and each entry's tolerance follows from how far that
moves it.
"""

import functools

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import toposort

from ppl_logp.compiler.reference import Reference
from ppl_logp.graph.walk import op_name

NOISE = 1e-13
RTOL = 1e-9
SPREADS = 300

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
            # PyTensor's slope of `expm` is the `expm` of a matrix that holds the cotangent, unscaled.
            if op_name(node) == "Expm" and (abs(self.values[node.inputs[0]]) > 1e30).any():
                return np.full(value.shape, np.nan)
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
            moves = [np.where(is_same(run[x], exact), 0, abs(run[x] - exact)) for run in self.noisy]
            spread = np.nan_to_num(np.max(moves, axis=0), nan=np.inf, posinf=np.inf)
            # Such an entry counts as unjudged, and may lie far from any run, or be infinite.
            spread = np.where(SPREADS * spread > 1 + abs(exact), np.inf, spread)
            if np.isnan(exact).any() and self._rounding_makes_infinities():
                spread = np.where(np.isnan(exact), np.inf, spread)
            return SPREADS * spread + RTOL * np.nan_to_num(abs(exact), posinf=0) + 1e-290

    def _rounding_makes_infinities(self):
        """Then a NaN may stand for anything, though noise leaves it a NaN."""
        pairs = [(y, run[x]) for x, y in floats_in(self.values).items() for run in self.noisy]
        return any((np.isinf(a) & np.isfinite(b)).any() for a, b in pairs if a.shape == b.shape)

    def largest(self):
        return max(
            (abs(x[np.isfinite(x)]).max(initial=1) for x in floats_in(self.values).values()), default=1
        )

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

    def has_singularity(self):
        """Whether a value is only a convention: the angle of the origin, or zero times a log that is NaN."""
        limits = {"Arctan2": lambda y: y == 0, "Xlogy": lambda y: y < 0, "Xlog1py": lambda y: y < -1}
        found = [(limits[name], *node.inputs) for node in self.nodes if (name := str(node.op)) in limits]
        return any(((self.values[x] == 0) & is_out(self.values[y])).any() for is_out, x, y in found)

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


def floats_in(values):
    return {x: y for x, y in values.items() if type(y) is np.ndarray and y.dtype.kind == "f"}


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


def is_same(a, b):
    return (a == b) | ((a != a) & (b != b))
