"""The container of whichever ArviZ is installed, which is imported with the first result."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import xarray as xr


@cache
def _arviz_takes_trees() -> bool:
    """ArviZ 1 works on plain xarray trees, so its results need not wait for ArviZ itself to import."""
    from importlib.metadata import version

    return not (getattr(sys.modules.get("arviz"), "__version__", None) or version("arviz")).startswith("0.")


def import_container() -> None:
    """Load the result's libraries ahead of a run, so that after Ctrl-C the draws come back at once."""
    import_module("xarray" if _arviz_takes_trees() else "arviz")


def container(groups: Mapping[str, xr.Dataset]) -> Any:
    """An `xarray.DataTree` for ArviZ 1, and an `arviz.InferenceData` before that."""
    if not _arviz_takes_trees():
        import arviz

        return arviz.InferenceData(**{name: dataset.copy() for name, dataset in groups.items()})
    import xarray as xr

    tree = xr.DataTree()  # Its constructor would copy each child once more.
    tree.children = {name: xr.DataTree(dataset) for name, dataset in groups.items()}
    return tree


def group_of(result: Any, name: str) -> xr.Dataset | None:
    """A group of either container, or None if `result` has none of that name."""
    if hasattr(result, "children"):
        return result.children[name].to_dataset() if name in result.children else None
    return result[name] if hasattr(result, "add_groups") and name in result.groups() else None


def add_groups(result: Any, groups: Mapping[str, xr.Dataset]) -> None:
    """Put `groups` into either container, in place of any of the same name."""
    if hasattr(result, "children"):
        for name, dataset in groups.items():
            result[name] = type(result)(dataset)
    elif hasattr(result, "add_groups"):
        result.extend(container(groups), join="right")
    else:
        raise TypeError(
            f"only the result of sample can be extended, not a {type(result).__name__}; "
            "pass extend_inferencedata=False"
        )
