"""Our speed and the best peer's, for each model."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from .entrants import ENGINES
from .records import Heat
from .scoring import Ratio, best_peer, our_score, peer_speed, ratio, score
from .tables import marked

__all__ = ["chart"]

_BLUE, _GREY = "#1464b4", "0.35"


def chart(groups: dict[str, list[Heat]], path: Path) -> None:
    """A panel for each group, of the models on which a peer has run. With none, there is no file."""
    groups = {label: [heat for heat in heats if ratio(heat).value >= 0] for label, heats in groups.items()}
    if not (groups := {label: heats for label, heats in groups.items() if heats}):
        return
    heights = [len(heats) + 0.5 for heats in groups.values()]
    figure = Figure((8, 1 + 0.3 * len(groups) + 0.24 * sum(heights)), layout="constrained")
    panels = figure.subplots(len(groups), sharex=True, height_ratios=heights, squeeze=False)[:, 0]
    for axes, (label, heats) in zip(panels, groups.items(), strict=True):
        heats = sorted(heats, key=our_score)
        for row, heat in enumerate(heats):
            best, theirs, each = best_peer(heat), peer_speed(heat), ratio(heat)
            ours, counts = our_score(heat), best and score(heat[best]) > 0
            axes.hlines(row, theirs, ours or theirs, color="0.85", zorder=0)
            axes.plot(
                theirs, row, "o" if best else "<", color=_GREY, markerfacecolor=_GREY if counts else "white"
            )
            axes.plot([ours] if ours else [], [row] if ours else [], "o", color=_BLUE)
            rounded = marked(Ratio(float(f"{each.value:.2g}"), each.is_floor, each.is_open)).replace("*", "")
            texts = (
                (ENGINES[best[0]].title if best else "stopped", theirs, _GREY),
                (rounded, ours or theirs, _BLUE),
            )
            for (text, x, color), side in zip(texts, (1, -1) if 0 < ours < theirs else (-1, 1), strict=True):
                place = {"textcoords": "offset points", "ha": "left" if side > 0 else "right"}
                axes.annotate(text, (x, row), (7 * side, -3), color=color, fontsize=9, **place)
        axes.set(xscale="log", ylim=(-0.75, len(heats) - 0.25))
        axes.set_yticks(range(len(heats)), [heat.model for heat in heats])
        axes.set_title(label, loc="left", fontsize=10, fontweight="bold")
        axes.margins(x=0.16)
        axes.spines[["top", "right"]].set_visible(False)
    is_open = any(ratio(heat).is_open for heats in groups.values() for heat in heats)
    note = " (†: a peer that might be faster was not run, or was stopped)" * is_open
    panels[-1].set_xlabel(f"effective draws per second{note}")
    for label, color, face in (
        ("ppl_logp", _BLUE, _BLUE),
        ("best peer", _GREY, _GREY),
        ("not healthy", _GREY, "white"),
    ):
        panels[0].plot([], [], "o", color=color, markerfacecolor=face, label=label)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "race"}):
        figure.savefig(path, metadata={"Date": None})
