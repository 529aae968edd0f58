"""The engines, their settings, and which of them can run a model."""

from dataclasses import dataclass
from pathlib import Path

__all__ = ["ENGINES", "OURS", "PEERS", "SMALL", "Key", "entrants", "program", "title"]

OURS = "ppl_logp"
SMALL = 60
"""Up to this many unknowns, a metric that learns correlations is likelier to win than a diagonal one."""
_MOST_DENSE = 500
"""The longest window of Stan's and NumPyro's warm-up has this many draws, too few for a larger covariance."""

Key = tuple[str, str]
"""An engine and one of its settings."""


@dataclass(frozen=True)
class Engine:
    title: str
    settings: tuple[str, ...]
    modules: tuple[str, ...]
    start_seconds: float
    """Roughly how long it takes to import and compile. Like `odds`, it only orders the work."""
    odds: float = 1
    """Against its being the best."""
    has_cache: bool = False
    """Without a disk cache that other models fill, its fresh first fit is its warm one."""
    reads_stan: bool = False


ENGINES = {
    OURS: Engine(OURS, ("default",), (), 2, has_cache=True),
    "stanli": Engine("stanli", ("diag", "dense"), ("stanli",), 0.5, reads_stan=True),
    "nutpie": Engine("nutpie", ("diag", "low_rank"), ("pymc", "nutpie"), 12, has_cache=True),
    "cmdstan": Engine("CmdStan", ("diag", "dense"), (), 0.5, odds=2, reads_stan=True),
    "pymc": Engine("PyMC", ("default",), ("pymc",), 12, odds=2, has_cache=True),
    "numpyro": Engine("NumPyro", ("diag", "dense"), ("pymc", "numpyro"), 10, odds=3),
}
PEERS = [engine for engine in ENGINES if engine != OURS]


def title(key: Key) -> str:
    engine, setting = key
    return ENGINES[engine].title + ("" if setting == "default" else f", {setting.replace('_', ' ')}")


def program(model: str) -> Path:
    return Path(__file__).with_name("stan") / f"{model}.stan"


def entrants(model: str, size: int, is_discrete: bool, has_equations: bool) -> list[Key]:
    """The peers that can run the model, the likeliest to win first.

    PyMC solves differential equations in Python, which neither Numba nor JAX can compile.
    """
    engines = {"stanli", "cmdstan"} if program(model).exists() else set()
    if not has_equations:
        engines |= {"pymc"} if is_discrete else {"nutpie", "numpyro"}
    return [
        (engine, setting)
        for engine in PEERS
        for setting in ENGINES[engine].settings[:: -1 if size <= SMALL else 1]
        if engine in engines and (setting != "dense" or size <= _MOST_DENSE)
    ]
