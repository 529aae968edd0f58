"""Scores, ratios and tables, from fits whose figures are made up."""

import math

import numpy as np
import pytest
from race import tables
from race.chart import chart
from race.diagnostics import diagnose
from race.entrants import OURS
from race.ledger import Ledger
from race.records import Fit, Heat
from race.schedule import Plan
from race.scoring import best_peer, first_fit, mean, ratio

OWN, STANLI, NUTPIE = (OURS, "default"), ("stanli", "dense"), ("nutpie", "low_rank")


def fit(speed, **figures):
    usual = {"draws": 4000, "bulk": 1000, "tail": 500, "r_hat": 1.0, "size": 3, "peak_bytes": 1e8}
    return Fit(seconds=1000 / speed, waited=1000 / speed, **usual | figures)


def stopped(seconds):
    return Fit(1000, seconds, is_stopped=True)


def heat_of(entries, model="wells", others=None):
    """Ours has 1,000 ESS/s unless it is given. Peers that are not given have the fit `others`, or none."""
    heat = Heat(model)
    heat.ours.starts = {"warm": 1.0, "fresh": 2.0}
    for key, fits in ({OWN: [fit(1000)] * 3} | entries).items():
        heat[key].fits = dict(enumerate(fits, 1))
    for entry in heat.peers.values():
        entry.fits = entry.fits or ({1: others} if others else {})
    return heat


@pytest.mark.parametrize(
    ("figures", "counts"),
    [
        ({"bulk": 400, "r_hat": 1.02, "divergences": 4}, True),
        ({"bulk": 399}, False),
        ({"r_hat": 1.021}, False),
        ({"r_hat": math.nan}, False),
        ({"divergences": 5}, False),
        ({"draws": 2000, "bulk": 200, "r_hat": 1.025, "divergences": 2}, True),
        ({"draws": 2000, "divergences": 3}, False),
        ({"z_reference": 5}, False),
        ({"z_engines": 6}, False),
    ],
)
def test_what_counts(figures, counts):
    assert fit(1, **figures).counts is counts


SICK = {"divergences": 9}


@pytest.mark.parametrize(
    ("entries", "others", "best", "shown"),
    [
        ({STANLI: [fit(10), fit(50), fit(20)]}, fit(1), STANLI, "50×"),
        ({STANLI: [fit(10)], NUTPIE: [fit(500, **SICK)]}, fit(1), STANLI, "100×"),
        ({STANLI: [fit(10)], NUTPIE: [fit(500, **SICK), fit(250), fit(400)]}, fit(1), NUTPIE, "4×"),
        ({NUTPIE: [fit(500, **SICK)]}, fit(1, **SICK), NUTPIE, "2×"),
        ({STANLI: [fit(2000)]}, fit(1), STANLI, "**0.5×**"),
        ({OWN: [fit(1000), *[fit(1000, z_engines=9)] * 2], STANLI: [fit(10)]}, fit(1), STANLI, "**0×**"),
        ({OWN: [fit(1000), stopped(9), stopped(9)], STANLI: [fit(10)]}, fit(1), STANLI, "**0×**"),
        # 1,000 draws have an ESS of 3,000 at most.
        ({STANLI: [fit(100)]}, stopped(30), STANLI, "10×"),
        ({STANLI: [fit(100)]}, stopped(29), STANLI, "10× †"),
        ({STANLI: [fit(100)]}, None, STANLI, "10× †"),
        ({STANLI: [stopped(30)]}, stopped(60), None, "> 10×"),
        ({STANLI: [stopped(30)]}, None, None, "10× †"),
        ({}, None, None, "–"),
    ],
)
def test_the_ratio_and_its_marks(entries, others, best, shown):
    heat = heat_of(entries, others=others)
    assert (best_peer(heat), tables.marked(ratio(heat))) == (best, shown)


def test_the_tail_has_its_own_best_peer():
    heat = heat_of({STANLI: [fit(100)], NUTPIE: [fit(50, tail=2000)]})
    assert [ratio(heat, kind).value for kind in ("bulk", "tail")] == [10, 5]


def test_one_model_that_scores_nothing_is_not_left_out_of_the_mean():
    fast, slow = (ratio(heat_of({STANLI: [fit(x)]}, others=fit(1))) for x in (10, 250))
    assert mean([fast, slow]).value == pytest.approx(20)
    assert mean([fast, ratio(heat_of({OWN: [fit(1, **SICK)], STANLI: [fit(1)]}))]).value == 0


def test_the_tables_and_the_chart_show_a_peers_wins_and_what_was_not_run(tmp_path):
    heat = heat_of({STANLI: [fit(5000, draws=2000, peak_bytes=5e7)], NUTPIE: [fit(1, **SICK)]})
    heat[STANLI].starts = {"warm": 0.1}
    heat["numpyro", "diag"].failure = "ValueError: no"
    assert first_fit(STANLI, heat[STANLI], "fresh") == pytest.approx(0.1 + 2 * 0.2)
    heats = [heat, Heat("radon")]
    _, _, row, unraced, means, worst = tables.standings(heats).splitlines()
    assert row == (
        "| wells | 1,000 | stanli, dense | 5,000 | **0.2×** † | **0.2×** † | 2 / **0.5 stanli** "
        "| 1 / **0.5 stanli** | 100 / **50 stanli** | 3 of 3 / 1 of 1 |"
    )
    assert "not run" in unraced and "mean** of 1" in means and "0.2×" in worst
    assert "| not run | 5,000 | not run | (1) | not run | not run | failed |" in tables.peer_speeds(heats)
    assert "ValueError: no" in tables.details(heats)
    chart({"some": heats}, tmp_path / "race.svg")
    assert all(text in (tmp_path / "race.svg").read_text("utf-8") for text in ("wells", "stanli", "0.2× †"))


def test_every_model_gets_a_peer_before_any_gets_a_second_and_only_the_best_gets_all_seeds():
    plan, done = Plan(["stanli", "nutpie", "numpyro"], 3, 100, 2), []
    heats = {name: heat_of({}, name) for name in ("wells", "garch")}
    while job := plan.next_job(heats.values()):
        entry = heats[job.model][job.key]
        entry.fits[job.seed], entry.starts = fit(200 if job.key == STANLI else 100), {"fresh": 1}
        done.append(job)
    assert [job.key for job in done[:4]] == [STANLI, STANLI, NUTPIE, NUTPIE]
    assert len(done) == 2 * (6 + 2) and {job.key for job in done if job.seed > 1} == {STANLI}
    assert (done[0].limit, done[2].limit) == (100, pytest.approx(2000 * math.log10(2000) / 200))


def test_a_stopped_peer_runs_again_only_under_a_longer_limit():
    heat = heat_of({}, others=stopped(30))
    assert Plan(["stanli"], 3, 30, 2).next_job([heat]) is None
    assert Plan(["stanli"], 3, 90, 2).next_job([heat]).limit == 90


def test_the_engine_that_is_off_loses_and_the_ledger_keeps_it_so(tmp_path):
    rng, ledger, heat = np.random.default_rng(0), Ledger(tmp_path), Heat("wells")
    cases = {
        OWN: (0, 3),
        NUTPIE: (0, 3),
        STANLI: (0.3, 3),
        ("numpyro", "diag"): (0, 3),
        ("cmdstan", "diag"): (0, 4),
    }
    for key, (shift, rate) in cases.items():
        draws = {"x|y": rng.normal([0, shift], size=(4, 1000, 2)), "n": rng.poisson(rate, (4, 1000))}
        worst, sketch = diagnose(draws | {"fixed": np.full((4, 1000), 0.5)})
        ledger.add(heat, key, 1, fit(1, **worst), sketch)
    kept = Ledger(tmp_path).load("wells")
    assert [kept[key].fits[1].counts for key in cases] == [True, True, False, True, False]
    ledger.forget(kept, [OURS])
    assert not ledger.load("wells").ours.fits and ledger.load("wells")[NUTPIE] == kept[NUTPIE]
