"""The C structures that Python and the compiled kernels share, and the vectors behind them."""

import ctypes
import math
from ctypes import c_bool, c_double, c_int64, c_uint64
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Indices = NDArray[np.int64]

#: Kernels work on this many numbers at once on every processor, so sums have one order everywhere.
LANES = 8
#: A tree holds its start, two ends and two candidates while it computes one more point.
POINTS = 6
#: On a straight slope, such as a log-transformed variable's lower tail, the Fisher scale is endless. So
#: a scale is at most so many widths of the draws, or the distance in which the log density climbs so far.
TRUSTED_WIDTHS, TRUSTED_CLIMB = 10.0, 3.0
#: Kinds of metric.
DIAGONAL, LOW_RANK, DENSE = range(3)
#: Kinds of run in a centring map.
INDEPENDENT, CORRELATED, SERIES = range(3)
#: What a call of the kernels does.
TRANSITIONS, REFRESH, EVALUATE, PULL_BACK = range(4)


def padded(size: int) -> int:
    return -(-size // LANES) * LANES


def aligned_zeros(*shape: int) -> Array:
    """Zeros that start on a cache line."""
    size = math.prod(shape)
    memory = np.zeros(size + LANES)
    skip = -address_of(memory) // 8 % LANES
    return memory[skip : skip + size].reshape(shape)


def address_of(array: NDArray[Any]) -> int:
    return array.ctypes.data


def pointer_to(element: type) -> Any:
    """A pointer field. Python assigns it an address; kernels index it."""
    return type(f"{element.__name__}_pointer", (ctypes.c_void_p,), {"element": element})


def _fields(*groups: tuple[Any, str]) -> list[tuple[str, Any]]:
    return [(name, kind) for kind, names in groups for name in names.split()]


Doubles = pointer_to(c_double)
Integers = pointer_to(c_int64)


class Stats(ctypes.Structure):
    """What one transition reports, under ArviZ's names."""

    _fields_ = _fields(
        (c_double, "lp energy energy_error max_energy_error acceptance_rate step_size step_size_bar"),
        (c_int64, "n_steps tree_depth index_in_trajectory divergences"),
        (c_bool, "diverging reached_max_treedepth"),
    )


STATS = np.dtype(Stats)


class RandomState(ctypes.Structure):
    """The state of an SFC64 generator, in NumPy's order."""

    _fields_ = _fields((c_uint64, "a b c counter"))


class Point(ctypes.Structure):
    """A place on a trajectory.

    `x`, `gradient` and `logp` are the target's. `position` and `slope` are the same before the centring
    map, and share their memory when there is none. `force` is the slope as the metric whitens it, and
    `potential` is minus the log density of `position`.
    """

    _fields_ = _fields((Doubles, "position slope force x gradient"), (c_double, "logp potential"))


class NativeMetric(ctypes.Structure):
    """See `metric.Metric`. `frequency` is the one for which the integrator is exact."""

    _fields_ = _fields(
        (c_int64, "kind rank"),
        (c_double, "frequency"),
        (Doubles, "scale basis stretch coefficients"),
    )


class RowRun(ctypes.Structure):
    """Rows `start` to `stop` of a centring map, which share a scale and lean on the first `parents` rows.

    A correlated run is element `strand` of vectors of `n_strands`. `formula` is an index, or -1 for none.
    `trust`, which is `exp(noise_rate * (x[noise] - typical_noise))`, multiplies its precisions and `info`.
    """

    _fields_ = _fields(
        (c_int64, "start stop parents first_term last_term kind formula strand n_strands noise"),
        (c_bool, "centred rotated"),
        (c_int64, "earlier_siblings later_siblings sibling_distance"),
        (c_double, "log_offset scale noise_rate typical_noise trust first_mean"),
        (Doubles, "rotation inverse_rotation"),
    )


class ScaleTerm(ctypes.Structure):
    """One summand of a run's log scale. The kernels keep its `derivative` between their two passes."""

    _fields_ = _fields((c_int64, "column"), (c_double, "weight floor saturation derivative"))


class NativeFormula(ctypes.Structure):
    """See `groups.Formula`. `relative` is a factor's product with the `inverse` of the `typical` one."""

    _fields_ = _fields(
        (c_int64, "function workspace n_columns size"),
        (Integers, "columns"),
        (Doubles, "point gradient typical inverse relative relative_adjoint"),
    )


RUN, TERM, FORMULA = np.dtype(RowRun), np.dtype(ScaleTerm), np.dtype(NativeFormula)


class Link(ctypes.Structure):
    """Adds one column's value, times the weights from `first_weight` on, to `size` coordinates."""

    _fields_ = _fields((c_int64, "start size column bounds first_weight"))


class NativeCentring(ctypes.Structure):
    """See `centring.Centring`. With no runs there is no map."""

    _fields_ = _fields(
        (c_int64, "n_runs n_links n_head n_moved stride"),
        (pointer_to(RowRun), "runs"),
        (pointer_to(ScaleTerm), "terms"),
        (pointer_to(Link), "links"),
        (pointer_to(NativeFormula), "formulas"),
        (Integers, "order"),
        (Doubles, "offset width link_weights precision bias sibling_coupling coupling"),
        (Doubles, "info shrinkage standard deviation info_adjoint adjoint rotated gathered carried filtered"),
    )


class Tuner(ctypes.Structure):
    """Adaptation after every transition: of the step size and, at first, of a diagonal metric."""

    _fields_ = _fields(
        (c_bool, "tunes_step tunes_scale searching descending"),
        (c_double, "step largest_step target least_gain last_error"),
        (c_int64, "updates small_gains older_count younger_count"),
    )


class NativeOutput(ctypes.Structure):
    """Each transition has a row of `stats`; `thinning` of them in turn write one row of the rest."""

    _fields_ = _fields(
        (c_int64, "written wanted thinning"),
        (c_bool, "keeps_gradients"),
        (Doubles, "positions gradients"),
        (pointer_to(Stats), "stats"),
    )


class Counts(ctypes.Structure):
    _fields_ = _fields((c_int64, "transitions gradients divergences"))


class NativeChain(ctypes.Structure):
    """All that the kernels know. Vectors are `stride` long, and zero beyond `ndim`."""

    _fields_ = _fields(
        (c_int64, "function workspace ndim stride current max_depth max_steps gradient_limit"),
        (c_double, "path_length"),
        (c_bool, "uses_nuts stop met_nan knows_gradients"),
        (pointer_to(Point), "points"),
        (Doubles, "momentum ends velocities sums mixed scaled moments ziggurat"),
        (RandomState, "random"),
        (NativeMetric, "metric"),
        (NativeCentring, "centring"),
        (Tuner, "tuner"),
        (NativeOutput, "output"),
        (Counts, "counts"),
    )
