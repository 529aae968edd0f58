"""One chain's checkpoint: a report that every release reads, and the sampler's private state."""

import io
import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from ppl_logp.samplers import Adaptation, Progress
from ppl_logp.store.folder import Folder
from ppl_logp.store.sharing import when_free

_STATE, _CENTRING = "state.", "centring."
_COUNTS = ("warmup_draws", "draws", "divergences", "gradients", "warmup_gradients")
#: A report holds these only if they are not zero.
_RARE_COUNTS = ("failed_solves", "warmup_failed_solves")


@dataclass(frozen=True)
class Checkpoint:
    """The store holds the chain's first `progress.draws` draws. `seconds` is the run's time so far."""

    progress: Progress
    adaptation: Adaptation
    seconds: float
    state: Mapping[str, np.ndarray] = field(default_factory=dict)

    def write(self, folder: Folder, chain: int) -> None:
        """Replace that chain's checkpoint in one step."""
        progress, adaptation = self.progress, self.adaptation
        report = {
            "tuning": bool(progress.tuning),
            **{name: int(getattr(progress, name)) for name in _COUNTS},
            **{name: int(count) for name in _RARE_COUNTS if (count := getattr(progress, name))},
            "step_size": float(progress.step_size),
            "metric": adaptation.metric,
            "rank": int(adaptation.rank),
            "centring": list(adaptation.centring),
            "transitions_per_draw": int(adaptation.transitions_per_draw),
            "seconds": self.seconds,
            **({"tempering": dict(adaptation.tempering)} if adaptation.tempering else {}),
        }
        arrays: dict[str, Any] = {"report": np.frombuffer(json.dumps(report).encode(), np.uint8)}
        arrays |= {f"{_CENTRING}{k}": x for k, x in enumerate(adaptation.centring.values())}
        arrays |= {_STATE + name: x for name, x in self.state.items()}
        contents = io.BytesIO()
        np.savez(contents, **arrays)
        with folder.writing():
            # Python 3.12.1 crashes if it collects a view of the buffer, which a traceback may hold.
            folder.replace(folder.checkpoint_path(chain), contents.getvalue())

    @classmethod
    def read(cls, folder: Folder, chain: int, with_state: bool = False) -> Self | None:
        """None for a chain that has saved nothing yet."""
        path = folder.checkpoint_path(chain)
        try:
            with when_free(lambda: open(path, "rb")) as file, np.load(file, allow_pickle=False) as arrays:
                report = json.loads(arrays["report"].tobytes())
                centring = {name: arrays[f"{_CENTRING}{k}"] for k, name in enumerate(report["centring"])}
                keys = [key for key in arrays if with_state and key.startswith(_STATE)]
                state = {key.removeprefix(_STATE): arrays[key] for key in keys}
            fields = {name: report[name] for name in ("tuning", "step_size", *_COUNTS)}
            fields |= {name: report.get(name, 0) for name in _RARE_COUNTS}
            progress = Progress(expected_warmup_draws=report["warmup_draws"], **fields)
            adaptation = Adaptation(
                report["metric"],
                report["rank"],
                report["step_size"],
                centring,
                report.get("transitions_per_draw", 1),
                report.get("tempering", {}),
            )
            return cls(progress, adaptation, report["seconds"], state)
        except FileNotFoundError:
            return None
        except (zipfile.BadZipFile, EOFError, LookupError, TypeError, ValueError) as error:
            raise folder.damaged(
                f"{path.name} is unreadable. Delete that file, and the same call runs chain {chain} again"
            ) from error
