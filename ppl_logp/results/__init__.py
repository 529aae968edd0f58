"""Labelled results, the memory that they take, and their diagnostics."""

from ppl_logp.results.containers import add_groups, container, group_of, import_container
from ppl_logp.results.groups import Layout, layout_for, sample_coords

__all__ = ["Layout", "add_groups", "container", "group_of", "import_container", "layout_for", "sample_coords"]
