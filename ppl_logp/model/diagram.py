"""A model as a Graphviz diagram, with a plate for each shape."""

from pathlib import Path
from typing import Any

from ppl_logp.graph.walk import among
from ppl_logp.model.entries import DataEntry, Entry, Observed, Part, PotentialEntry, Random, Response
from ppl_logp.model.registry import Registry


def _edges(registry: Registry) -> list[tuple[Entry, Entry]]:
    edges: list[tuple[Entry, Entry]] = []
    for entry in registry.entries.values():
        if isinstance(entry, Part):
            continue
        edges += [(getattr(parent, "whole", parent), entry) for parent in registry.parents(entry)]
        if isinstance(entry, Observed):
            edges += [(entry, registry.by_variable[x]) for x in among([entry.data], registry.by_variable)]
    return list(dict.fromkeys(edges))


def _with_ancestors(chosen: list[Entry], edges: list[tuple[Entry, Entry]]) -> set[Entry]:
    found = {getattr(entry, "whole", entry) for entry in chosen}
    for parent, child in reversed(edges):  # Parents are declared first, so one pass reaches them all.
        if child in found and not isinstance(child, DataEntry):
            found.add(parent)
    return found


def _plate(registry: Registry, entry: Entry) -> str:
    try:
        shape: tuple[Any, ...] = registry.shape(entry)
    except (ValueError, IndexError):  # The data disagree for now; the structure is still worth drawing.
        shape = ("?",) * entry.variable.ndim
    dims = entry.dims or (None,) * len(shape)
    return " x ".join(f"{dim} ({n})" if dim else str(n) for dim, n in zip(dims, shape, strict=True))


def _style(entry: Entry) -> dict[str, str]:
    if isinstance(entry, Random):
        return {"shape": "ellipse"} | ({"style": "filled"} if isinstance(entry, Response) else {})
    if isinstance(entry, DataEntry):
        return {"shape": "box", "style": "rounded, filled"}
    return {"shape": "octagon", "style": "filled"} if isinstance(entry, PotentialEntry) else {"shape": "box"}


def diagram(
    registry: Registry, wanted: list[Entry] | None, save: Any, graph_attr: dict[str, str] | None
) -> Any:
    try:
        import graphviz
    except ImportError as error:
        raise ImportError("drawing a model needs graphviz: pip install 'ppl_logp[graphviz]'") from error

    def text(*lines: str) -> str:
        """Graphviz reads backslashes, entities and <...> in a label; here they stay as they are."""
        return graphviz.nohtml("\\n".join(x.replace("\\", "\\\\").replace("&", "&amp;") for x in lines))

    edges = _edges(registry)
    entries = [entry for entry in registry.entries.values() if not isinstance(entry, Part)]
    if wanted is not None:
        chosen = _with_ancestors(wanted, edges)
        entries = [entry for entry in entries if entry in chosen]
    # A name that is not a plain word could be read as a port or as markup, so it serves only as a label.
    ids = {x: x.name if x.name.isidentifier() else f"node {i}" for i, x in enumerate(entries)}
    plates: dict[str, list[Entry]] = {}
    for entry in entries:
        plates.setdefault(_plate(registry, entry), []).append(entry)

    graph = graphviz.Digraph(graph_attr=graph_attr)
    for index, (plate, members) in enumerate(plates.items()):
        inner = graphviz.Digraph(f"cluster {index}") if plate else graph
        for entry in members:
            inner.node(ids[entry], text(entry.name, "~", entry.kind), **_style(entry))
        if plate:
            inner.attr(label=text(plate), labeljust="r", labelloc="b", style="rounded")
            graph.subgraph(inner)
    graph.edges((ids[parent], ids[child]) for parent, child in edges if parent in ids and child in ids)
    if save is not None:
        Path(save).write_bytes(graph.pipe(format=Path(save).suffix.lstrip(".") or "png"))
    return graph
