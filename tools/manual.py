"""MkDocs hooks for `make docs`: the README as the front page, the examples, and a reference from docstrings.

Run as a script, as by `make plots`, it draws the manual's plots again, each with the code of its own page.
"""

import ast
import contextlib
import html
import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SECTIONS = {
    "Models": "ppl_logp.model",
    "Fitting and predicting": "ppl_logp.sampling",
    "Callbacks": "ppl_logp.sampling.callbacks",
    "Distributions": "ppl_logp.distributions",
    "Transforms": "ppl_logp.distributions.transforms",
    "Parts of densities": "ppl_logp.distributions.dist_math",
    "Gaussian processes": "ppl_logp.gp",
    "Covariance functions": "ppl_logp.gp.cov",
    "Mean functions": "ppl_logp.gp.mean",
    "Tools for processes": "ppl_logp.gp.util",
    "Differential equations": "ppl_logp.ode",
    "Mathematics": "ppl_logp.math",
    "Other names": "ppl_logp",
}
_ROOTS = ("Model", "Distribution", "Transform", "BaseCovariance", "Covariance", "Stationary", "Mean")


def program_of(page: Path) -> str:
    """Its blocks of `python`, in order. Those marked `py` need what the tests lack, and are not run."""
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE))


def plots_of(page: Path) -> list[str]:
    return re.findall(r"!\[[^]]*]\(plots/([\w-]+\.png)\)", page.read_text("utf-8"))


def draw_plots() -> None:
    import matplotlib.pyplot as plt
    from PIL import Image

    plt.rcParams.update({"savefig.dpi": 90, "axes.spines.top": False, "axes.spines.right": False})
    with contextlib.chdir(ROOT / "docs" / "plots"):
        for page in filter(plots_of, PAGES):
            exec(program_of(page), {"__name__": page.stem})
            for name in plots_of(page):  # A palette takes a third of the bytes.
                Image.open(name).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE).save(name)


def _front_page() -> str:
    text = (ROOT / "README.md").read_text("utf-8")
    return text.replace("](docs/", "](").replace("](examples)", "](examples.md)")


def _examples() -> Iterator[str]:
    yield "# Examples"
    for path in sorted((ROOT / "examples").glob("*.py")):
        tree = ast.parse(source := path.read_text("utf-8"))
        code = "\n".join(source.splitlines()[tree.body[0].end_lineno :]).strip()
        yield from (f"## examples/{path.name}", ast.get_docstring(tree) or "", f"```python\n{code}\n```")


def is_ours(item: Any) -> bool:
    """A wrapper of PyTensor's function is not, since it has that function's docstring."""
    return str(getattr(inspect.unwrap(item), "__module__", "")).startswith("ppl_logp")


def parameters_of(item: Any) -> list[inspect.Parameter] | None:
    """Without annotations, most of which are `Any`. None for what is not called."""
    if not inspect.isfunction(function := item.__init__ if inspect.isclass(item) else item):
        return None
    every = inspect.signature(function).parameters.values()
    return [x.replace(annotation=x.empty) for x in every if x.name not in ("self", "cls")]


def members_of(kind: type) -> Iterator[tuple[str, Any]]:
    """Its public methods, and the functions behind its properties."""
    for name, member in inspect.getmembers_static(kind):
        parts = (getattr(member, part, None) for part in ("__func__", "fget", "func"))
        function = next(filter(None, parts), member)
        if not name.startswith("_") and inspect.isfunction(function) and is_ours(function):
            yield name, function


def _prose(item: Any) -> str:
    """A docstring as Markdown: its `Args:` become a list, and what is not code stays text."""
    text, _, rest = inspect.cleandoc(item.__doc__ or "").partition("\nArgs:\n")
    arguments, _, after = rest.partition("\n\n")
    text = "\n\n".join([text, re.sub(r"(?m)^    (\w+):", r"- `\1`:", arguments), after])
    pieces = re.split(r"(`[^`]*`)", text)
    pieces[::2] = [re.sub(r"([*_\[\]])", r"\\\1", html.escape(x, quote=False)) for x in pieces[::2]]
    return "".join(pieces)


def _entry(level: str, names: list[str], item: Any, is_called: bool = True) -> Iterator[str]:
    yield f"{level} `{names[0]}`"
    if is_called and (parameters := parameters_of(item)) is not None:
        call = textwrap.fill(f"{names[0]}{inspect.Signature(parameters)}", 88, subsequent_indent="    ")
        yield f"```python\n{call}\n```"
    yield _prose(item)
    if names[1:]:
        yield f"Also called {', '.join(f'`{name}`' for name in names[1:])}."


def _members(kind: type, shown: set[Any]) -> Iterator[str]:
    """Each appears under the first class that has it. One that only overrides another has no docstring."""
    names: dict[Any, list[str]] = {}
    for name, function in members_of(kind):
        if function.__doc__ and function.__code__ not in shown:
            names.setdefault(function, []).append(name)
    shown.update(function.__code__ for function in names)
    for function, (first, *others) in names.items():
        is_called = callable(getattr(kind, first))
        yield from _entry("###", [f"{kind.__name__}.{first}", *others], function, is_called)


def _reference(title: str, shown: set[Any]) -> Iterator[str]:
    module, names = importlib.import_module(SECTIONS[title]), dict[int, list[str]]()
    yield f"# {title}"
    yield f"These are in `{module.__name__}`. See also [the arguments that many calls share](../calls.md)."
    # The classes that others build on come first, and take the members that all share.
    ranks = {name: rank for rank, name in enumerate(_ROOTS)}
    for name in sorted(module.__all__, key=lambda name: (ranks.get(name, len(ranks)), name.lower())):
        if not inspect.ismodule(item := getattr(module, name)) and id(item) not in shown:
            names.setdefault(id(item), []).append(name)
    shown.update(names)
    borrowed = []
    for spellings in names.values():
        if not is_ours(item := getattr(module, spellings[0])):
            borrowed += [f"`{name}`" for name in spellings if callable(item)]
            continue
        own = getattr(item, "__name__", spellings[0])
        yield from _entry("##", sorted(spellings, key=lambda name: (name != own, len(name))), item)
        yield from _members(item, shown) if inspect.isclass(item) else ()
    if borrowed:
        yield from ("## As in PyTensor", ", ".join(borrowed))


def _page_of(title: str) -> str:
    return f"api/{title.lower().replace(' ', '-')}.md"


def on_config(config: Any) -> None:
    config.nav.insert(-1, {"API": list(map(_page_of, SECTIONS))})


def on_page_markdown(markdown: str, **_: Any) -> str:
    return re.sub(r"\]\(\.\./examples/(\w+)\.py\)", r"](examples.md#examples\1py)", markdown)


def on_files(files: Any, config: Any) -> None:
    from mkdocs.structure.files import File

    pages, shown = {"index.md": [_front_page()], "examples.md": _examples()}, set[Any]()
    pages |= {_page_of(title): _reference(title, shown) for title in SECTIONS}
    for path, blocks in pages.items():
        files.append(File.generated(config, path, content="\n\n".join(blocks)))


if __name__ == "__main__":
    draw_plots()
