"""A sweep's ranking, on runs with planted speeds."""

import csv
from html.parser import HTMLParser

from proflaunch.analysis.job.comparison import compare_jobs
from proflaunch.analysis.job.ranking import Outcome, rank_outcomes
from proflaunch.analysis.summaries import RunSummary
from proflaunch.reports.comparison_text import comparison_text
from proflaunch.reports.html.sweep_page import sweep_html
from proflaunch.reports.ranking import ranking_csv, ranking_text

from support.jobs import one_rank_job


def measured(name, step_ms, batch, noise_ms=1.0):
    job = one_rank_job()
    rate = batch and batch / step_ms * 1000
    job.run = RunSummary(8, step_ms, step_ms, step_ms, 2, 12, 1.0, "host", 1, noise_ms, rate)
    return Outcome(name, {"sweep.tp": name}, "ok", job=job)


def table(*outcomes):
    ranking = rank_outcomes(list(outcomes))
    return list(csv.DictReader(ranking_csv(ranking).decode().splitlines())), ranking


def test_the_order_is_by_samples_a_second_and_failures_are_last():
    failed = Outcome("big", {"sweep.tp": "big"}, "out_of_memory", "OutOfMemoryError: CUDA out of memory")

    rows, ranking = table(failed, measured("short", 100, 4), measured("long", 200, 16))

    assert [(row["place"], row["tp"], row["status"], row["step_ms"], row["samples_per_s"]) for row in rows] == [
        ("1", "long", "ok", "200.000", "80.000"),
        ("2", "short", "ok", "100.000", "40.000"),
        ("", "big", "out_of_memory", "", ""),
    ]
    assert ranking_text(ranking).startswith("the fastest is long, at 80 samples a second\n")
    assert "out of memory: OutOfMemoryError" in ranking_text(ranking)


def test_a_tie_is_with_the_first_of_its_group_and_does_not_chain():
    # Each mean is good to 1%, so a difference is good to 1.4%.
    rows, ranking = table(*(measured(str(ms), ms, 8, ms / 100) for ms in (102, 100, 101, 110)))

    assert [(row["tp"], row["place"], row["tied"]) for row in rows] == [
        ("100", "1", "true"),
        ("101", "1", "true"),
        ("102", "3", "false"),
        ("110", "4", "false"),
    ]
    assert "within noise of it: 101\n" in ranking_text(ranking)


def test_an_unknown_batch_or_noise_is_said():
    rows, ranking = table(measured("a", 10, None), measured("b", 100, 4))
    assert [(row["tp"], row["place"]) for row in rows] == [("b", "1"), ("a", "")]
    assert "have no place" in ranking.warnings[0].message
    rows, ranking = table(measured("a", 100, None, None), measured("b", 10, None))
    assert [row["tp"] for row in rows] == ["b", "a"]
    assert [each.code for each in ranking.warnings] == ["ranking_uncertain"] * 2


def test_a_value_stays_text_on_the_page_and_in_a_spreadsheet():
    outcome = Outcome("0", {"sweep.status": "=1+1", "sweep.x": "<script>"}, "failed", "<img src=x>")
    (row,), ranking = table(outcome)
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, _attributes: tags.append(tag)

    parser.feed(sweep_html(ranking, "<iframe>", "<iframe>").decode())

    assert (row["sweep.status"], row["status"]) == ("'=1+1", "failed")
    assert "th" in tags and not {"script", "img", "iframe"} & set(tags)


def test_compare_gives_samples_a_second_only_when_batches_differ():
    def text(*batches):
        jobs = [one_rank_job({"DP": batch, "MB": 1, "MBS": 1}, unprofiled=100.0) for batch in batches]
        return comparison_text(compare_jobs(["a", "b"], jobs))

    assert "[1] 160 at batch 16\n  [2] 80 (-50.0%) at batch 8" in text(16, 8)
    assert "samples a second" not in text(8, 8)


def test_an_inferred_batch_is_marked_and_doubted_if_it_does_not_follow_the_swept_one():
    def ranked(*sizes):
        runs = [measured(name, 10, size) for name, size in zip("24", sizes, strict=True)]
        for run, size in zip(runs, sizes, strict=True):
            run.values, run.job.dims, run.job.inferred_dims = {"sweep.bs": run.name}, {"MBS": size}, ["MBS"]
        return table(*runs)

    rows, ranking = ranked(32, 32)
    assert (rows[0]["batch_inferred"], "~32" in ranking_text(ranking)) == ("true", True)
    assert "dims.MBS=${sweep.bs}" in ranking.warnings[0].message
    assert not ranked(2, 4)[1].warnings


def test_a_given_batch_that_the_traces_contradict_is_said():
    run = measured("a", 10, 16)
    run.job.dims, run.job.ranks[0].layout.inferred = {"MB": 8, "MBS": 2}, {"MB": 1, "MBS": 2}

    (warning,) = table(run)[1].warnings

    assert "MB=8 in a (the traces show 1)" in warning.message and "MBS" not in warning.message
