"""One judge for every engine's draws: ArviZ, outside the engine's process and its time."""

import zlib
from typing import Any

import arviz
import numpy as np
import xarray

from .agreement import Sketch, sketch

__all__ = ["diagnose"]


def diagnose(draws: dict[str, np.ndarray]) -> tuple[dict[str, Any], Sketch]:
    """The worst diagnostics of any continuous element, and a sketch of every variable."""
    sketches, figures = {}, []
    for name, given in draws.items():
        values = given.reshape(*given.shape[:2], -1).astype(float)
        if is_whole := bool((values == values.round()).all()):
            # Noise under 1 breaks their ties. Each fit has its own.
            values += np.random.default_rng(zlib.crc32(values.tobytes())).random(values.shape)
        data = xarray.Dataset({"x": (("chain", "draw", "element"), values)})
        with np.errstate(invalid="ignore", divide="ignore"):
            bulk = arviz.ess(data, method="bulk")["x"].values
            tail = bulk if is_whole else arviz.ess(data, method="tail", prob=(0.05, 0.95))["x"].values
            if not is_whole:
                figures.append([bulk, tail, arviz.rhat(data)["x"].values])
        sketches[name] = sketch(values, np.fmin(bulk, tail))
    bulk, tail, r_hat = np.hstack(figures) if figures else np.full((3, 1), np.nan)
    worst = {"bulk": np.nanmin(bulk), "tail": np.nanmin(tail), "r_hat": np.nanmax(r_hat)}
    return {key: float(value) for key, value in worst.items()} | {"size": len(bulk)}, sketches
