"""A real job with default keys names the planted lines."""

import pytest

from support.commands import SCRIPTS, SHORT_WINDOW, profile, read_csv

SCRIPT = SCRIPTS / "explained.py"


def line(text, function):
    (number,) = (number for number, each in enumerate(SCRIPT.read_text().splitlines(), 1) if text in each)
    return f"{SCRIPT.name}:{number} in {function}"


@pytest.mark.timing
@pytest.mark.slow
def test_idle_a_wait_and_a_phase_each_get_their_running_line(tmp_path):
    result = profile(tmp_path, SCRIPT, *SHORT_WINDOW, ranks=2)

    summary = result.summary
    found = {each["kind"]: each for each in summary["findings"]}
    idle, phases = summary["idle_by_line"][0], {each["name"]: each for each in summary["phases"]}
    assert (idle["line"], idle["ms"]) == (line("sleep(0.08)", "build_mask"), pytest.approx(80, rel=0.1))
    assert (found["host_bound"]["where"][0], found["host_bound"]["fixes"][0]["rule"]) == (idle["line"], "slow_function")
    assert found["small_collectives"]["where"] == [line("all_reduce", "average")]
    assert "150 calls a step of 32 bytes" in found["small_collectives"]["message"]
    assert {name: each["ms"] for name, each in phases.items()} == pytest.approx(
        {"prepare": 80, "forward without gradients": 27}, rel=0.2
    )
    assert phases["forward without gradients"]["line"] == line("sleep(0.005)", "generate")
    assert {row["name"]: row["calls"] for row in read_csv(result.folder / "kernels.csv")}["aten::addmm"] == "7.00"
