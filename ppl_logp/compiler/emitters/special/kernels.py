"""Finds the code of a special function by name, and writes it inline or as a call."""

import functools
import math
from collections.abc import Callable, Sequence

from ppl_logp.assembler.builder import Builder, Operand, Value, Variable
from ppl_logp.compiler.emitters.special import error, exponential, gamma, hyperbolic, trigonometric
from ppl_logp.compiler.emitters.special.arithmetic import floor, polynomial, sign, sqrt
from ppl_logp.compiler.emitters.special.foreign import SCIPY_FUNCTIONS, from_scipy
from ppl_logp.compiler.special import FUNCTIONS
from ppl_logp.compiler.tensor.node import FLOAT, INT
from ppl_logp.ops.special.formulas import formula_for
from ppl_logp.ops.special.namespace import Iteration, Namespace

# From this many cycles on, a function takes longer to compile than to link, and a far call costs it little.
_LONG = 13
_FAMILIES = (error, exponential, gamma, hyperbolic, trigonometric)

_KERNELS: dict[str, Callable[..., Value]] = {
    **{name: kernel for family in _FAMILIES for name, kernel in vars(family).items() if name in FUNCTIONS},
    **{name: functools.partial(from_scipy, name) for name in SCIPY_FUNCTIONS},
    "pow": exponential.power,
}

_PRIMITIVES: dict[str, Callable[..., Value]] = {"eq": Value.eq, "floor": floor, "sign": sign, "sqrt": sqrt}


def write(name: str, inline: bool, *arguments: Value) -> Value:
    """The function `name`, with all that it uses written in place or all of it called."""
    builder = arguments[0].builder
    values = builder.unify(*arguments)
    if inline:
        return _body(name, True, *values)
    is_long = name not in FUNCTIONS or FUNCTIONS[name].cost >= _LONG
    return builder.outline(f"special.{name}", functools.partial(_body, name, False), *values, apart=is_long)


def _body(name: str, inline: bool, *values: Value) -> Value:
    if formula := formula_for(name):
        return formula(_Generated(values[0].builder, values[0].lanes, inline), *values)
    return _KERNELS[name](*values)


class _Generated(Namespace):
    """Runs a formula on SIMD values of one width, which writes its code."""

    def __init__(self, builder: Builder, lanes: int, inline: bool):
        self.builder, self.lanes, self.inline = builder, lanes, inline

    def _wide(self, operand: Operand) -> Value:
        return self.builder.coerce(operand, FLOAT, self.lanes)

    def apply(self, name: str, *arguments: Operand) -> Value:
        values = [self._wide(argument) for argument in arguments]
        if name in _PRIMITIVES:
            return _PRIMITIVES[name](*values)
        return write(name, self.inline, *values)

    def select(self, condition: Value, if_true: Operand, if_false: Operand) -> Value:
        return self.builder.select(condition, if_true, if_false)

    def polynomial(self, x: Value, coefficients: Sequence[float]) -> Value:
        return polynomial(x, coefficients)

    def entry(self, name: str, table: Sequence[float], k: Value) -> Value:
        builder = self.builder
        return builder.load(builder.offset(builder.table(name, table), builder.convert("fptosi", k, INT) - 1))

    def _variables(self, operands: Sequence[Operand]) -> list[Variable]:
        return [Variable(self.builder, self._wide(operand)) for operand in operands]

    def _assign(self, flags: Value, variables: Sequence[Variable], operands: Sequence[Operand]) -> None:
        for variable, operand in zip(variables, operands, strict=True):
            variable.set(self.select(flags, operand, variable.get()))

    def branch(
        self, flags: Value, slow: Callable[[], Sequence[Operand]], fast: Sequence[Operand]
    ) -> list[Value]:
        results = self._variables(fast)
        with self.builder.when(self.builder.any(flags)):
            self._assign(flags, results, slow())
        return [result.get() for result in results]

    def iterate(self, active: Value, step: Iteration, state: Sequence[Operand], limit: int) -> list[Value]:
        builder, variables = self.builder, self._variables(state)
        going, k = Variable(builder, active), Variable(builder, builder.constant(1.0))
        with builder.repeat_while(lambda: builder.any(going.get()) & (k.get() <= limit)):
            following, goes_on = step(k.get(), *(variable.get() for variable in variables))
            # Finished lanes keep their state, so that no result depends on its neighbours.
            self._assign(going.get(), variables, following)
            going.set(going.get() & goes_on)
            k.set(k.get() + 1.0)
        return [self.select(going.get(), math.nan, variable.get()) for variable in variables]
