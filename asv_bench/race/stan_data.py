"""What each program in `stan/` is given, and how its variables are named in the model."""

from collections.abc import Callable
from typing import Any

import numpy as np
from benchmarks import suite
from benchmarks.suite import downstream, odes

__all__ = ["inputs"]

Data = dict[str, Any]

_SMOOTH, _SPLINE = "hsgp(x, m=20, c=1.5)", "bs(z, df=5)"
_NAMES: dict[str, dict[str, str | None]] = {
    "null_slopes": {"corr_factor": None, "spread": None},
    "bambi_slopes": {
        f"{own}_{part}": f"{term}|subject_{part}"
        for own, term in (("level", "1"), ("trend", "days"))
        for part in ("sigma", "offset")
    },
    "bambi_crossed": {
        f"{k}_{part}": f"1|{k}_{part}" for k in ("person", "item") for part in ("sigma", "offset")
    },
    "bambi_smooth": {
        "spline": _SPLINE,
        "amplitude": f"{_SMOOTH}_sigma",
        "ell": f"{_SMOOTH}_ell",
        "z": f"{_SMOOTH}_weights_raw",
    },
}
"""Where Stan's name is not the model's. None marks a variable that the model does not record."""


def _edges(d: Data) -> Data:
    one, other = np.unique(np.sort([d["node1"], d["node2"]], axis=0), axis=1)
    return {"M": len(one), "one": one, "other": other}


def _sites(d: Data) -> Data:
    found, blank = (np.flatnonzero(d["seen"].any(1) == is_seen) + 1 for is_seen in (True, False))
    return dict(zip("NV", d["seen"].shape, strict=True), F=len(found), found=found, blank=blank)


def _centred(x: np.ndarray) -> np.ndarray:
    x = np.reshape(x, (len(x), -1))
    return x - x.mean(0)


_ADDED: dict[str, Callable[[Data], Data]] = {
    "radon": lambda d: {"N": len(d["log_radon"])},
    "diamonds": lambda d: {"K": d["X"].shape[1] - 1, "x": _centred(d["X"][:, 1:]), "X": [], "y": d["Y"]},
    "wells": lambda d: {"N": len(d["dist"])},
    "basis_counts": lambda d: {"M": len(d["frequency"])},
    "disease_map": _edges,
    "null_slopes": lambda d: {"K": d["x"].shape[1], "G": d["group"].max() + 1, "group": d["group"] + 1},
    "sparse_regression": lambda d: {"K": d["x"].shape[1]},
    "occupancy": _sites,
    "abundance": lambda d: dict(zip("NV", d["counts"].shape, strict=True)),
}


def _from_bambi(name: str) -> Data:
    """Bambi scales its priors to the data, so they are read off the model that it built."""
    from pytensor.graph.rewriting.utils import rewrite_graph

    model = downstream.BAMBI[name](np.random.default_rng(0))
    frame, terms = model.data, model.parameters[model.family.likelihood.parent].terms

    def prior(variable: str, position: int = -1) -> Any:
        node = model.backend.model[variable].owner
        return np.squeeze(rewrite_graph(node.op.dist_params(node)[position], clone=True).data)

    common = {"y": frame.iloc[:, 0].to_numpy(), "intercept_sd": prior("Intercept")}
    if name == "bambi_slopes":
        subject = terms["1|subject"].group_index + 1
        data = {"G": subject.max(), "subject": subject, "x": frame["days"].to_numpy()}
        scales = {"level_scale": prior("1|subject_sigma"), "trend_scale": prior("days|subject_sigma")}
        others = {"intercept_mean": prior("Intercept", 0), "slope_sd": prior("days")}
        return common | data | scales | others | {"sigma_scale": prior("sigma")}
    if name == "bambi_crossed":
        groups = {k: terms[f"1|{k}"].group_index + 1 for k in ("person", "item")}
        data = {"P": groups["person"].max(), "I": groups["item"].max(), "centred": _centred(terms["x"].data)}
        scales = {f"{k}_scale": prior(f"1|{k}_sigma") for k in groups}
        return common | groups | data | scales | {"slope_sd": prior("x")}
    smooth, spline = terms[_SMOOTH], _centred(terms[_SPLINE].data)
    x, edge = smooth.data / smooth.maximum_distance, smooth.L.item()
    frequency = np.pi * np.arange(1, smooth.m.item() + 1) / (2 * edge)
    waves = np.sin(frequency * (x - (x.min() + x.max()) / 2 + edge)) / np.sqrt(edge)
    data = {"K": spline.shape[1], "M": len(frequency), "basis": np.hstack([spline, waves])}
    priors = {"spline_sd": prior(_SPLINE), "amplitude_mean": prior(f"{_SMOOTH}_sigma")}
    return common | data | priors | {"frequency": frequency}


def _from_marketing(lags: int = 8, order: int = 2) -> Data:
    held = {x.name: x.get_value() for x in downstream.build("marketing_mix").data_vars}
    spent = np.pad((held["channel_data"] / held["channel_scale"]).T, ((0, 0), (lags - 1, 0)))
    lagged = np.lib.stride_tricks.sliding_window_view(spent, lags, axis=1)[..., ::-1]
    angles = np.outer(2 * np.pi * held["dayofyear"] / 365.25, np.arange(1, order + 1))
    data = {"lagged": lagged, "waves": np.hstack([np.sin(angles), np.cos(angles)])}
    return data | {
        "C": len(spent),
        "L": lags,
        "K": 2 * order,
        "y": held["target_data"] / held["target_scale"],
    }


def _plain(data: Data) -> Data:
    return {key: np.asarray(value).tolist() for key, value in data.items()}


def inputs(name: str) -> Data:
    """As JSON's types: `data`, `names`, and a `start` where some of Stan's own would stay in a poor mode."""
    start = None
    if name in suite.ODES:
        from ppl_logp.compiler.ode.draft import ATOL
        from ppl_logp.ode.solving import RTOL

        data, start, _ = odes.problem(name)
        data |= {"rtol": RTOL, "atol": ATOL}
    elif name in downstream.BAMBI:
        data = _from_bambi(name)
    elif name == "marketing_mix":
        data = _from_marketing()
    else:
        data = suite.data_of(name)
        data |= _ADDED[name](data) if name in _ADDED else {}
    if "y" in data:
        data.setdefault("N", len(data["y"]))
    return {"data": _plain(data), "start": start and _plain(start), "names": _NAMES.get(name, {})}
