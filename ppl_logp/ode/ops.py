"""The solution and its gradient as PyTensor Ops. Even in PyTensor's own functions, they run our code."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_type
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.tensor import TensorType

from ppl_logp import compiler
from ppl_logp.problem.fingerprint import function_digests


class Key(NamedTuple):
    """What an input is: a field of one of the parts of a kind, such as the times of the second doses."""

    part: str
    number: int
    field: str
    label: str
    #: It depends on a variable, as the graph was built.
    varies: bool

    @property
    def is_known(self) -> bool:
        """Whether it has to be data."""
        return self.part in ("t0", "atol") or self.field in ("times", "subject", "state", "duration")

    def has_subjects(self, ndim: int) -> bool:
        """Whether its first axis is one of subjects."""
        return self.part not in ("captured", "atol") and ndim == (1 if self.part == "t0" else 2)


class _NativeOp(Op):
    """It compiles itself alone, for the latest values of the inputs that do not vary."""

    varying: Sequence[int]

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[list[Any]]) -> None:
        fixed = {k: np.array(x) for k, x in enumerate(inputs) if k not in self.varying}
        key = [(x.shape, x.tobytes()) for x in fixed.values()]
        known, function = vars(self).get("_compiled", (None, None))
        if known != key:
            symbols = [pt.constant(fixed[k]) if k in fixed else x.type() for k, x in enumerate(node.inputs)]
            function = compiler.function([symbols[k] for k in self.varying], self.make_node(*symbols).outputs)
            self._compiled = key, function
        for cell, result in zip(output_storage, function(*(inputs[k] for k in self.varying)), strict=True):
            cell[0] = result

    def __getstate__(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if name != "_compiled"}


class OdeSolution(_NativeOp):
    """`results` are the slopes and then each jump's states, of the `arguments`.

    Those are the states, the time, the parameters, each input, each jump's value, and what was captured.
    """

    __props__ = (
        "keys",
        "digests",
        "linear_inputs",
        "ndim",
        "side",
        "method",
        "rtol",
        "max_steps",
        "longest_step",
    )

    def __init__(
        self,
        keys: Sequence[Key],
        arguments: Sequence[Variable],
        results: dict[str, Variable],
        *,
        linear_inputs: Sequence[bool],
        ndim: int,
        side: str,
        method: str,
        rtol: float,
        max_steps: int,
        longest_step: float | None,
    ) -> None:
        self.keys, self.arguments, self.linear_inputs = tuple(keys), list(arguments), tuple(linear_inputs)
        self.labels, self.results = list(results), list(results.values())
        [self.n_states], [self.n_theta] = arguments[0].type.shape, arguments[2].type.shape
        self.digests = (self.n_states, self.n_theta, *function_digests(self.arguments, self.results))
        self.ndim, self.side, self.method = ndim, side, method
        self.rtol, self.max_steps, self.longest_step = rtol, max_steps, longest_step
        self.varying = [k for k, key in enumerate(keys) if key.varies]

    def __str__(self) -> str:
        return "ode.solve"

    def make_node(self, *inputs: Variable) -> Apply:
        given = dict(zip(self.keys, map(pt.as_tensor_variable, inputs), strict=True))
        rows = [x.type.shape[-1] for key, x in given.items() if key.part == "outputs" and x.ndim]
        subjects = [x.type.shape[0] for key, x in given.items() if key.has_subjects(x.ndim)]
        shape = (_broadcast(subjects), _broadcast(rows), self.n_states)[-self.ndim :]
        return Apply(self, list(given.values()), [TensorType("float64", shape)()])

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [
            [not key.is_known and x.dtype == "float64"] for key, x in zip(self.keys, node.inputs, strict=True)
        ]

    def pullback(self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
        """The variables share one solve. Each datum has its own, which is dropped unless it is asked for."""
        wanted = [k for k, [is_read] in enumerate(self.connection_pattern(outputs[0].owner)) if is_read]
        together = [k for k in wanted if k in self.varying]
        shares: dict[int, Variable] = {}
        for positions in filter(None, [together, *([k] for k in wanted if k not in together)]):
            found = OdeGradient(self, positions).make_node(*inputs, cotangents[0]).outputs
            shares.update(zip(positions, found, strict=True))
        return [shares[k] if k in shares else disconnected_type() for k in range(len(inputs))]


class OdeGradient(_NativeOp):
    """Takes a solution's inputs and its cotangent, and gives the shares of those at `positions`."""

    __props__ = ("solution", "positions")

    def __init__(self, solution: OdeSolution, positions: Sequence[int]) -> None:
        self.solution, self.positions = solution, tuple(positions)
        self.varying = [*solution.varying, len(solution.keys)]

    def __str__(self) -> str:
        return "the gradient of ode.solve"

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, list(inputs), [inputs[k].type() for k in self.positions])


def _broadcast(lengths: Sequence[int | None]) -> int | None:
    return next((n for n in lengths if n not in (None, 1)), 1 if set(lengths) == {1} else None)
