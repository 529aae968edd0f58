"""Data and reference moments, from the posteriordb folder that POSTERIORDB names, or else simulated."""

import json
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from .simulated import SIMULATORS

__all__ = ["load_data", "reference_moments", "source"]


def _root() -> Path | None:
    if not (name := os.environ.get("POSTERIORDB")):
        return None
    for folder in (Path(name), Path(name) / "posterior_database"):
        if (folder / "data" / "data").is_dir():
            return folder
    raise FileNotFoundError(
        f"POSTERIORDB is {name!r}, which is not a posteriordb folder: it has no data/data."
    )


def source() -> str:
    return "posteriordb's data" if _root() else "simulated data, since POSTERIORDB is not set"


def _read(path: Path) -> Any:
    if path.suffix != ".zip":
        return json.loads(path.read_text())
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read(archive.namelist()[0]))


def load_data(name: str) -> dict[str, Any]:
    if (root := _root()) is None:
        return SIMULATORS[name](np.random.default_rng(0))
    raw = _read(root / "data" / "data" / f"{name}.json.zip")
    return {key: np.array(value) if isinstance(value, list) else value for key, value in raw.items()}


def reference_moments(posterior: str) -> list[tuple[str, tuple[int, ...], int, float, float]]:
    """For each known moment: the variable, the element, the power, the expectation and its error."""
    moments = []
    for kind, power in (
        (("mean_value", 1), ("mean_squared_value", 2)) if posterior and (root := _root()) else ()
    ):
        for path in root.glob(f"reference_posteriors/summary_statistics/{kind}/{kind}/{posterior}.json*"):
            known = _read(path)
            for label, value, error in zip(known["names"], known[kind], known["mcse_mean"], strict=True):
                name, _, index = label.rstrip("]").partition("[")
                moments.append((name, tuple(int(i) - 1 for i in index.split(",") if i), power, value, error))
    return moments
