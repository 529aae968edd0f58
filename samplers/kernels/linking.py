"""The `kernel` decorator, which compiles every function into the entry point's own LLVM module.

Under `njit`, Numba optimises and assembles each function again with each of its callers, direct or not. For
this call graph that more than doubles the wait on the first run.
"""

from collections.abc import Callable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from numba import types
from numba.core import compiler
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

from ppl_logp.samplers.kernels.lanes import LANES_TYPE, Lanes
from ppl_logp.samplers.kernels.memory import Vector

_RESULTS = {
    None: types.none,
    bool: types.boolean,
    int: types.int64,
    float: types.float64,
    tuple[float, float]: types.UniTuple(types.float64, 2),
    Lanes: LANES_TYPE,
    Vector: types.CPointer(types.float64),
}
_Function = TypeVar("_Function", bound=Callable[..., Any])


def kernel(function: _Function) -> _Function:
    """Let compiled code call `function`, whose annotation gives the type of its result."""
    result = _RESULTS[function.__annotations__["return"]]
    compiled: WeakKeyDictionary[Any, dict[Any, Any]] = WeakKeyDictionary()

    class Template(AbstractTemplate):
        key = function

        def generic(self, args: Any, keywords: Any) -> Any:
            return result(*map(types.unliteral, args))

    infer_global(function, types.Function(Template))

    @lower_builtin(function, types.VarArg(types.Any))
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        library = context.active_code_library
        versions = compiled.setdefault(library, {})
        if signature not in versions:
            flags = compiler.Flags()
            flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
            flags.error_model = "numpy"
            versions[signature] = compiler.compile_internal(
                context.typing_context, context, library, function, signature.args, result, flags, {}
            ).fndesc
        return context.call_internal(builder, versions[signature], signature, args)

    return function
