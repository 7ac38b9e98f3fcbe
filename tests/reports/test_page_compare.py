"""The pages of `compare --html` and of a sweep."""

import json

import pytest

from proflaunch.analysis.job.ranking import Outcome, rank_outcomes
from proflaunch.analysis.summaries import RunSummary
from proflaunch.cli.main import main
from proflaunch.reports.html.page import report_html
from proflaunch.reports.html.sweep_page import sweep_html
from proflaunch.reports.ranking import ranking_csv

from support.browser import PAPER, PHONE, number, out_of_view, table_rows
from support.commands import read_csv
from support.jobs import one_rank_job
from support.page_jobs import gpu_traces

MARKUP = "<img src=x onerror=alert(1)>"


def saved_run(folder, **planted):
    for rank, trace in enumerate(gpu_traces(**planted)):
        trace.save(folder / f"rank{rank}.json")
    return str(folder)


def test_the_option_is_like_the_other_files_of_compare(tmp_path, capsys):
    runs = [saved_run(tmp_path / name) for name in "abc"]

    for chosen in (runs[:1], runs, ["--before", runs[0], "--after", *runs[1:]]):
        assert main(["compare", *chosen, "--html", "-"]) == 0
        assert capsys.readouterr().out.startswith("<!doctype html>")
    assert main(["compare", *runs, "--html", f"{runs[0]}/rank0.json"]) == 2
    assert "would overwrite a trace" in capsys.readouterr().err


@pytest.mark.slow
def test_a_comparisons_page_has_the_figures_of_its_json_and_csv(show, tmp_path):
    runs = saved_run(tmp_path / "before", kernel=MARKUP), saved_run(tmp_path / MARKUP, kernel=MARKUP, gemm_ms=18)
    files = [word for flag in ("html", "json", "diff") for word in (f"--{flag}", str(tmp_path / f"out.{flag}"))]
    assert main(["compare", *runs, *files]) == 0
    before, after = json.loads((tmp_path / "out.json").read_text())["runs"]

    page = show(tmp_path / "out.html")

    rows = {row["name"]: row for row in table_rows(page, "#parts-2")}
    for name, part in {"profiled step": "time", "data-parallel wait": "dp_wait", "device idle": "idle"}.items():
        expected = before["parts"][part]["ms"], after["parts"][part]["ms"], after["changes"][part]["ms"]
        assert [number(rows[name][key]) for key in ("[1]", "[2]", "Change, ms")] == pytest.approx(expected, abs=0.05)
    assert (rows["data-parallel wait"]["Change"], rows["device idle"]["Change"]) == ("+46.2%", "")  # 26 ms to 38
    work = [(row["name"], number(row["[1], ms"]), number(row["[2], ms"])) for row in table_rows(page, "#work-2")]
    changed = read_csv(tmp_path / "out.diff")[:2]
    assert work == [
        (f"{row['name']} {row['level']}", float(row["ms_before"]), float(row["ms_after"])) for row in changed
    ]
    assert work[1] == (f"{MARKUP} kernel", 30, 18)
    assert MARKUP in page.inner_text("h1") and "no clear change" in page.inner_text(".verdict")
    assert (
        out_of_view(show(tmp_path / "out.html", PHONE))
        == out_of_view(show(tmp_path / "out.html", PAPER, "print"))
        == []
    )


@pytest.mark.slow
def test_a_sweeps_page_has_the_figures_of_its_csv_and_links_to_each_report(show, tmp_path):
    outcomes = [Outcome("big", {"sweep.x": MARKUP}, "out_of_memory", f"OutOfMemoryError: {MARKUP}")]
    for name, ms in {"slow": 200.0, "fast #1": 125.0}.items():
        job = one_rank_job()
        job.run = RunSummary(8, ms, ms, ms, 2, 12, 1.0, "host", 1, 1.0, 16_000 / ms)
        outcomes.append(Outcome(name, {"sweep.x": name}, "ok", job=job, folder=name))
        (tmp_path / name).mkdir()
        (tmp_path / name / "report.html").write_bytes(report_html(job, name))
    ranking = rank_outcomes(outcomes)
    (tmp_path / "sweep.csv").write_bytes(ranking_csv(ranking))
    (path := tmp_path / "sweep.html").write_bytes(sweep_html(ranking, "sweep", ""))

    assert out_of_view(show(path, PHONE)) == out_of_view(show(path, PAPER, "print")) == []
    page = show(path)

    *rows, failed = table_rows(page, "#runs")
    expected = [(float(row["samples_per_s"]), float(row["step_ms"])) for row in read_csv(tmp_path / "sweep.csv")[:2]]
    assert [(number(row["samples/s"]), number(row["ms a step"])) for row in rows] == expected == [(128, 125), (80, 200)]
    assert failed["name"].count(MARKUP) == 2
    page.locator("#runs a").first.click()
    assert page.inner_text("h1") == "fast #1"
