"""MkDocs hooks for `make docs`: the README as the front page, the examples, and a reference from docstrings.

The README's table of pages gives their order.
"""

import ast
import html
import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parent.parent
SECTIONS = {
    "Models": "ppl_logp.model",
    "Fitting and predicting": "ppl_logp.sampling",
    "Distributions": "ppl_logp.distributions",
    "Transforms": "ppl_logp.distributions.transforms",
    "Gaussian processes": "ppl_logp.gp",
    "Covariance functions": "ppl_logp.gp.cov",
    "Mean functions": "ppl_logp.gp.mean",
    "Differential equations": "ppl_logp.ode",
    "Mathematics": "ppl_logp.math",
    "Other names": "ppl_logp",
}
_ROOTS = ("Model", "Distribution", "Transform", "Covariance", "Mean")


def _front_page() -> str:
    text = (ROOT / "README.md").read_text("utf-8")
    return text.replace("](docs/", "](").replace("](examples)", "](examples.md)")


def _examples() -> Iterator[str]:
    yield "# Examples"
    for path in sorted((ROOT / "examples").glob("*.py")):
        tree = ast.parse(source := path.read_text("utf-8"))
        code = "\n".join(source.splitlines()[tree.body[0].end_lineno :]).strip()
        yield from (f"## examples/{path.name}", ast.get_docstring(tree) or "", f"```python\n{code}\n```")


def _call(name: str, item: Any) -> str:
    """Without annotations, most of which are `Any`."""
    if not (inspect.isfunction(item) or (inspect.isclass(item) and inspect.isfunction(item.__init__))):
        return name
    signature = inspect.signature(item.__init__ if inspect.isclass(item) else item)
    kept = [
        x.replace(annotation=x.empty) for x in signature.parameters.values() if x.name not in ("self", "cls")
    ]
    return f"{name}{inspect.Signature(kept)}"


def _prose(item: Any) -> str:
    """A docstring as Markdown: its `Args:` become a list, and what is not code stays text."""
    text, _, rest = inspect.cleandoc(item.__doc__ or "").partition("\nArgs:\n")
    arguments, _, after = rest.partition("\n\n")
    text = "\n\n".join([text, re.sub(r"(?m)^    (\w+):", r"- `\1`:", arguments), after])
    pieces = re.split(r"(`[^`]*`)", text)
    pieces[::2] = [re.sub(r"([*_\[\]])", r"\\\1", html.escape(x, quote=False)) for x in pieces[::2]]
    return "".join(pieces)


def _entry(heading: str, name: str, item: Any) -> Iterator[str]:
    call = textwrap.fill(_call(name, item), 88, subsequent_indent="    ")
    yield from (f"{heading} `{name}`", f"```python\n{call}\n```", _prose(item))


def _is_ours(item: Any) -> bool:
    return str(getattr(item, "__module__", "")).startswith("ppl_logp")


def _members(kind: type, shown: set[int]) -> Iterator[tuple[str, Any]]:
    """The documented methods and properties, each under the first class that has it."""
    for name, member in inspect.getmembers_static(kind):
        member = getattr(member, "__func__", member)
        is_ours = _is_ours(getattr(member, "fget", member))
        is_public = not name.startswith("_") and (inspect.isfunction(member) or isinstance(member, property))
        if is_public and is_ours and member.__doc__ and id(member) not in shown:
            shown.add(id(member))
            yield name, member


def _reference(title: str, shown: set[int]) -> Iterator[str]:
    module = importlib.import_module(SECTIONS[title])
    yield from (f"# {title}", f"`{module.__name__}`: {_prose(module)}")
    borrowed, items = [], {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}
    # The classes that others build on come first, and take the members that all share.
    for name in sorted(
        items, key=lambda name: items[name].__name__ not in _ROOTS if inspect.isclass(items[name]) else True
    ):
        if inspect.ismodule(item := items[name]) or id(item) in shown:
            continue
        if not _is_ours(item):
            borrowed.append(f"`{name}`")
            continue
        shown.add(id(item))
        yield from _entry("##", name, item)
        for own, member in _members(item, shown) if inspect.isclass(item) else ():
            yield from _entry("###", f"{name}.{own}", member)
    if borrowed:
        yield from ("## As in PyTensor", ", ".join(borrowed))


def _page_of(title: str) -> str:
    return f"reference/{title.lower().replace(' ', '-')}.md"


def on_config(config: Any) -> None:
    pages = dict.fromkeys(re.findall(r"\]\(([\w-]+\.md)", _front_page().partition("\n## Manual")[2]))
    config.nav = [{"Start": "index.md"}, *pages, {"Reference": list(map(_page_of, SECTIONS))}]


def on_page_markdown(markdown: str, **_: Any) -> str:
    return re.sub(r"\]\(\.\./examples/(\w+)\.py\)", r"](examples.md#examples\1py)", markdown)


def on_files(files: Any, config: Any) -> None:
    pages, shown = {"index.md": [_front_page()], "examples.md": _examples()}, set[int]()
    pages |= {_page_of(title): _reference(title, shown) for title in SECTIONS}
    for path, blocks in pages.items():
        files.append(File.generated(config, path, content="\n\n".join(blocks)))
