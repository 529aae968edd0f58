"""What makes a run the same run, in a form that is equal from one process to the next."""

import math
from dataclasses import dataclass, fields
from typing import Any, Self

import pytensor

from ppl_logp.problem.core import Problem, as_problem
from ppl_logp.problem.fingerprint import fingerprint
from ppl_logp.problem.scheme import Assignment
from ppl_logp.version import __version__

#: What writes the graphs. Digests of formulas are comparable only where these are the same.
RELEASES = {"ppl_logp": __version__, "pytensor": pytensor.__version__}
#: Another processor rounds differently, and may still go on with the run.
TOLERANCE = 1e-9
#: Settings that are stored only if they are not the default.
_OPTIONAL = ["tempering", *(field.name for field in fields(Assignment))]


@dataclass(frozen=True)
class Identity:
    """Plain JSON. `model` has a digest for each part of the model, under the words that name that part.

    `starts` has a weighted sum of each chain's start and the log density there. The density stands in for
    what no digest can see, such as the body of a Python Op.
    """

    settings: dict[str, Any]
    seeds: list[list[Any]]
    model: dict[str, str]
    starts: list[list[float]]

    def _parts_of_density(self) -> list[str]:
        """A Deterministic matters only if it is recorded, which `var_names` tells."""
        return [part for part in self.model if not part.startswith("Deterministic ")]

    def difference(self, stored: Self) -> str | None:
        """The first thing in which the stored run differs from this one."""
        ours, theirs = self._parts_of_density(), stored._parts_of_density()
        if added := [part for part in ours if part not in stored.model]:
            return f"a different model, without {added[0]}"
        if removed := [part for part in theirs if part not in self.model]:
            return f"a different model, with {removed[0]}"
        if ours != theirs:
            return "a different model, whose variables are declared in another order"
        for part, digest in self.model.items():
            if stored.model.get(part, digest) != digest:
                return f"a different model or different data, which shows in {part}"
        for name in self.settings["var_names"]:
            part = f"Deterministic {name!r}"
            if part in self.model and part not in stored.model and name not in stored.settings["var_names"]:
                return f"a different model, without {part}, or of other var_names"
        for name in {**self.settings, **{name: None for name in stored.settings if name in _OPTIONAL}}:
            if (value := self.settings.get(name)) != stored.settings.get(name):
                return f"different settings: {name}={stored.settings.get(name)!r}, not {value!r}"
        if self.seeds != stored.seeds:
            return "different settings: another random_seed"
        reasons = ("different settings: other initvals", "a different model, with another log density")
        for pair in zip(self.starts, stored.starts, strict=True):
            for now, then, reason in zip(*pair, reasons, strict=True):
                if not math.isclose(now, then, rel_tol=TOLERANCE, abs_tol=TOLERANCE):
                    return reason
        return None


def model_digests(registry: Problem) -> dict[str, str]:
    """A digest for each part of a Problem or a model, by the words that name that part."""
    return fingerprint(as_problem(registry))
