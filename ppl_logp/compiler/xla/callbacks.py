"""Calls from a device's program to a function on the host."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ppl_logp.compiler.tensor.node import BOOL, DTYPES, kind_of
from ppl_logp.compiler.tensor.routine import Results


def call_host(function: Callable[..., Sequence[Any]], arrays: Sequence[Any], results: Results) -> list[Any]:
    """`function(*arrays)` in NumPy, with results of these shapes and kinds.

    In a batch, arrays and results have one more axis, the first. The function may run on a thread where JAX
    has only 32 bits, so every number crosses as two words.
    """
    kinds = [kind_of(x.dtype) for x in arrays]

    def run(*words: Any) -> list[np.ndarray]:
        pairs = zip(words, kinds, strict=True)
        given = [np.array(x, order="C").view(_wide(k))[..., 0].astype(DTYPES[k]) for x, k in pairs]
        with np.errstate(all="ignore"):
            found = zip(function(*given), results, strict=True)
        return [
            np.ascontiguousarray(np.asarray(x, _wide(k))[..., None]).view(np.uint32) for x, (_, k) in found
        ]

    sent = [jax.lax.bitcast_convert_type(x.astype(_wide(kind_of(x.dtype))), jnp.uint32) for x in arrays]
    shapes = [jax.ShapeDtypeStruct((*shape, 2), jnp.uint32) for shape, _ in results]
    received = zip(jax.pure_callback(run, shapes, *sent, vmap_method="broadcast_all"), results, strict=True)
    return [jax.lax.bitcast_convert_type(x, _wide(kind)).astype(DTYPES[kind]) for x, (_, kind) in received]


def _wide(kind: str) -> np.dtype:
    return np.dtype(np.int64) if kind == BOOL else DTYPES[kind]
