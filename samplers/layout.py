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
#: The last point is for retracing a step.
POINTS = 7
#: On a straight slope, such as a log-transformed variable's lower tail, the Fisher scale is endless. So
#: a scale is at most so many widths of the draws, or the distance in which the log density climbs so far.
TRUSTED_WIDTHS, TRUSTED_CLIMB = 10.0, 3.0
#: Kinds of metric.
DIAGONAL, LOW_RANK, DENSE = range(3)
#: What a call of the kernels does.
TRANSITIONS, REFRESH, APPLY = range(3)
#: And one of `kernels/fitting.py`.
MEASURE, PRICE_RANKS, CHOOSE_BENDS = range(3)


def padded(size: int) -> int:
    return (size + LANES - 1) // LANES * LANES


def aligned_zeros(*shape: int) -> Array:
    """Zeros that start on a cache line."""
    size = math.prod(shape)
    memory = np.zeros(size + LANES)
    skip = -address_of(memory) // 8 % LANES
    return memory[skip : skip + size].reshape(shape)


def address_of(array: NDArray[Any]) -> int:
    try:  # This takes a quarter of the time, but refuses an array that is empty, strided or read-only.
        return ctypes.addressof(ctypes.c_char.from_buffer(array))
    except (TypeError, ValueError):
        return array.ctypes.data


def pointer_to(element: type) -> Any:
    """A pointer field. Python assigns it an address; kernels index it."""
    return type(f"{element.__name__}_pointer", (ctypes.c_void_p,), {"element": element})


def fields(*groups: tuple[Any, str]) -> list[tuple[str, Any]]:
    return [(name, kind) for kind, names in groups for name in names.split()]


Doubles = pointer_to(c_double)


class Stats(ctypes.Structure):
    """What one transition reports, under ArviZ's names."""

    _fields_ = fields(
        (c_double, "lp energy energy_error max_energy_error acceptance_rate step_size step_size_bar"),
        (c_int64, "n_steps tree_depth index_in_trajectory divergences"),
        (c_bool, "diverging reached_max_treedepth"),
    )


STATS = np.dtype(Stats)


class RandomState(ctypes.Structure):
    """The state of an SFC64 generator, in NumPy's order."""

    _fields_ = fields((c_uint64, "a b c counter"))


class Point(ctypes.Structure):
    """A place on a trajectory. `force` is the slope as the metric whitens it."""

    _fields_ = fields((Doubles, "position slope force"), (c_double, "potential"))


class NativeMetric(ctypes.Structure):
    """See `metric.Metric`. `frequency` is the one for which the integrator is exact."""

    _fields_ = fields(
        (c_int64, "kind rank"),
        (c_double, "frequency"),
        (Doubles, "scale basis stretch coefficients"),
    )


class NativeFunction(ctypes.Structure):
    """A `target.Target`, which reads `n_read` numbers and writes `n_written`. An address of zero is none."""

    _fields_ = fields((c_int64, "address workspace n_read n_written"))


class Bend(ctypes.Structure):
    """See `bends.py`."""

    _fields_ = fields((c_int64, "column"), (c_double, "knee lean width"))


BEND = np.dtype(Bend)


class Walk(ctypes.Structure):
    """A label that `kernels/others.py` updates. Those of a variable lie together, in rows of `row`."""

    _fields_ = fields((c_int64, "column place row n_partners singly"), (c_double, "lower upper log_reach"))


WALK = np.dtype(Walk)


class NativeOthers(ctypes.Structure):
    """See `others.Others`. Under a map, `inverse` gives the coordinates that follow the held variables."""

    _fields_ = fields(
        (c_int64, "n_held n_sliced span n_walks n_tied n_leaping first_following last_following"),
        (c_bool, "may_stop"),
        (Doubles, "held before proposed directions origin"),
        (pointer_to(Walk), "walks tied leaping"),
        (NativeFunction, "complete sweep value inverse"),
    )


class Tuner(ctypes.Structure):
    """Adaptation after every transition: of the step size and, at first, of a diagonal metric."""

    _fields_ = fields(
        (c_bool, "tunes_step tunes_scale searching descending"),
        (c_double, "step largest_step target least_gain last_error"),
        (c_int64, "updates small_gains older_count younger_count"),
    )


class NativeOutput(ctypes.Structure):
    """Each transition has a row of `stats`; `thinning` of them in turn write one row of the rest.

    With `keeps_gradients` the positions are the sampler's, and otherwise the model's. With
    `has_held`, each also has a row of the held variables.
    """

    _fields_ = fields(
        (c_int64, "written wanted thinning"),
        (c_bool, "keeps_gradients has_held"),
        (Doubles, "positions gradients values held"),
        (pointer_to(Stats), "stats"),
    )


class Counts(ctypes.Structure):
    """A kept draw takes `repeats` transitions, and counts as one. The last three are of the next draw."""

    _fields_ = fields((c_int64, "transitions gradients divergences repeats repeated steps diverged"))


class Fitting(ctypes.Structure):
    """What `kernels/fitting.py` works on: `count` draws of `size` columns, in a target of `ndim`."""

    _fields_ = fields(
        (c_int64, "count size ndim"),
        (Doubles, "draws table"),
        (c_double, "gradient_cost total_spread widest misfit correlation"),
        (c_bool, "is_usable"),
        (c_int64, "n_bends n_candidates"),
        (pointer_to(Bend), "bends candidates"),
    )


class NativeChain(ctypes.Structure):
    """All that the kernels know. Vectors are `stride` long, and zero beyond `ndim`."""

    _fields_ = fields(
        (c_int64, "ndim stride n_drawn n_bends current max_depth max_steps gradient_limit"),
        (c_int64, "direct_steps tree_every"),
        (c_double, "path_length persistence"),
        (c_bool, "uses_nuts stop met_nan refines is_refined"),
        (pointer_to(Point), "points"),
        (pointer_to(Bend), "bends"),
        (
            Doubles,
            "momentum carried ends velocities sums mixed scaled retraced moments ziggurat lifted drawn",
        ),
        (RandomState, "random"),
        (NativeMetric, "metric"),
        (NativeFunction, "density forward applied"),
        (NativeOthers, "others"),
        (Tuner, "tuner"),
        (NativeOutput, "output"),
        (Counts, "counts"),
    )
