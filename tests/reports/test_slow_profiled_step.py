"""A slow step in the window: people read the usual steps everywhere, and the files keep the mean of all."""

import json

import pytest

from proflaunch.analysis.job.comparison import compare_jobs
from proflaunch.analysis.options import Options
from proflaunch.analysis.summaries import Finding, RankSummary
from proflaunch.cli.console import Terminal
from proflaunch.reports.comparison_files import comparison_json
from proflaunch.reports.comparison_text import comparison_text
from proflaunch.reports.html.comparison_page import comparison_html
from proflaunch.reports.html.page import report_html
from proflaunch.reports.next_steps import Source
from proflaunch.reports.summary_json import summary_content

from support.browser import number, table_rows
from support.jobs import step
from support.watch_logs import WINDOW, Work, watched_job


def logging_job(loading_ms, steps=None):
    """Steps of 100 ms of compute and `loading_ms` of data loading. Every tenth logs for 900 ms; step 10 for 1,200."""

    def logging_ms(number):
        return 1200 if number == 10 else 900 * (number % 10 == 0 < number)

    def plan(rank, number):
        return [Work("train", 99 + loading_ms), Work("log", logging_ms(number))]

    def profiled(number):
        made = step(number, comp_fw=100.0, idle=loading_ms + logging_ms(number))
        made.idle_causes = {"data_loading": loading_ms}
        return made

    ranks = [RankSummary(rank, [profiled(number) for number in (9, 10, 11)], "host") for rank in range(2)]
    return watched_job(plan, 70, profiled=ranks, kinds=WINDOW, analysis=Options(steps=steps))


@pytest.fixture(scope="module")
def jobs():
    return logging_job(120.0), logging_job(30.0)


def flat(text):
    return " ".join(text.split())


def test_the_summary_has_the_findings_figure_and_the_files_the_mean_of_all(jobs, capsys):
    Terminal().show(jobs[0], Source(["run"]))

    text = flat(capsys.readouterr().err)
    assert "1. Slow data loading: 120.0 ms" in text and "of which data loading 120.0 ms" in text
    assert "A profiled step takes 220.0 ms (mean of steps 9,11" in text
    assert "Without the slow step 10 (see finding 2). With it, as in the CSVs: 620.0 ms." in text
    assert "took 1,420.0 ms" in text and "run proflaunch analyze with --steps 9,11" in text
    assert summary_content(jobs[0])["mean"]["time"] == 620


def test_leaving_out_the_slow_step_as_advised_gives_no_warning():
    assert {"odd_step", "window_not_typical"}.isdisjoint(each.code for each in logging_job(120.0, "9,11").warnings)


def test_compare_shows_a_change_that_the_slow_step_would_hide_and_its_json_keeps_all_steps(jobs):
    runs = compare_jobs(["a", "b"], jobs)

    text = comparison_text(runs)

    assert "(idle) 120.0 +-0.0 30.0 +-0.0 -90.0 (-75.0%)" in flat(text)
    assert "data loading 120.0 30.0 -90.0 -75.0%" in flat(text)
    assert "without the slow step 10" in flat(text) and max(map(len, text.splitlines())) <= 80
    after = json.loads(comparison_json(runs, [], []))["runs"][1]
    assert (after["parts"]["idle"]["ms"], after["changes"]["idle"]["is_noise"]) == (430, True)


def test_compare_names_the_summarys_first_finding():
    job = logging_job(120.0)
    job.findings.insert(0, Finding("profiler_overhead", [], 999.0, ""))

    assert "first finding: Slow data loading" in comparison_text(compare_jobs(["a"], [job]))


@pytest.mark.slow
def test_the_pages_have_both_figures_each_under_its_heading(jobs, show):
    page = show(report_html(jobs[0]))

    def step_ms(table):
        return number(table_rows(page, table)[-1]["ms a step"])

    assert [step_ms(table) for table in ("#usual-parts", "#parts", "#idle-causes")] == [220, 620, 120]
    assert "220.0" in page.inner_text(".tiles") and "without the slow step 10" in page.inner_text(".tiles")
    assert "step 10, which took 1,420.0 ms, is in the chart" in page.inner_text("#run")
    page = show(comparison_html(compare_jobs(["a", "b"], jobs), []))
    assert [table_rows(page, table)[-1]["Change"] for table in ("#parts-2", "#idle-2")] == ["-75.0%"] * 2
