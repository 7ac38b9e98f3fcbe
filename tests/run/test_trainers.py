"""Trainers that people use, unmodified."""

from statistics import median

import pytest

from support.commands import SCRIPTS, bare_torchrun, profile

TRAINERS = SCRIPTS / "trainers.py"


@pytest.mark.slow
@pytest.mark.timing
@pytest.mark.parametrize("name", ["trainer", "lightning"])
def test_the_same_loss_the_true_layout_and_the_planted_delay(tmp_path, name):
    result = profile(tmp_path, TRAINERS, "profile.skip_first=2", "profile.active=10", ranks=2, args=[name])

    assert result.stdout.startswith("loss "), result.stderr
    assert result.stdout == bare_torchrun(tmp_path, TRAINERS, 2, [name]).stdout
    assert [result.record(rank)["steps"] for rank in (0, 1)] == [13, 13]
    assert result.summary["dims"] == {"DP": 2, "MP": 1, "PP": 1, "CP": 1, "EP": 1, "MB": 2, "MBS": 3, "OP": 1}
    assert result.summary["mean"]["unclassified"] == 0
    waits = [row["dp_wait"] for row in result.detail(0)]
    assert median(waits[5:]) - median(waits[:5]) == pytest.approx(300, rel=0.1)
