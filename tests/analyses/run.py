"""Twenty analyses, written once for both libraries. Each leaves a `model`, its `idata` and the `truth`."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

HERE = Path(__file__).parent
EXAMPLES = [HERE.parents[1] / f"examples/{name}.py" for name in ("causal_effect", "change_point", "survival")]
each_analysis = pytest.mark.parametrize(
    "script", [*sorted(HERE.glob("scripts/*.py")), *EXAMPLES], ids=lambda x: x.stem
)


def run(script, library, folder):
    """The script's names, with nothing changed but what it imports. It must draw something."""
    source, names = script.read_text("utf-8"), {"__name__": "__main__"}
    for statement in ("import", "from"):
        source = source.replace(f"\n{statement} ppl_logp", f"\n{statement} {library}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", [script.name, str(folder)])
        try:
            exec(compile(source, script, "exec"), names)
            assert names["pm"].__name__ == library and any(axes.has_data() for axes in plt.gcf().axes)
        finally:
            plt.close("all")
    return names
