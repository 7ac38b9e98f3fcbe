"""The summary in the terminal: one screen, the answer first, one figure for one thing, and ND only for its users."""

import io
import re
import shlex
from contextlib import redirect_stderr, redirect_stdout

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proflaunch.analysis.job.summary import summarize_job
from proflaunch.analysis.options import Options
from proflaunch.analysis.parts import PARTS
from proflaunch.analysis.summaries import Finding, Fix, RankSummary, RunSummary
from proflaunch.cli.console import Terminal
from proflaunch.cli.main import main
from proflaunch.notices import KINDS, Notice
from proflaunch.reports.communication_text import communication_report
from proflaunch.reports.names import FINDING_TITLES, layout_text
from proflaunch.reports.next_steps import Source

from support.commands import shared_data
from support.jobs import large_job, one_rank_job, step
from support.page_jobs import gpu_job
from support.stored_run import FORMAT_1

JARGON = re.compile(r"\bND\b|\b(MP|OP|MB|MBS|VPP)\b|\b[a-z]p_wait|own work|waits least|\bproducts\b|nd_real")


class Screen(io.StringIO):
    def isatty(self):
        return True

    def rows(self, columns):
        return [
            line[at : at + columns] for line in self.getvalue().splitlines() for at in range(0, len(line) or 1, columns)
        ]


def shown(job, columns=120, in_full=False):
    with pytest.MonkeyPatch.context() as patch, redirect_stderr(Screen()) as screen:
        patch.setenv("COLUMNS", str(columns))
        patch.setenv("NO_COLOR", "1")
        Terminal().show(job, Source(["profiles/run"], results="profiles/run"), in_full)
    return screen.rows(columns)


@pytest.fixture(scope="module")
def crowded():
    job = large_job(steps=1)
    job.run = RunSummary(900, 1700.0, 1690.0, 9000.0, 30, 910, 60.0, "device", 1024, 1.0, 1e4, 1e7)
    job.mean |= dict.fromkeys(PARTS, job.mean["time"] / len(PARTS))
    job.ranks = job.ranks[::2]
    return job


@settings(max_examples=12)
@given(st.integers(80, 120), st.integers(1, 12), st.integers(0, 15), st.integers(5, 400))
def test_any_result_fits_a_screen_and_names_what_is_left_out(crowded, columns, findings, warnings, words):
    text = f"ranks {','.join(map(str, range(0, 1024, 2)))} {'word ' * words}"
    fixes = [Fix("rule", f"Change thing {number}.", 1.0) for number in range(4)]
    crowded.findings = [
        Finding("stall", [], 50.0 - n, text, where=["a.py:7 in f"], fixes=fixes) for n in range(findings)
    ]
    crowded.warnings = [Notice.of(code, text) for code in list(KINDS)[:warnings]]

    printed = shown(crowded, columns)

    assert sum(row.startswith("proflaunch: warning") for row in printed) == warnings
    rows = printed[next(at for at, row in enumerate(printed) if row.startswith("The whole run takes")) :]
    assert len(rows) <= 36
    flat = re.sub(r"\s", "", "".join(rows))
    assert "1.Stall:50.0ms" in flat and "a.py:7inf" in flat and "Changething0" in flat and "Aprofiledstep" in flat
    assert all(f"[{each.code}]" in flat for each in crowded.warnings)
    hidden = re.search(r"Leftout.*?(\d+)finding", flat)
    assert flat.count("[stall]") + int(hidden[1] if hidden else 0) == findings
    assert "Leftout" not in flat or "proflaunchanalyzeprofiles/run--full" in flat


def test_in_full_nothing_is_left_out(crowded):
    crowded.findings = [Finding("stall", [], 5.0, f"Step {n} is long.", "Look.") for n in range(30)]
    crowded.warnings = []

    text = "\n".join(shown(crowded, in_full=True))

    assert (text.count("[stall]"), "Left out" in text) == (30, False)


def idle_job(*idle_ms, unprofiled=None):
    ranks = [
        RankSummary(rank, [step(n, comp_fw=20.0, idle=ms) for n in (1, 2)], "host", unprofiled_step_ms=unprofiled)
        for rank, ms in enumerate(idle_ms)
    ]
    return summarize_job(ranks, Options())


def test_idle_has_one_figure_where_ranks_are_alike():
    text = " ".join(" ".join(shown(idle_job(78.0, 82.0))).split())

    assert "Slow host code: 80.0 ms" in text and "(idle) 80.0 ms" in text and "78.0" not in text


def test_a_typical_ranks_idle_is_set_beside_the_mean_where_ranks_differ():
    finding = next(each for each in idle_job(40.0, 40.0, 160.0).findings if each.kind == "host_bound")

    assert (finding.cost_ms, "their mean is 80.0 ms" in finding.message) == (40, True)


def test_the_profilers_overhead_has_one_figure_and_is_not_the_first_finding():
    job = idle_job(80.0, 80.0, unprofiled=80.0)
    (finding,) = (each for each in job.findings if each.kind == "profiler_overhead")

    text = " ".join(shown(job))

    assert (finding.cost_ms, "25% longer" in finding.message) == (20, True)
    assert ("Adds 20.0 ms (25%) to the 80.0 ms" in text, FINDING_TITLES["profiler_overhead"] in text) == (True, False)


@pytest.mark.parametrize(
    ("dims", "words"),
    [
        ({"DP": 4, "MP": 1, "OP": 4, "MB": 8}, "data parallel 4, FSDP/ZeRO sharding 4, gradient accumulation 8"),
        (
            {"MP": 2, "PP": 2, "MB": 8, "MBS": 1},
            "tensor parallel 2, pipeline parallel 2, micro-batches 8, micro-batch size 1",
        ),
    ],
)
def test_the_layout_is_in_users_words(dims, words):
    assert layout_text(one_rank_job(dims)) == words


@pytest.mark.parametrize("option", [[], ["--dims=MB=1"], ["--csv=a"], ["--perf-parts=a"], ["--detail=a"]])
def test_only_nds_users_see_nd_and_the_answer_still_comes_first(option, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    assert main(["analyze", str(shared_data("gpu/recsys_a100_2022")), "--json=summary.json", *option]) == 0

    out, err = capsys.readouterr()
    assert out.startswith("1. ")
    assert ("ND real parts" in out, bool(JARGON.search(out + err))) == (bool(option), bool(option))
    if not any("--dims" in each for each in option):
        assert ("[dims_unknown]" in err, "dims_unknown" in (tmp_path / "summary.json").read_text()) == (
            bool(option),
            True,
        )


def test_the_commands_to_run_next_work(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my run").symlink_to(FORMAT_1)
    main(["analyze", "my run", "--whole"])
    commands = [
        shlex.split(line) for line in capsys.readouterr().out.splitlines() if line.strip().startswith("proflaunch ")
    ]

    assert [main(command[1:]) for command in commands] == [0] * len(commands)
    assert {"analyze", "compare"} <= {command[1] for command in commands}
    assert (tmp_path / "results" / "my_run" / "report.html").exists()


def test_on_a_terminal_nds_tables_come_before_the_answer(monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    with redirect_stdout(Screen()) as screen:
        main(["analyze", str(FORMAT_1), "--dims=MB=1"])

    assert 0 <= screen.getvalue().index("ND real parts") < screen.getvalue().index("A profiled step takes")


def test_communication_has_the_pages_figures():
    lines = [line.split() for line in communication_report(gpu_job())]

    assert lines[0][-7:] == ["Calls", "Size", "of", "a", "call", "Bus", "GB/s"]
    # One all-reduce of 50,000,000 floats between two ranks, which takes 25 ms on the later one.
    assert lines[2][-7:-3] == ["1", "190.7", "MiB", "8.00"]


def test_what_the_stages_lack_is_not_shown_without_them(monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "80")

    main(["analyze", str(shared_data("ascend/pp2_dp2_cann83"))])

    out = capsys.readouterr().out
    assert ("\nStage 0" in out) == ("Not given" in out)


def test_a_long_list_is_shortened_in_one_way(crowded):
    crowded.findings = [Finding("stall", [], 5.0, f"It is on ranks {','.join(map(str, range(0, 1024, 2)))}.")]
    crowded.warnings = []

    text = " ".join(" ".join(shown(crowded)).split())

    assert text.count("512 ranks (0,2,4,6,8,10,12,14,16,18,20,22,24,26,28,30, ...)") == 2
