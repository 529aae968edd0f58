"""Engines with a geometry that a test chooses, where warm-up would fit one."""

import numpy as np

from ppl_logp.samplers import Settings, Target
from ppl_logp.samplers.engine import Engine
from ppl_logp.samplers.layout import DENSE, LOW_RANK
from ppl_logp.samplers.metric import Metric

from .targets import buffers

METRIC_KINDS = ("diag", "low_rank", "dense")


def arbitrary_metric(kind: str, ndim: int, frequency: float, rng) -> tuple[Metric, np.ndarray]:
    """A metric, and the matrix that it stands for."""
    scale = np.exp(0.3 * rng.normal(size=ndim))
    if kind == "diag":
        return Metric.diagonal(scale, frequency), np.diag(scale)
    rank = ndim if kind == "dense" else (ndim + 1) // 2
    basis, stretch = np.linalg.qr(rng.normal(size=(ndim, rank)))[0].T, rng.uniform(-0.5, 0.6, rank)
    mixing = np.eye(ndim) + basis.T @ np.diag(stretch) @ basis
    parts = (DENSE, scale, mixing, np.zeros(0)) if kind == "dense" else (LOW_RANK, scale, basis, stretch)
    return Metric(*parts, frequency), scale[:, None] * mixing


def engine_with_step(target: Target, settings: Settings, step: float, seed: int = 0) -> Engine:
    engine = Engine(target, settings)
    engine.seed(seed)
    engine.native.tuner.step, engine.native.gradient_limit = step, 2**62
    return engine


def one_transition_from_each(engine: Engine, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    ends, stats = buffers(*starts.shape)
    positions = engine.bends.bend(*[engine.from_model(engine.coordinates, starts)] * 2)[0]
    for row, position in enumerate(positions):
        assert engine.move_to(position)
        engine.transitions(ends[row : row + 1], stats[row : row + 1], 0)
    return ends, stats
