"""`pymc.sample` on ppl_logp."""

import inspect
import subprocess
import sys
import warnings

import numpy as np
import pytest

import ppl_logp as ppl

pm = pytest.importorskip("pymc", reason="PyMC is not installed; `make test-pymc` runs these tests")

from pymc import sample as imported_by_name  # noqa: E402

from tests.pymc.compare import MODE  # noqa: E402

SHORT = {"draws": 20, "tune": 20, "cores": 1, "quiet": True, "compute_convergence_checks": False}
THEIRS = SHORT | {"compile_kwargs": {"mode": MODE}, "nuts_sampler": "pymc"}


@pytest.fixture
def model():
    with ppl.patch_pymc(), pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", shape=20), pm.HalfNormal("sigma"), observed=np.arange(20) / 10)
        yield model


def engine(fit):
    return fit.posterior.attrs["inference_library"]


def test_the_patch_reaches_every_name_and_leaves_no_trace():
    def state():
        return dict(vars(pm.sample)), pm.sample.__code__, pm.sample.__doc__, inspect.signature(pm.sample)

    before = state()
    with pm.Model():
        pm.Normal("x")
        ppl.patch_pymc()
        with ppl.patch_pymc():
            assert state()[2:] == before[2:]
        assert engine(imported_by_name(**THEIRS)) == "ppl_logp"
        ppl.unpatch_pymc()
        ppl.unpatch_pymc()
        with pytest.raises(KeyError), ppl.patch_pymc():
            raise KeyError
        assert state() == before and pm.sample is imported_by_name
        assert engine(pm.sample(**THEIRS)) == "pymc"


@pytest.mark.filterwarnings("error")
def test_every_default_and_every_how_is_taken(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", None)
    parameters = inspect.signature(pm.sample).parameters.values()
    defaults = {x.name: x.default for x in parameters if x.default is not x.empty}
    how = {"init": "advi", "n_init": 5, "nuts_sampler": "numpyro", "mp_ctx": "spawn", "backend": "jax"}
    plain = pm.sample(**SHORT, random_seed=1)
    other = pm.sample(**defaults | how | SHORT | {"random_seed": 1, "nuts": {"adaptation": "low_rank"}})
    assert engine(other) == "ppl_logp" and plain.posterior.equals(other.posterior)


def test_what_is_computed_is_honoured(model):
    options = {"chains": 3, "var_names": ["sigma"], "random_seed": [1, 2], "target_accept": 0.95}
    fit = pm.sample(
        30, tune=25, nuts={"max_treedepth": 2}, quiet=True, compute_convergence_checks=False, **options
    )
    assert dict(fit.posterior.sizes) == {"chain": 3, "draw": 30} and fit.posterior.attrs["tuning_steps"] == 25
    assert fit.sample_stats.attrs["target_accept"] == 0.95 and fit.sample_stats["tree_depth"].max() == 2
    step = pm.NUTS(target_accept=0.6, max_treedepth=1, compile_kwargs={"mode": MODE})
    stats = pm.sample(step=step, **SHORT).sample_stats
    assert (stats.attrs["target_accept"], stats["tree_depth"].max(), stats.sizes["chain"]) == (0.6, 1, 2)


def test_warmup_groups_and_callbacks_are_laid_out_as_pymc_s(model):
    def run():
        seen = []
        options = {"draws": 3, "tune": 4, "chains": 1, "discard_tuned_samples": False}
        fit = pm.sample(**THEIRS | options, callback=lambda trace, draw: seen.append((len(trace), draw)))
        calls = [(n, x._fields, x.chain, x.draw_idx, x.tuning, sorted(x.point)) for n, x in seen]
        return engine(fit), sorted(fit.children), dict(fit.warmup_posterior.sizes), calls

    ours = run()
    ppl.unpatch_pymc()
    assert (ours[0], ("pymc", *ours[1:])) == ("ppl_logp", run())


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"target_acept": 0.9}, "did you mean 'target_accept'"),
        ({"var_names": ["sigm"]}, "did you mean 'sigma'"),
        ({"chains": 10**9}, "chains must be at most"),
        ({"initvals": {"sigma": -1}}, "'sigma'"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_mistakes_are_errors(model, options, error):
    with pytest.raises((TypeError, ValueError), match=error):
        pm.sample(**options)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda: {"keep_warning_stat": True}, "keep_warning_stat="),
        (lambda: {"step": type("Own", (pm.Slice,), {})(compile_kwargs={"mode": MODE})}, "step"),
    ],
)
def test_the_rest_goes_to_pymc_with_one_warning(model, change, reason):
    options = THEIRS | change() | {"draws": 2, "tune": 2}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert engine(pm.sample(**options)) == "pymc"
    [warning] = [x for x in caught if x.category is ppl.FallbackWarning]
    assert reason in str(warning.message) and warning.filename == __file__


SCRIPT = """
import sys
from pymc import Model, Normal, sample
from beside import DRAWS

if __name__ == "__main__":
    with Model():
        Normal("x")
        print(sample(DRAWS, quiet=True).posterior.attrs["inference_library"], sys.argv[1:])
    sys.exit(3)
"""


def test_a_script_runs_unedited(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT, "utf-8")
    (tmp_path / "beside.py").write_text("DRAWS = 500", "utf-8")
    command = [sys.executable, "-m", "ppl_logp", "run", tmp_path / "script.py", "--help", "run"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.stdout, done.returncode) == ("ppl_logp ['--help', 'run']\n", 3), done.stderr


def test_the_notebook_extension(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # A shell replaces it.
    shell = pytest.importorskip("IPython").InteractiveShell()
    with pm.Model():
        pm.Normal("x")
        shell.run_line_magic("load_ext", "ppl_logp")
        assert engine(pm.sample(**THEIRS)) == "ppl_logp"
        shell.run_line_magic("unload_ext", "ppl_logp")
        assert engine(pm.sample(**THEIRS)) == "pymc"
