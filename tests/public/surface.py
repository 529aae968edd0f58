"""The public names and signatures. After a release: `python -m tests.public.surface > released.json`."""

import importlib
import inspect
import json

MODULES = [
    "ppl_logp",
    "ppl_logp.math",
    "ppl_logp.pytensorf",
    "ppl_logp.gp",
    "ppl_logp.gp.cov",
    "ppl_logp.gp.hsgp_approx",
    "ppl_logp.gp.mean",
    "ppl_logp.gp.util",
    "ppl_logp.ode",
    "ppl_logp.model",
    "ppl_logp.sampling",
    "ppl_logp.sampling.callbacks",
    "ppl_logp.samplers",
    "ppl_logp.hierarchy",
    "ppl_logp.store",
    "ppl_logp.remote",
    "ppl_logp.distributions",
    "ppl_logp.distributions.base",
    "ppl_logp.distributions.constraints",
    "ppl_logp.distributions.dist_math",
    "ppl_logp.distributions.transforms",
    "ppl_logp.ops.reductions",
    "ppl_logp.ops.special",
    "ppl_logp.ops.variadic",
    "ppl_logp.compiler",
    "ppl_logp.compiler.rewrites",
]
#: The manual uses these, from modules that are otherwise internal.
NAMES = [
    "ppl_logp.compiler.rewrites.build:call",
    "ppl_logp.compiler.rewrites.match:argument_of",
    "ppl_logp.compiler.rewrites.rule:rule",
]


def is_ours(item):
    return str(getattr(item, "__module__", "")).startswith("ppl_logp")


def parameters(item):
    """As "name", "*name" for keyword-only, "name=default", "*" and "**". None for what is not ours."""
    if (
        not (callable(item) and is_ours(inspect.unwrap(item)))
        or inspect.isclass(item)
        and issubclass(item, BaseException)
    ):
        return None
    found = []
    for x in inspect.signature(item).parameters.values():
        name = {x.VAR_POSITIONAL: "*", x.VAR_KEYWORD: "**", x.KEYWORD_ONLY: f"*{x.name}"}.get(x.kind, x.name)
        is_plain = isinstance(x.default, int | float | str | tuple | None)
        found.append(name if x.default is x.empty else f"{name}={x.default!r}" if is_plain else f"{name}=...")
    return found


def resolve(name):
    module, _, path = name.partition(":")
    item = importlib.import_module(module)
    for attribute in path.split("."):
        item = getattr(item, attribute)
    return item


def exported():
    return NAMES + [f"{m}:{name}" for m in MODULES for name in importlib.import_module(m).__all__]


def surface():
    found, seen = {}, set()
    for name in exported():
        item = resolve(name)
        is_new = id(item) not in seen
        seen.add(id(item))
        found[name] = parameters(item) if is_new else None
        for base in filter(is_ours, item.__mro__) if is_new and inspect.isclass(item) else ():
            for member in vars(base):
                if not member.startswith("_") and (base, member) not in seen:
                    seen.add((base, member))
                    found[f"{name}.{member}"] = parameters(getattr(item, member))
    return found


if __name__ == "__main__":
    print("{\n" + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in surface().items()) + "\n}")
