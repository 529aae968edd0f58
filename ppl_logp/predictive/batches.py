"""Evaluating a model's expressions for many draws at once."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from pytensor.graph.basic import Variable

from ppl_logp import compiler
from ppl_logp.compiler.functions import call_padded
from ppl_logp.graph.marks import fallible, first_failure, has_failed
from ppl_logp.graph.walk import among
from ppl_logp.model.registry import Registry


class Batch:
    """Computes `outputs` from arrays for the variables in `known`, each with a leading axis of draws.

    An output that depends on none of them is computed once, and has a leading axis of length 1.
    """

    def __init__(self, registry: Registry, outputs: Sequence[Variable], known: frozenset[Variable]) -> None:
        self._outputs, self._rows = outputs, 0
        #: Results of a factorisation: they take long, and may fail.
        self.fallible = fallible(outputs, known)
        self._flags = registry.cached(("flags", *self.fallible), lambda: has_failed(self.fallible))
        pending = [x for x in dict.fromkeys([*outputs, *self._flags]) if x not in known]
        fixed = [x for x in pending if not among([x], known)]
        self._fixed = {x: value[None] for x, value in zip(fixed, compiler.evaluate_data(fixed), strict=True)}
        self._varying = [x for x in pending if x not in self._fixed]
        self._inputs = among(self._varying, known)
        compile_varying = partial(compiler.batched_function, self._inputs, self._varying)
        key = ("batch", tuple(self._varying), tuple(self._inputs))
        self._function = registry.cached(key, compile_varying) if self._varying else None

    def __call__(self, values: Mapping[Variable, np.ndarray]) -> list[np.ndarray]:
        found = dict(self._fixed)
        if self._function is not None:
            arrays = [values[x] for x in self._inputs]
            self._rows = max(self._rows, len(arrays[0]))
            found.update(zip(self._varying, call_padded(self._function, arrays, self._rows), strict=True))
        if failure := first_failure(self.fallible, [found[x] for x in self._flags]):
            raise ValueError(f"in some draws, {failure}")
        return [found[x] if x in found else values[x] for x in self._outputs]
