"""Keeps each result on disk as soon as it is known, so that the race can stop and go on."""

import dataclasses
import json
import statistics
from collections.abc import Collection
from pathlib import Path

import numpy as np

from .agreement import Sketch, disagreement
from .entrants import Key
from .records import Entry, Fit, Heat

__all__ = ["Ledger"]


class Ledger:
    """A folder with a file of figures for each model, and a sketch of each fit's draws."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        (folder / "sketches").mkdir(parents=True, exist_ok=True)

    def load(self, model: str) -> Heat:
        if not (path := self.folder / f"{model}.json").exists():
            return Heat(model)
        saved = json.loads(path.read_text())
        entries = {
            tuple(label.split()): Entry(**x | {"fits": {int(k): Fit(**fit) for k, fit in x["fits"].items()}})
            for label, x in saved["entries"].items()
        }
        return Heat(**saved | {"entries": entries})

    def save(self, heat: Heat) -> None:
        entries = {" ".join(key): dataclasses.asdict(x) for key, x in heat.entries.items() if x != Entry()}
        draft = self.folder / f"{heat.model}.draft"
        draft.write_text(json.dumps(vars(heat) | {"entries": entries}, indent=1))
        draft.replace(draft.with_suffix(".json"))

    def add(self, heat: Heat, key: Key, seed: int, fit: Fit, sketch: Sketch | None = None) -> None:
        heat[key].fits[seed] = fit
        if sketch is not None:
            np.savez(self._sketch(heat, key, seed), *sketch.values(), names=list(sketch))
        self._compare(heat)

    def forget(self, heat: Heat, engines: Collection[str]) -> None:
        heat.entries = {key: entry for key, entry in heat.entries.items() if key[0] not in engines}
        self._compare(heat)

    def _sketch(self, heat: Heat, key: Key, seed: int) -> Path:
        return self.folder / "sketches" / f"{heat.model}-{'-'.join(key)}-{seed}.npz"

    def _compare(self, heat: Heat) -> None:
        """Hold each fit against every other engine's best-mixed healthy one. It must agree with half."""
        fits = []
        for key, entry in heat.entries.items():
            for seed, fit in entry.fits.items():
                if not fit.is_stopped:
                    with np.load(self._sketch(heat, key, seed)) as saved:
                        fits.append(
                            (key[0], fit, {x: saved[f"arr_{k}"] for k, x in enumerate(saved["names"])})
                        )
        healthy = sorted((each for each in fits if each[1].is_healthy), key=lambda each: each[1].bulk)
        judges = {engine: sketch for engine, _, sketch in healthy}
        for engine, fit, sketch in fits:
            scores = [disagreement(sketch, other) for judge, other in judges.items() if judge != engine]
            fit.z_engines = statistics.median_low(scores) if scores else None
        self.save(heat)
