"""Using `report.html` in headless Chromium: with many ranks, on paper, on a phone, and without a mouse."""

from statistics import fmean

import pytest

from proflaunch.analysis.causes import Work
from proflaunch.analysis.summaries import StageFigures
from proflaunch.reports.html.page import report_html

from support.browser import PAPER, PHONE, WIDE, bar_rows, out_of_view, table_rows, tip
from support.jobs import large_job
from support.page_jobs import LONG_KERNEL, troubled_job

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def large():
    """1,024 ranks, and more steps than fit on the page for all of them."""
    job = large_job(steps=40, slow_rank=517)
    return job, report_html(job)


@pytest.fixture(scope="module")
def small():
    job = large_job(steps=3, slow_rank=5, pp=2, dp=2, mp=2)
    for rank in job.ranks:
        for step in rank.steps:
            step.time += rank.rank  # so that a step's time shows whose it is
    return report_html(job)


@pytest.fixture(scope="module")
def full():
    job = troubled_job()
    job.stage_figures = [
        StageFigures(stage, stage, False, [], 1, {}, None, {}, 12_345.678, 0, 65_432.1, None, None, {}, {})
        for stage in range(16)
    ]
    return report_html(job, "a_name_with_no_space_" * 5, "a_long_line: " + "x" * 200)


def chosen(page):
    """Returns the rank in the menu, the list, the heat map and the chart of steps."""
    labels = [page.locator(each).inner_text() for each in ("#by-rank .chosen .label span", "#heat-map .chosen b")]
    ranks = [page.input_value("#rank"), *(label.removeprefix("rank ") for label in labels)]
    return {*map(int, ranks), round(bar_rows(page, "#by-step")[0][1] - 1700)}


def test_print_has_all_of_each_chart(show, large, full):
    for content, cells in ((large[1], 1024), (full, 0)):
        page = show(content, WIDE)
        # Printing lays the page out again for the paper, and runs no script after that.
        page.evaluate("addEventListener('resize', event => event.stopImmediatePropagation(), true)")
        page.emulate_media(media="print")
        page.set_viewport_size(PAPER)

        assert out_of_view(page) == []
        assert page.locator("#heat-map .item:visible").count() == cells


def test_menus_and_charts_agree_after_back_and_reload(show, small):
    page = show(small)
    page.select_option("#rank", "2")
    page.locator("#heat-map").get_by_text("rank 6").click()
    page.select_option("#measure", "idle")

    page.go_back()
    assert (chosen(page), page.input_value("#measure")) == ({6}, "own")
    assert "apart from communication" in page.inner_text("#by-rank .head")
    page.go_back()
    assert chosen(page) == {2}
    page.reload()
    assert chosen(page) == {2}
    page.locator("nav a").first.click()
    page.goto("about:blank")
    page.go_back()
    assert chosen(page) == {2}
    page.locator("[data-kind=slow_rank] .evidence").click()
    assert chosen(page) == {5}


def test_the_keyboard_reads_each_chart_and_chooses_a_rank(show, small, full):
    page = show(small)

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)
        return tip(page)

    page.focus("#measure")
    assert press("Tab", "ArrowRight", "ArrowDown", "Enter")[0] == "rank 3 (PP 0, TP 1, DP 1)"
    assert chosen(page) == {3}
    title, figures = press("Tab", "End", "Home", "Enter")
    assert (title.split(" (")[0], figures[0], chosen(page)) == ("rank 5", 1705, {5})
    title, figures = press("Tab", "Tab", "ArrowRight")
    assert (title, figures[0], sum(figures[1:])) == ("step 1 of rank 5", 1705, pytest.approx(1700, abs=0.01))
    show(full).focus("#run-chart .plot")
    assert press("End", "ArrowLeft") == ("step 218", [80])


def test_touch_reads_each_chart_and_chooses_a_rank(show, small, full):
    page = show(small, PHONE)

    for chart, rank in {"#heat-map": 6, "#by-rank": 2}.items():
        page.locator(chart).get_by_text(f"rank {rank}").tap()
        assert (tip(page)[1][0], chosen(page)) == (1700 + rank, {rank})
    page.locator("#by-step .item").last.tap()
    assert tip(page)[0] == "step 2 of rank 2"
    box = page.locator("#tip").bounding_box()
    assert box["x"] >= 0 and box["x"] + box["width"] <= 400
    page.locator("h1").tap()
    assert not page.locator("#tip").is_visible()
    show(full, PHONE).locator(".plot .dot.found").last.tap()
    assert tip(page)[1][0] in (980, 6080)


def test_of_a_thousand_ranks_each_has_its_steps_or_the_reason_why_not(show, large):
    job, content = large
    page = show(content)

    page.locator("#heat-map .item.slow").click()
    page.locator("#by-step .item").last.hover()
    assert tip(page)[0] == "step 39 of rank 517"
    assert tip(page)[1][1] == round(job.ranks[517].steps[39].parts["comp_fw"], 3)
    page.select_option("#measure", "idle")
    for row in page.locator("#by-rank .item").all()[1:12:3]:  # those that stand out
        row.click()
        assert page.locator("#by-step .item:visible").count() == 40
    page.select_option("#rank", "300")
    assert not page.locator("#by-step").is_visible()
    assert "detail.csv" in page.locator("#steps .notice:visible").inner_text()
    assert len(content) < 5e6


def test_the_worst_of_a_thousand_ranks_in_one_part_are_listed_with_that_parts_figure(show, large):
    job, content = large
    page = show(content)

    for part in ("idle", "pp_wait"):
        page.select_option("#measure", part)

        means = {f"rank {rank.rank}": round(fmean(step.parts[part] for step in rank.steps), 3) for rank in job.ranks}
        ordered = sorted(means, key=means.get, reverse=True)
        expected = [(rank, means[rank], 1700) for rank in (*ordered[:10], ordered[512], ordered[-1])]
        assert bar_rows(page, "#by-rank") == expected
    assert page.locator("#by-rank .item .stack-bar").first.bounding_box()["height"] >= 12


def test_at_400_px_every_figure_is_in_view(show, large, full):
    for content in (large[1], full):
        page = show(content, PHONE)
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")

        assert out_of_view(page) == []
        hidden = "cells => cells.filter(each => each.textContent && !each.checkVisibility()).length"
        assert page.locator("tbody .n, .item .n").evaluate_all(hidden) == 0


def test_the_heat_map_and_the_bars_have_a_key_and_show_what_can_be_clicked(show, large):
    job, content = large
    page = show(content)
    page.select_option("#measure", "comp_fw")

    def style(selector, name):
        return page.locator(selector).first.evaluate(f"node => getComputedStyle(node).{name}")

    forward = [fmean(step.parts["comp_fw"] for step in rank.steps) for rank in job.ranks]
    assert (
        page.inner_text("#heat-map .scale") == f"{min(forward):.1f} ms{min(forward) + 170:.1f} ms"
    )  # a tenth of a step
    assert "slow rank" in page.inner_text("#heat-map .legend") and "tensor parallel" in page.inner_text("#heat-map")
    assert page.locator("#legend span").all_inner_texts() == [row["name"] for row in table_rows(page, "#parts")[:-1]]
    assert style("#legend .mp_wait", "background") == style("#by-rank .mp_wait", "background")
    cursors = [style(f"{chart} .item", "cursor") for chart in ("#heat-map", "#by-rank", "#by-step")]
    assert cursors == ["pointer", "pointer", "auto"]
    assert "Click or tap a rank" in page.inner_text("#ranks")


def test_kernels_are_sorted_and_filtered_by_stage_and_name(show):
    job = large_job(steps=1, slow_rank=0, pp=2, dp=1, mp=1)
    job.explanation.kernels = [
        Work("kernel", "sgemm", "gemm", 1, 2, 90.0, 900.0, 10.0),
        Work("kernel", LONG_KERNEL, "elementwise", 0, 1000, 50.0),
        Work("kernel", "hgemm", "gemm", 0, 30, 9.0, 900.0, 100.0),
        *(Work("kernel", f"small_{index}", "other", 1, 1, 1.0) for index in range(20)),
    ]
    page = show(report_html(job))

    def first(count=3):
        return [row["name"].split()[0][:10] for row in table_rows(page, "#kernels")[:count]]

    assert first() == ["sgemm", "vectorized", "hgemm"]
    page.get_by_role("button", name="Calls").click()
    assert first() == ["vectorized", "hgemm", "sgemm"]
    for expected in (["hgemm", "sgemm"], ["sgemm", "hgemm"]):  # an unknown rate is last in both directions
        page.get_by_role("button", name="TFLOP/s").click()
        assert first(2) == expected
    assert len(first(99)) == 12
    page.get_by_role("button", name="Show more").click()
    assert len(first(99)) == 23
    page.fill("#filter", "GEMM")
    assert first() == ["sgemm", "hgemm"]
    page.select_option("#stage", "0")
    assert first() == ["hgemm"]
    page.fill("#filter", "somefunctor")  # only in the full name
    assert first() == ["vectorized"]
