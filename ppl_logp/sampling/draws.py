"""Reading a free variable's draws back from a result."""

from typing import Any

import numpy as np

from ppl_logp import results
from ppl_logp.names import result_name
from ppl_logp.problem import FreeVariable


def posterior_in(idata: Any) -> Any:
    posterior = results.group_of(idata, "posterior")
    posterior = idata.to_dataset() if posterior is None and hasattr(idata, "children") else posterior or idata
    if not {"chain", "draw"} <= set(getattr(posterior, "dims", ())):
        raise TypeError(
            f"the draws must be a result of sample or its posterior, not a {type(idata).__name__}"
        )
    return posterior


def draws_of(posterior: Any, x: FreeVariable, count: int, is_unneeded: bool = False) -> np.ndarray:
    """Along one axis of `count`, chain by chain."""
    if is_unneeded:
        return np.zeros((count, *x.shape), np.int64)
    if (name := result_name(x.name)) not in posterior:
        raise ValueError(f"the draws lack {x.name!r}, which the result depends on")
    array, dims = posterior[name], [result_name(dim) for dim in x.dims if dim is not None]
    in_order = dims if set(array.dims) == {"chain", "draw", *dims} else [...]
    values = array.transpose("chain", "draw", *in_order).to_numpy()
    if values.shape[2:] != x.shape:
        raise ValueError(
            f"the draws of {x.name!r} have shape {values.shape[2:]}, but it now has shape {x.shape}"
        )
    return values.reshape(count, *x.shape)
