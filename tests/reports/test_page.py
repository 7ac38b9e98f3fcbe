"""`report.html`, checked in headless Chromium where a test needs a browser."""

import shutil
from statistics import fmean

import pytest
from playwright.sync_api import sync_playwright

from proflaunch.analysis.summaries import Finding, LayerFigures, OperatorUse, SegmentFigures, StageFigures, Structure
from proflaunch.notices import Notice
from proflaunch.reports.html.grid import rank_grid
from proflaunch.reports.html.page import report_html
from proflaunch.reports.part_names import PART_NAMES

from support.commands import EXAMPLES, SHORT_WINDOW, analyze, profile, read_csv, shared_data
from support.jobs import large_job
from support.servers import installing, must

MARKUP = "</script></title><img src=x onerror=alert(1)>&amp;"
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    with installing():  # apt allows one install at a time, and other tests install too
        if not shutil.which("chromium"):
            must(["apt-get", "update"])
            must(
                ["apt-get", "install", "-y", "--no-install-recommends", "chromium"],
                {"DEBIAN_FRONTEND": "noninteractive"},
            )
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


@pytest.fixture
def show(browser):
    """Opens a page, and fails the test if it logs, throws or fetches anything."""
    page, problems = browser.new_page(offline=True), []
    for event in ("console", "pageerror"):
        page.on(event, lambda problem: problems.append(str(problem)))
    page.on("request", lambda request: request.is_navigation_request() or problems.append(request.url))
    yield lambda path: page.goto(path.as_uri()) and page
    page.close()
    assert problems == []


def number(text):
    return float(text.removesuffix(" ms").replace(",", ""))


def tip_figures(page):
    return [number(text) for text in page.locator("#tip .n").all_inner_texts()]


def check_against_csvs(page, folder):
    (real,), detail = read_csv(folder / "nd_real.csv"), read_csv(folder / "detail.csv")
    rows = page.locator("#parts [data-part]").all()
    shown = {row.get_attribute("data-part"): number(row.locator("td").first.inner_text()) for row in rows}
    for part in ("time", *PART_NAMES):
        expected = float(real[part]) if part in real else fmean(float(row[part]) for row in detail)
        assert shown.get(part, 0) == pytest.approx(expected, abs=0 if part in real else 0.0011), part
    last = detail[-1]["rank"]
    if last != detail[0]["rank"]:
        page.locator(f"td[data-rank='{last}']").click()
    page.locator("#by-step svg").hover(position={"x": 200, "y": 10})
    first_step = next(row for row in detail if row["rank"] == last)
    expected = [float(first_step[part]) for part in ("time", *PART_NAMES)]
    assert list(filter(None, tip_figures(page))) == list(filter(None, expected))


@pytest.mark.slow
@pytest.mark.parametrize("case", ["gpu/dlrm_v100_8ranks", "gpu/ddp_mi300_recompute", "ascend/pp2_dp2_cann83"])
def test_figures_equal_the_csvs(show, tmp_path, case):
    folder = analyze(tmp_path, shared_data(case)).folder

    check_against_csvs(show(folder / "report.html"), folder)


@pytest.mark.slow
def test_a_runs_page_has_its_figures_and_configuration_and_analyze_reproduces_it(show, tmp_path):
    run = profile(tmp_path, EXAMPLES / "fsdp.py", *SHORT_WINDOW, ranks=2).folder

    page = show(run / "report.html")

    check_against_csvs(page, run)
    assert page.locator("#configuration pre").text_content() == (run / "config.yaml").read_text()
    assert (analyze(tmp_path, run).folder / "report.html").read_bytes() == (run / "report.html").read_bytes()


@pytest.mark.slow
def test_markup_stays_text_and_what_was_not_recorded_stays_empty(show, tmp_path):
    job = large_job(slow_rank=1, pp=1, dp=2, mp=2)
    job.sources[0].label = MARKUP
    job.findings, job.warnings = [Finding("slow_rank", [1], 1.0, MARKUP)], [Notice("unreadable", MARKUP)]
    job.ranks[0].structure = Structure(
        [], [OperatorUse(0, "layer.0", "forward", MARKUP, "", "", 2, 1.0)], False, {}, {}
    )
    segments, layer = {"forward": SegmentFigures(4.0)}, LayerFigures(1.5, None, 3.0, None, None)
    missing = {"memory": "turn on profile_memory"}
    job.stage_figures = [
        StageFigures(
            0, 0, False, ["layer.0"], 1, segments, layer, {"layer.0": 4.5}, 1, 0, None, None, None, {}, missing
        )
    ]
    (tmp_path / "report.html").write_bytes(report_html(job, MARKUP, MARKUP))

    page = show(tmp_path / "report.html")

    for place in ("title", "h1", "#findings", "#communication", "#layers", "#warnings", "#configuration"):
        assert MARKUP in page.locator(place).text_content(), place
    assert page.locator("img").count() == 0
    assert page.locator("#layers tr", has_text="peak allocated").locator("td").inner_text() == ""
    assert "turn on profile_memory" in page.locator("#layers").inner_text()


@pytest.mark.slow
@pytest.mark.parametrize("steps", [30, 60])  # with and without each rank's steps
def test_a_thousand_ranks_fit_in_5_mb_and_the_slow_one_stands_out(show, tmp_path, steps):
    content = report_html(large_job(steps, slow_rank=517))
    (tmp_path / "report.html").write_bytes(content)

    page = show(tmp_path / "report.html")
    page.select_option("#order", "all compute")
    page.locator("td.marked").click()

    assert len(content) < 5e6
    assert page.locator("td[data-rank]").count() == 1024
    assert page.locator("#tip b").inner_text() == "rank 517 (pp 4, mp 5, dp 0)"
    assert "rank 517" in page.locator("#by-rank text").all_text_contents()


def test_the_heat_map_uses_the_independent_axes_and_holds_every_rank_once():
    job = large_job(steps=1, pp=2, dp=8, mp=2)

    grid = rank_grid(job)

    assert (grid.across, grid.down, [panel.title for panel in grid.panels]) == ("dp", "mp", ["pp 0", "pp 1"])
    assert grid.panels[1].rows["1"] == list(range(17, 32, 2))
    for rank in job.ranks:
        rank.coordinates = {}
    assert list(rank_grid(job).panels[0].rows.values()) == [list(range(16)), list(range(16, 32))]
