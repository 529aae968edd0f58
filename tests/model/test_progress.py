"""What a fit shows while it runs, in a terminal and in a notebook."""

import io
import sys
import types

from ppl_logp.progress.bars import ProgressBars
from ppl_logp.samplers import Progress
from tests.model.helpers import fit, grouped_model


def test_progress_is_shown_only_when_asked(capsys):
    model = grouped_model()
    fit(model)
    fit(model, progressbar=True, quiet=True)
    assert capsys.readouterr() == ("", "")
    fit(model, progressbar=True)
    assert capsys.readouterr().err.count("200/200") == 2


def show_two_frames():
    states = [Progress(True, 40, 100, 0, 0, 0.5, 0, 0), Progress(False, 90, 90, 700, 3, 0.25, 0, 0)]
    with ProgressBars(lambda: states, 1000, True) as bars:
        bars.update()
        states[1] = Progress(False, 90, 90, 1000, 4, 0.25, 0, 0)


def test_a_terminal_gets_live_bars(monkeypatch):
    terminal = type("Terminal", (io.StringIO,), {"isatty": lambda self: True})()
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    show_two_frames()
    # Windows's older consoles get a bar in ASCII.
    strokes = "━-" if sys.platform == "win32" else "━"
    assert any(stroke * 5 in terminal.getvalue() for stroke in strokes)
    for text in ("warm-up", "700/1,000", "0.25", "Divergences", "Time left", "done"):
        assert text in terminal.getvalue()


def test_a_notebook_gets_one_updated_display(monkeypatch):
    frames = []
    handle = types.SimpleNamespace(update=frames.append)
    display = types.SimpleNamespace(HTML=str, display=lambda page, display_id: frames.append(page) or handle)
    shell = types.SimpleNamespace(kernel=None)
    monkeypatch.setitem(sys.modules, "IPython", types.SimpleNamespace(get_ipython=lambda: shell))
    monkeypatch.setitem(sys.modules, "IPython.display", display)
    show_two_frames()
    assert ["700/1,000" in frame for frame in frames] == [True, False]
    assert frames[1].startswith("<pre>") and "\x1b" not in frames[1]
