"""A short, seeded run of each target of scripts/fuzz.py."""

import re
import sys

import pytest

from proflaunch.errors import TraceError

from support.commands import ROOT, run
from support.fuzz import driver

CASES = {"trace": 40, "ascend": 40, "overrides": 80, "ranks": 1000, "manifest": 25}


@pytest.mark.parametrize("target", driver.TARGETS)
def test_damaged_input_gives_a_result_or_a_message(target):
    result = run([sys.executable, ROOT / "scripts" / "fuzz.py", target, "--cases", CASES[target]])

    assert result.status == 0, result.stdout + result.stderr
    assert re.search(r": [1-9]\d* read, [1-9]\d* refused, 0 faults", result.stdout)


def test_the_fuzzer_tells_a_refusal_from_a_crash_and_a_hang(monkeypatch):
    def refuse():
        raise TraceError("it is damaged")

    def hang():
        while True:
            pass

    monkeypatch.setattr(driver, "CASE_CPU_S", 0.1)
    behaviours = iter([list, refuse, lambda: 1 / 0, hang])

    outcome = driver.fuzz(lambda _random: next(behaviours)(), cases=4)

    assert outcome.cases == {"read": 1, "refused": 1, "faults": 2}
    assert [kind for kind, _, _ in outcome.faults] == ["ZeroDivisionError", "Hang"]
