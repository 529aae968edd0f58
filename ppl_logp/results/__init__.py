"""Labelled results, the memory that they take, and their diagnostics."""

from ppl_logp.results.groups import (
    Mould,
    add_groups,
    container,
    data_groups,
    group_of,
    groups_in,
    import_container,
    labelled,
    replace_groups,
    sample_coords,
)

__all__ = [
    "Mould",
    "add_groups",
    "container",
    "data_groups",
    "group_of",
    "groups_in",
    "import_container",
    "labelled",
    "replace_groups",
    "sample_coords",
]
