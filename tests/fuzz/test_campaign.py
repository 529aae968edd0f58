import os

from tests.fuzz import campaign


def _faulty(seed):
    if seed == 105:
        os._exit(1)
    return "a wrong value" if seed == 7 else None, dict.fromkeys(campaign.MOST_UNJUDGED, 1)


def test_a_campaign_logs_failures_outlives_a_crash_and_continues(tmp_path, monkeypatch, capsys):
    log = tmp_path / "log"
    campaign.run([0, 100, 300], log, _faulty)
    blocks = campaign.read(log)
    assert {first: list(each["failures"]) for first, each in blocks.items()} == {
        0: ["7"],
        100: ["105"],
        300: [],
    }
    assert [each["sums"]["values"] for each in blocks.values()] == [100, 99, 100]

    asked = []
    monkeypatch.setattr(campaign, "run", lambda firsts, log: asked.append(firsts))
    for more in ([], ["--shard", "2", "2"], ["--failed"]):
        assert campaign.main(["--graphs", "600", "--log", str(log), *more]) == 1
    assert asked == [[200, 400, 500], [500], [0, 100]]
    assert "300 graphs, 2 failed" in capsys.readouterr().out
    assert campaign.main(["--first", "300", "--log", str(log), "--count"]) == 0
