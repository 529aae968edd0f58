"""Scores, tables and the chart."""

import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from .engine import ENGINES

__all__ = ["chart", "figure", "first_fit_table", "gradient_table", "is_sound", "race_tables", "table"]

MAX_R_HAT, MAX_Z = 1.05, 4.5
MAX_DISAGREEMENT = 5.5
"""It is the largest of up to ten thousand z-scores, so it needs more room than a few moments do."""

Fit = dict[str, Any]
Runs = dict[str, dict[str, Any]]


def is_sound(fit: Fit) -> bool:
    is_right = (fit["worst_z"] or 0) < MAX_Z and fit.get("disagreement", 0) < MAX_DISAGREEMENT
    return is_right and fit["r_hat"] <= MAX_R_HAT


def _median(run: dict[str, Any], measure: Callable[[Fit], float]) -> float:
    return statistics.median(map(measure, run["fits"])) if run["fits"] else math.nan


def _score(run: dict[str, Any]) -> float:
    return _median(run, lambda fit: fit["bulk_ess"] / fit["seconds"] if is_sound(fit) else 0.0)


def _peer_speed(runs: Runs, engines: Sequence[str]) -> float:
    """The best score. If none scores, the best speed regardless, which keeps the ratio finite and low."""
    finished = [runs[engine] for engine in engines if runs[engine]["fits"]]
    speeds = [_median(run, lambda fit: fit["bulk_ess"] / fit["seconds"]) for run in finished]
    return max(map(_score, finished), default=0) or max(speeds, default=math.nan)


def _work(run: dict[str, Any]) -> float:
    return _median(run, lambda fit: fit["gradients"] / fit["bulk_ess"])


def _ratio(runs: Runs, key: str) -> float:
    return runs["nutpie"].get(key, math.nan) / runs["ppl_logp"].get(key, math.nan)


def figure(value: float | None, unit: str = "") -> str:
    if value is None or math.isnan(value):
        return "–"
    rounded = float(f"{value:.3g}")
    return (f"{rounded:,.0f}" if abs(rounded) >= 100 else f"{rounded:g}") + unit


def _mean_ratio(ratios: Iterable[float]) -> str:
    known = [ratio for ratio in ratios if not math.isnan(ratio)]
    return figure(statistics.geometric_mean(known) if known and all(known) else 0.0, "×")


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---", *["---:"] * (len(head) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *rows))


def _speed_cell(run: dict[str, Any]) -> str:
    if not run["fits"]:
        return run.get("stopped", "–")
    if score := _score(run):
        return figure(score)
    return f"({figure(_median(run, lambda fit: fit['bulk_ess'] / fit['seconds']))})"


def _speed_table(models: dict[str, Runs]) -> str:
    peers = (ENGINES[1:2], ENGINES[1:])
    ratios = {name: [_score(x["ppl_logp"]) / _peer_speed(x, p) for p in peers] for name, x in models.items()}
    rows = [
        [name, *(_speed_cell(runs[engine]) for engine in ENGINES), *(figure(x, "×") for x in ratios[name])]
        for name, runs in models.items()
    ]
    means = ["**geometric mean**", "", "", "", *map(_mean_ratio, zip(*ratios.values(), strict=True))]
    head = ["ESS/s", "ppl_logp", "nutpie", "nutpie, low rank", "against default", "against better"]
    return table(head, [*rows, means])


def _time_table(models: dict[str, Runs], keys: dict[str, tuple[str, float]]) -> str:
    head, rows, means = [""], [[name] for name in models], ["**geometric mean**"]
    for key, (title, scale) in keys.items():
        head += [f"{title}: ppl_logp", "nutpie", "ratio"]
        means += ["", "", _mean_ratio(_ratio(runs, key) for runs in models.values())]
        for row, runs in zip(rows, models.values(), strict=True):
            row += [figure(runs[engine].get(key, math.nan) * scale) for engine in ENGINES[:2]]
            row.append(figure(_ratio(runs, key), "×"))
    return table(head, [*rows, means])


def _quality_table(models: dict[str, Runs]) -> str:
    def worst(fits: list[Fit], key: str) -> float | None:
        return max((fit[key] for fit in fits if fit.get(key) is not None), default=None)

    rows = []
    for name, runs in models.items():
        fits = runs["ppl_logp"]["fits"]
        divergences = [figure(_median(runs[engine], lambda fit: fit["divergences"])) for engine in ENGINES]
        checks = [
            f"{worst(fits, 'r_hat') or math.nan:.3f}",
            *(figure(worst(fits, k)) for k in ("worst_z", "disagreement")),
        ]
        rows.append(
            [name, " / ".join(figure(_work(runs[e])) for e in ENGINES), " / ".join(divergences), *checks]
        )
    mean = _mean_ratio(_work(runs["ppl_logp"]) / _work(runs["nutpie"]) for runs in models.values())
    head = ["", "gradients per ESS", "divergences", "our R-hat", "z, reference", "z, peer"]
    return table(head, [*rows, ["**geometric mean**", f"{mean} the default's", "", "", "", ""]])


def gradient_table(models: dict[str, Runs]) -> str:
    return _time_table(models, {"gradient_s": ("gradient, µs", 1e6)})


def first_fit_table(models: dict[str, Runs]) -> str:
    return _time_table(models, {"fresh_fit_s": ("fresh, s", 1), "first_fit_s": ("warm, s", 1)})


def race_tables(results: dict[str, Any]) -> str:
    models = results["models"]
    parts = [
        f"On {results['data']}. Figures in brackets are of fits that score nothing.",
        _speed_table(models),
        gradient_table(models),
        "Triples are ppl_logp / nutpie / nutpie with low rank.",
        _quality_table(models),
    ]
    return "\n\n".join(parts)


def chart(models: dict[str, Runs], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    axes = Figure((7.5, 1.3 + 0.34 * len(models)), layout="constrained").subplots()
    names = sorted(models, key=lambda name: _score(models[name]["ppl_logp"]))
    ours = [_score(models[name]["ppl_logp"]) for name in names]
    default, better = ([_peer_speed(models[x], ENGINES[1:k]) for x in names] for k in (2, 3))
    axes.hlines(names, default, ours, color="0.85", zorder=0)
    axes.plot(default, names, "o", color="0.55", markerfacecolor="white", label="PyMC + nutpie, default")
    axes.plot(better, names, ".", color="0.3", label="its better setting")
    axes.plot(ours, names, "o", color="#1464b4", label="ppl_logp, default")
    for name, speed, peer in zip(names, ours, better, strict=True):
        label = figure(float(f"{speed / peer:.2g}"), "×")
        axes.annotate(label, (speed, name), (8, -3), textcoords="offset points", color="#1464b4")
    axes.set(xscale="log", xlabel="effective draws per second (ratios are to nutpie's better setting)")
    axes.margins(x=0.1)
    axes.spines[["top", "right"]].set_visible(False)
    axes.figure.legend(loc="outside upper center", ncols=3, frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "race"}):
        axes.figure.savefig(path, metadata={"Date": None})
