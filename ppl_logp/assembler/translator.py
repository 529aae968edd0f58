"""Translates a small, C-like subset of Python into LLVM assembly.

It takes module-level functions of numbers, vectors of lanes and pointers, with assignment, `if`, `while`,
`for` over a `range` with a constant step, and calls to each other, to an `intrinsic` and to `OPERATIONS`.
Globals are constants. These differ from Python: integers have 64 bits and wrap, `//` rounds towards zero,
nothing raises, no index is checked, and a function returns at most a tuple of floats.
"""

import ast
import builtins
import inspect
import operator
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Concatenate, ParamSpec

from ppl_logp.assembler.builder import FLOAT, INT, POINTER, Builder, Module, Value
from ppl_logp.assembler.operands import (
    OPERATIONS,
    Local,
    Pointer,
    annotated,
    lift,
    like,
    register,
    truth,
    type_of,
    widen,
)

_Arguments = ParamSpec("_Arguments")
# Inlining functions of fewer instructions gives the speed of LLVM's full pipeline, in a quarter of its time.
_SHORT = 80
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.Invert: operator.invert,
    ast.Not: operator.not_,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}


class TranslationError(Exception):
    """A function is outside the subset. The message gives its file and line."""


@dataclass(frozen=True)
class _Intrinsic:
    emit: Callable[..., Any]

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        raise TypeError("an intrinsic exists only in translated code")


def intrinsic(emit: Callable[Concatenate[Builder, _Arguments], Any]) -> Callable[..., Any]:
    """Makes a function for translated code of one that writes its instructions, given the builder."""
    return _Intrinsic(emit)


def translate(module: Module, function: Callable[..., Any], *arguments: str | type) -> None:
    """Export `function` from the module, under its own name, with all that it calls.

    Each argument is a kind of number, or the ctypes type that a pointer points to.
    """
    builder = Builder(
        module, function.__name__, [(x if isinstance(x, str) else POINTER, 1) for x in arguments]
    )
    values = [
        value if isinstance(kind, str) else Pointer(value, kind)
        for value, kind in zip(builder.arguments, arguments, strict=True)
    ]
    builder.finish(_Function(function, builder, values, {}).write(), exported=True)


@cache
def _definitions(module: str) -> dict[str, ast.FunctionDef]:
    tree = ast.parse(inspect.getsource(sys.modules[module]))
    return {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}


class _Function:
    """Writes one function. An expression gives a `Value`, a `Pointer`, a tuple or a Python constant."""

    def __init__(self, function: Any, builder: Builder, arguments: list[Any], results: dict[str, Any]):
        self.function, self.builder = function, builder
        #: What each function that is already written returns, by its symbol.
        self.results = results
        self.definition = _definitions(function.__module__)[function.__name__]
        self.locals: dict[str, Local] = {}
        for parameter, value in zip(self.definition.args.args, arguments, strict=True):
            self.place(ast.Name(parameter.arg)).set(value)
        self.result, self.exit = Local(builder), builder.fresh("exit")
        #: Where `continue` and `break` go, for each enclosing loop.
        self.loops: list[tuple[str, str]] = []

    def write(self) -> Value | None:
        self.run(self.definition.body)
        self.enter(self.exit)
        if self.function.__annotations__["return"] is None:
            self.results[self.builder.name] = None
            return None
        result = self.results[self.builder.name] = self.result.get()
        if isinstance(result, tuple):
            return self.builder.pack([widen(item, FLOAT) for item in result])
        return register(result)

    # Statements

    def run(self, statements: list[ast.stmt]) -> None:
        with self.builder.scope():
            for statement in statements:
                try:
                    self.execute(statement)
                except (AttributeError, KeyError, TypeError, ValueError) as error:
                    where = f"{inspect.getfile(self.function)}, line {statement.lineno}"
                    raise TranslationError(f"{where}: {error!r}") from error

    def execute(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Expr(value):
                self.evaluate(value)
            case ast.Assign(targets, value):
                result = self.evaluate(value)
                for target in targets:
                    self.assign(target, result)
            case ast.AugAssign(target, op, value):
                place = self.place(target)
                place.set(self.apply(_OPERATORS[type(op)], place.get(), self.evaluate(value)))
            case ast.If(test, body, orelse):
                self.builder.either(self.test(test), lambda: self.run(body), lambda: self.run(orelse))
            case ast.While(test, body, []):
                self.loop(lambda: self.test(test), body)
            case ast.For(target, ast.Call(ast.Name("range"), arguments), body, []):
                self.count(target, [self.evaluate(argument) for argument in arguments], body)
            case ast.Continue() | ast.Break():
                self.jump(self.loops[-1][isinstance(statement, ast.Break)])
            case ast.Return(value):
                if value is not None:
                    self.result.set(self.typed(self.evaluate(value), "return", self.function))
                self.jump(self.exit)
            case _:
                raise TypeError(f"{type(statement).__name__} is not supported")

    def assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Tuple):
            for inner, item in zip(target.elts, value, strict=True):
                self.assign(inner, item)
        else:
            self.place(target).set(value if isinstance(value, tuple) else lift(self.builder, value))

    def enter(self, label: str) -> None:
        self.builder.write(f"br label %{label}\n{label}:")

    def jump(self, label: str) -> None:
        self.builder.write(f"br label %{label}\n{self.builder.fresh('unreached')}:")

    def loop(self, proceeds: Callable[[], Value], body: list[ast.stmt], begin: Any = lambda: None) -> None:
        builder = self.builder
        test, inside, after = map(builder.fresh, ("test", "body", "after"))
        self.enter(test)
        self.loops.append((test, after))
        with builder.scope():
            builder.write(f"br {proceeds()}, label %{inside}, label %{after}\n{inside}:")
            begin()
            self.run(body)
        self.loops.pop()
        builder.write(f"br label %{test}\n{after}:")

    def count(self, target: ast.expr, bounds: list[Any], body: list[ast.stmt]) -> None:
        start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
        if not isinstance(step, int):
            raise TypeError("the step of a range must be a constant")
        counter = Local(self.builder)
        counter.set(widen(lift(self.builder, start), INT))

        def begin() -> None:
            self.assign(target, index := counter.get())
            counter.set(self.builder.binary("add nsw", index, step))

        self.loop(
            lambda: self.apply(operator.lt if step > 0 else operator.gt, counter.get(), stop), body, begin
        )

    # Expressions

    def place(self, node: ast.expr) -> Any:
        """What can be read with `get` and written with `set`."""
        match node:
            case ast.Name(name):
                return self.locals.setdefault(name, Local(self.builder))
            case ast.Attribute(value, name):
                return self.evaluate(value).field(name)
            case ast.Subscript(value, index):
                return self.evaluate(value).shifted(lift(self.builder, self.evaluate(index)))
        raise TypeError(f"cannot assign to {type(node).__name__}")

    def evaluate(self, node: ast.expr) -> Any:
        match node:
            case ast.Name(name) if name in self.function.__code__.co_varnames:
                return self.locals[name].get()
            case ast.Name(name):
                known = self.function.__globals__
                return known[name] if name in known else getattr(builtins, name)
            case ast.Attribute(value, name):
                owner = self.evaluate(value)
                return owner.field(name).get() if isinstance(owner, Pointer) else getattr(owner, name)
            case ast.Call(function, arguments, []):
                return self.apply(self.evaluate(function), *map(self.evaluate, arguments))
            case ast.BinOp(left, op, right):
                return self.apply(_OPERATORS[type(op)], self.evaluate(left), self.evaluate(right))
            case ast.Constant(constant):
                return constant
            case ast.Tuple(items):
                return tuple(map(self.evaluate, items))
            case ast.Subscript(value, index):
                items, at = self.evaluate(value), self.evaluate(index)
                return (
                    items.shifted(lift(self.builder, at)).get() if isinstance(items, Pointer) else items[at]
                )
            case ast.UnaryOp(op, operand):
                return self.apply(_OPERATORS[type(op)], self.evaluate(operand))
            case ast.Compare(left, ops, rights):
                return self.compare(self.evaluate(left), ops, rights)
            case ast.IfExp(test, body, orelse):
                return self.choose(
                    self.test(test), lambda: self.evaluate(body), lambda: self.evaluate(orelse)
                )
            case ast.BoolOp(op, [first, *others]):
                rest = ast.BoolOp(op, others) if len(others) > 1 else others[0]
                if isinstance(op, ast.And):
                    return self.choose(self.test(first), lambda: self.test(rest), lambda: False)
                return self.choose(self.test(first), lambda: True, lambda: self.test(rest))
        raise TypeError(f"{ast.unparse(node)} is not supported")

    def test(self, node: ast.expr) -> Value:
        return truth(lift(self.builder, self.evaluate(node)))

    def choose(self, condition: Value, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
        chosen = Local(self.builder)
        self.builder.either(condition, lambda: chosen.set(if_true()), lambda: chosen.set(if_false()))
        return chosen.get()

    def compare(self, left: Any, ops: list[ast.cmpop], rights: list[ast.expr]) -> Any:
        right = self.evaluate(rights[0])
        holds = lift(self.builder, self.apply(_OPERATORS[type(ops[0])], left, right))
        if len(ops) == 1:
            return holds
        return self.choose(holds, lambda: self.compare(right, ops[1:], rights[1:]), lambda: False)

    def apply(self, function: Any, *arguments: Any) -> Any:
        if inspect.isfunction(function):
            return self.call(function, arguments)
        if isinstance(function, _Intrinsic):
            return function.emit(self.builder, *(lift(self.builder, argument) for argument in arguments))
        if all(isinstance(argument, int | float) for argument in arguments):
            return function(*arguments)
        return OPERATIONS[function.__name__](*(lift(self.builder, argument) for argument in arguments))

    def typed(self, value: Any, name: str, function: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(widen(lift(self.builder, item), FLOAT) for item in value)
        return annotated(lift(self.builder, value), function.__annotations__[name])

    def call(self, function: Any, arguments: tuple[Any, ...]) -> Any:
        """A function is written once for each list of argument types."""
        builder, names = self.builder, function.__code__.co_varnames[: function.__code__.co_argcount]
        values = [self.typed(value, name, function) for value, name in zip(arguments, names, strict=True)]
        registers = [register(value) for value in values]
        symbol = f"{function.__module__}.{function.__name__}({', '.join(map(type_of, values))})"
        if symbol not in self.results:
            inner = Builder(builder.module, symbol, [(value.kind, value.lanes) for value in registers])
            parameters = list(map(like, values, inner.arguments))
            inner.finish(_Function(function, inner, parameters, self.results).write(), inline_below=_SHORT)
        result = self.results[symbol]
        if result is None:
            return builder.call(symbol, registers, "void")
        if isinstance(result, tuple):
            packed = builder.call(symbol, registers, FLOAT, len(result))
            return tuple(builder.lane(packed, index) for index in range(len(result)))
        return like(result, builder.call(symbol, registers, register(result).kind, register(result).lanes))
