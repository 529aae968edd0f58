"""A model as a diagram with a plate for each shape, for Graphviz, Mermaid and NetworkX."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ppl_logp.graph.walk import among
from ppl_logp.messages import suggest, warn
from ppl_logp.model.entries import DataEntry, Entry, Observed, Part, Random, Response
from ppl_logp.model.registry import Registry

_Attributes = dict[Entry, dict[str, str]]
#: By PyMC's name for each kind of node: its style in Graphviz, and its brackets in Mermaid.
_KINDS = {
    "Observed Random Variable": ({"shape": "ellipse", "style": "filled"}, "([{}]):::observed"),
    "Free Random Variable": ({"shape": "ellipse"}, "([{}])"),
    "Data": ({"shape": "box", "style": "rounded, filled"}, "[({})]"),
    "Potential": ({"shape": "octagon", "style": "filled"}, "{{{{{}}}}}"),
    "Deterministic": ({"shape": "box"}, "[{}]"),
}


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


def _plate(registry: Registry, entry: Entry, with_lengths: bool) -> str:
    try:
        shape: tuple[Any, ...] = registry.shape(entry)
    except (ValueError, IndexError):  # The data disagree for now; the structure is still worth drawing.
        shape = ("?",) * entry.variable.ndim
    dims = entry.dims or (None,) * len(shape)
    form = "{} ({})" if with_lengths else "{}"
    return " x ".join(form.format(dim, n) if dim else str(n) for dim, n in zip(dims, shape, strict=True))


def _kind(entry: Entry) -> str:
    if isinstance(entry, Random):
        return f"{'Observed' if isinstance(entry, Response) else 'Free'} Random Variable"
    return entry.kind


def _literal(*lines: str) -> str:
    """Graphviz reads backslashes and entities in a label; here they stay as they are."""
    return "\\n".join(x.replace("\\", "\\\\").replace("&", "&amp;") for x in lines)


class Diagram:
    def __init__(self, registry: Registry, wanted: list[Entry] | None, with_lengths: bool) -> None:
        edges = _edges(registry)
        self._entries = [entry for entry in registry.entries.values() if not isinstance(entry, Part)]
        if wanted is not None:
            chosen = _with_ancestors(wanted, edges)
            self._entries = [entry for entry in self._entries if entry in chosen]
        shown = set(self._entries)
        self._edges = [edge for edge in edges if shown.issuperset(edge)]
        self._plates: dict[str, list[Entry]] = {}
        for entry in self._entries:
            self._plates.setdefault(_plate(registry, entry, with_lengths), []).append(entry)

    def attributes(self, formatting: str, formatters: Mapping[str, Any] | None) -> _Attributes:
        """Each node's, for Graphviz."""
        if formatting == "plain_with_params":
            warn("A diagram shows no parameters; print(model) does")
        elif formatting != "plain":
            raise ValueError(f"formatting must be 'plain', not {formatting!r}")
        own = {getattr(kind, "value", kind): function for kind, function in (formatters or {}).items()}
        for kind in own.keys() - _KINDS.keys():
            raise ValueError(f"node_formatters has no kind {kind!r}{suggest(kind, _KINDS)}")
        return {
            x: own[_kind(x)](x.variable)
            if _kind(x) in own
            else {"label": _literal(x.name, "~", x.kind), **_KINDS[_kind(x)][0]}
            for x in self._entries
        }

    def as_graphviz(self, attributes: _Attributes, graph_attr: dict[str, str] | None) -> Any:
        try:
            import graphviz
        except ImportError as error:
            raise ImportError("drawing a model needs graphviz: pip install 'ppl_logp[graphviz]'") from error

        # A name that is not a plain word could be read as a port or as markup, so it serves only as a label.
        ids = {x: x.name if x.name.isidentifier() else f"node {i}" for i, x in enumerate(self._entries)}
        graph = graphviz.Digraph(graph_attr=graph_attr)
        for index, (plate, members) in enumerate(self._plates.items()):
            inner = graphviz.Digraph(f"cluster {index}") if plate else graph
            for entry in members:
                inner.node(ids[entry], **attributes[entry])
            if plate:
                inner.attr(
                    label=graphviz.nohtml(_literal(plate)), labeljust="r", labelloc="b", style="rounded"
                )
                graph.subgraph(inner)
        graph.edges((ids[parent], ids[child]) for parent, child in self._edges)
        return graph

    def as_mermaid(self) -> str:
        def quoted(text: str) -> str:
            return '"' + "".join(f"#{ord(c)};" if c in '"#<>&`\n' else c for c in text) + '"'

        ids = {entry: f"n{index}" for index, entry in enumerate(self._entries)}
        lines = ["graph TD", "classDef observed fill:#bbb"]
        for index, (plate, members) in enumerate(self._plates.items()):
            nodes = [ids[x] + _KINDS[_kind(x)][1].format(quoted(f"{x.name} ~ {x.kind}")) for x in members]
            lines += [f"subgraph plate{index} [{quoted(plate)}]", *nodes, "end"] if plate else nodes
        return "\n".join([*lines, *(f"{ids[parent]} --> {ids[child]}" for parent, child in self._edges)])

    def as_networkx(self, attributes: _Attributes) -> Any:
        import networkx

        graph = networkx.DiGraph()
        for plate, members in self._plates.items():
            graph.add_nodes_from(
                (x.name, attributes[x] | ({"cluster": plate} if plate else {})) for x in members
            )
        graph.add_edges_from((parent.name, child.name) for parent, child in self._edges)
        return graph


def save_graph(graph: Any, path: Any, figsize: tuple[float, float] | None, dpi: int) -> None:
    sized, kind = graph.copy(), Path(path).suffix.lstrip(".") or "png"
    if figsize is not None:
        sized.graph_attr["size"] = "{},{}!".format(*figsize)
    if kind not in ("svg", "pdf"):  # There it would only crop the drawing.
        sized.graph_attr.setdefault("dpi", str(dpi))
    Path(path).write_bytes(sized.pipe(format=kind))
