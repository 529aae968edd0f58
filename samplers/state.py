"""An engine's state as named plain arrays, free of addresses."""

import ctypes
from dataclasses import fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl_logp.samplers.centring import Centring
from ppl_logp.samplers.engine import Engine
from ppl_logp.samplers.layout import DENSE, DIAGONAL, LOW_RANK
from ppl_logp.samplers.metric import Metric

State = dict[str, NDArray[Any]]

VERSION = 2
_STRUCTURES = {"random": np.uint64, "tuner": np.float64, "counts": np.int64}


def engine_state(engine: Engine) -> State:
    metric, point = engine.metric, engine.point
    state = {
        "version": np.array([VERSION]),
        "point": engine.vectors.copy(),
        "density": np.array([point.logp, point.potential]),
        "metric": np.array([metric.kind, metric.frequency]),
        "metric_scale": metric.scale.copy(),
        "metric_basis": metric.basis.copy(),
        "metric_stretch": metric.stretch.copy(),
    }
    for name, dtype in _STRUCTURES.items():
        structure = getattr(engine.native, name)
        state[name] = np.array([getattr(structure, field) for field, _ in structure._fields_], dtype=dtype)
    if engine.centring is not None:
        state |= {f"centring_{f.name}": getattr(engine.centring, f.name).copy() for f in fields(Centring)}
    return state


def restore_engine(engine: Engine, state: State) -> None:
    """Raises KeyError or ValueError if the state does not fit the engine."""
    if state["version"].tolist() != [VERSION]:
        raise ValueError(f"it has version {state['version']}, and this release reads version {VERSION}")
    ndim, (kind, frequency) = engine.ndim, state["metric"].tolist()
    rank = {DIAGONAL: 0, LOW_RANK: min(len(state["metric_basis"]), ndim), DENSE: ndim}[kind]
    basis, stretch = (
        _array(state, "metric_basis", (rank, ndim)),
        _array(state, "metric_stretch", (rank * (kind == LOW_RANK),)),
    )
    engine.set_metric(Metric(int(kind), _array(state, "metric_scale", (ndim,)), basis, stretch, frequency))
    if any(name.startswith("centring_") for name in state):
        if engine.arrangement is None:
            raise ValueError("it has a learned centring, but the settings have no hierarchy")
        like = vars(Centring.non_centred(engine.arrangement))
        engine.set_centring(Centring(**{k: _array(state, f"centring_{k}", v.shape) for k, v in like.items()}))
    engine.vectors[:] = _array(state, "point", engine.vectors.shape)
    engine.point.logp, engine.point.potential = state["density"].tolist()
    for name in _STRUCTURES:
        structure = getattr(engine.native, name)
        for (field, ctype), value in zip(structure._fields_, state[name].tolist(), strict=True):
            setattr(structure, field, value if ctype is ctypes.c_double else int(value))


def _array(state: State, name: str, shape: tuple[int, ...]) -> NDArray[np.float64]:
    if state[name].shape != shape:
        raise ValueError(f"its {name} has shape {state[name].shape}, not {shape}")
    return state[name].astype(np.float64)
