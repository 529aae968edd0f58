"""Calls to SciPy and to the C library, one lane at a time."""

from collections.abc import Callable

from ppl_logp.assembler.builder import Value
from ppl_logp.compiler.tensor.node import FLOAT

# A Cython function with fused argument types is exported once for each type, under a numbered name.
SCIPY_FUNCTIONS = {
    **{name: name for name in ("ndtri_exp", "owens_t", "j0", "j1", "gammaincinv", "gammainccinv")},
    **{name: f"__pyx_fuse_1{name}" for name in ("gamma", "jv", "ive", "kve")},
    "scipy_hyp2f1": "__pyx_fuse_1hyp2f1",
    "betaincinv": "__pyx_fuse_0betaincinv",
}


def _lane_by_lane(call: Callable[[list[Value]], Value], *arguments: Value) -> Value:
    builder, lanes = arguments[0].builder, arguments[0].lanes
    if lanes == 1:
        return call(list(arguments))
    slots = [builder.allocate(argument.type) for argument in arguments]
    for slot, argument in zip(slots, arguments, strict=True):
        builder.store(slot, argument)
    with builder.count(0, lanes) as lane:
        places = [builder.offset(slot, lane) for slot in slots]
        builder.store(places[0], call([builder.load(place) for place in places]))
    return builder.load(slots[0], FLOAT, lanes)


def from_libm(name: str, x: Value) -> Value:
    """A function that LLVM has an intrinsic for, which it turns into a call to the C library."""
    return _lane_by_lane(lambda scalars: x.builder.intrinsic(name, *scalars), x)


def from_scipy(name: str, *arguments: Value) -> Value:
    builder = arguments[0].builder
    symbol = f"scipy.special.cython_special:{SCIPY_FUNCTIONS[name]}"
    skip_dispatch = builder.constant(0, "i32")
    return _lane_by_lane(lambda scalars: builder.call(symbol, [*scalars, skip_dispatch], FLOAT), *arguments)
