"""What `report.html` shows, checked in headless Chromium where a test needs a browser."""

from statistics import fmean

import numpy as np
import pytest

from proflaunch.analysis.causes import Bandwidth, Work
from proflaunch.analysis.job.summary import summarize_job
from proflaunch.analysis.options import Options
from proflaunch.analysis.run.series import Series
from proflaunch.analysis.summaries import (
    AxisTransfer,
    CommunicationRow,
    Finding,
    LayerFigures,
    RankSummary,
    SegmentFigures,
    StageFigures,
    StuckRanks,
)
from proflaunch.cli.main import main
from proflaunch.notices import Notice
from proflaunch.reports.communication_tables import communication_tables
from proflaunch.reports.files import result_files
from proflaunch.reports.html.grid import rank_grid
from proflaunch.reports.html.page import report_html
from proflaunch.reports.html.rank_charts import RankFigures, chart_data
from proflaunch.reports.names import FINDING_TITLES, PART_NAMES

from support import ascend
from support.browser import number, table_rows, tip
from support.commands import EXAMPLES, SHORT_WINDOW, profile, read_csv, shared_data
from support.jobs import large_job, step
from support.page_jobs import LONG_KERNEL, gpu_job, troubled_job

MARKUP = "</script></title><img src=x onerror=alert(1)>&amp;'\"<!--"
slow = pytest.mark.slow


def analyzed(tmp_path, path):
    assert main(["analyze", str(path), "--out", str(tmp_path / "results")]) == 0
    return tmp_path / "results"


def saved(tmp_path, job):
    for name, content in result_files(job).items():
        (tmp_path / name).write_bytes(content)
    return tmp_path


def check_against_csvs(page, folder):
    (real,), detail = read_csv(folder / "nd_real.csv"), read_csv(folder / "detail.csv")
    parts = [row.get_attribute("data-part") or "time" for row in page.locator("#parts tbody tr").all()]
    shown = {part: number(row["ms a step"]) for part, row in zip(parts, table_rows(page, "#parts"), strict=True)}
    for part in ("time", *PART_NAMES):
        expected = float(real[part]) if part in real else fmean(float(row[part]) for row in detail)
        assert shown.get(part, 0) == pytest.approx(expected, abs=0 if part in real else 0.0011), part

    last = detail[-1]["rank"]
    if last != detail[0]["rank"]:
        page.locator("#by-rank").get_by_text(f"rank {last}", exact=True).click()
    page.locator("#by-step .item").first.hover()
    first_step = next(row for row in detail if row["rank"] == last)
    expected = [float(first_step[part]) for part in ("time", *PART_NAMES)]
    assert list(filter(None, tip(page)[1])) == list(filter(None, expected))

    for level in page.locator("#level option").evaluate_all("options => options.map(each => each.value)"):
        page.select_option("#level", level)
        rows = [row for row in read_csv(folder / "kernels.csv") if row["level"] == level][:12]
        for row, shown_row in zip(rows, table_rows(page, "#kernels"), strict=True):
            assert row["name"][:100] in shown_row["name"] or row["name"] == "(none)"
            for column, heading in {"calls": "Calls", "ms": "ms a step", "tflops": "TFLOP/s"}.items():
                assert number(shown_row.get(heading) or "0") == pytest.approx(float(row[column] or 0), abs=0.00056)


@slow
@pytest.mark.parametrize("case", ["gpu/dlrm_v100_8ranks", "gpu/ddp_mi300_recompute", "ascend/pp2_dp2_cann83"])
def test_figures_equal_the_csvs(show, tmp_path, case):
    folder = analyzed(tmp_path, shared_data(case))

    page = show(folder / "report.html")

    assert "not profiled" not in page.inner_text("main") or case == "gpu/ddp_mi300_recompute"
    check_against_csvs(page, folder)


@slow
def test_a_runs_page_has_its_figures_and_configuration_and_analyze_reproduces_it(show, tmp_path):
    run = profile(tmp_path, EXAMPLES / "fsdp.py", *SHORT_WINDOW, ranks=2).folder

    page = show(run / "report.html")

    check_against_csvs(page, run)
    assert page.locator("#configuration pre").text_content() == (run / "config.yaml").read_text()
    assert (analyzed(tmp_path, run) / "report.html").read_bytes() == (run / "report.html").read_bytes()


@slow
def test_a_gpu_runs_page_says_why_it_is_idle_what_it_computes_and_who_communicates(show, tmp_path):
    page = show(saved(tmp_path, gpu_job()) / "report.html")

    line, (product, activation) = table_rows(page, "#idle-lines")[0], table_rows(page, "#kernels")
    axis, caller = table_rows(page, "#callers")
    assert "NVIDIA H100 80GB HBM3" in page.inner_text("#facts")
    assert (line["name"], number(line["ms a step"])) == ("train.py:41 in build_mask", pytest.approx(41, abs=0.1))
    # 2 x 4000 x 5000 x 6000 operations in 30 ms.
    assert [product[key] for key in ("name", "Calls", "ms a step", "TFLOP/s")] == [
        "aten::mm gemm",
        "1",
        "30.000",
        "8.000",
    ]
    assert [activation[key] for key in ("name", "Calls", "ms a step", "TFLOP/s")] == [
        "aten::gelu elementwise",
        "3",
        "3.000",
        "",
    ]
    # 200 MB, in the 25 ms of the rank that comes last.
    assert (axis["name"], "train.py:77 in sync_gradients" in caller["name"]) == ("data-parallel wait", True)
    assert [caller[key] for key in ("Wait, ms", "Size of a call", "Bus GB/s")] == ["26.000", "190.7 MiB", "8.00"]
    check_against_csvs(page, tmp_path)


@slow
def test_idle_and_the_profilers_overhead_each_have_one_figure(show):
    page = show(report_html(gpu_job(unprofiled_ms=80.0)))

    # The ranks wait for the host for 40 and 42 ms, and the profiler adds 20 ms to 80.
    causes = {row["name"]: row for row in table_rows(page, "#idle-causes")}
    part = next(row for row in table_rows(page, "#parts") if row["name"] == "device idle")
    for row in (part, causes["device idle"], causes["waiting for the host"]):
        assert (row["ms a step"], row["Share of step"]) == ("41.000", "41.0%")
    assert page.locator(".tiles div", has_text="Device idle").inner_text().split()[2:] == ["41.0%", "41.0", "ms"]
    host, overhead = (page.locator(f"[data-kind={kind}]") for kind in ("host_bound", "profiler_overhead"))
    assert (host.locator(".cost b").inner_text(), "41% of the step" in host.inner_text()) == ("41.0 ms", True)
    assert (overhead.locator(".cost b").inner_text(), "25% longer" in overhead.inner_text()) == ("20.0 ms", True)
    assert "20.0 ms (25%)" in page.inner_text("#overhead")


@slow
def test_the_whole_run_has_its_stall_period_window_and_hang_marked(show, tmp_path):
    page = show(saved(tmp_path, troubled_job()) / "report.html")
    plot, steps = page.locator("#run-chart .plot"), read_csv(tmp_path / "steps.csv")
    box = plot.bounding_box()

    def marked_steps(lane):
        marks = [each.bounding_box() for each in page.locator(".lane", has_text=lane).locator(".track i").all()]
        return [round((each["x"] - box["x"]) / box["width"] * 221) for each in marks]

    lanes = [marked_steps(lane) for lane in ("Stall", "Periodic", "Profiled", "Hang")]
    assert lanes == [[133], [50, 100, 150, 200], [9], [220]]
    for chosen in (133, 50, 10):
        plot.hover(position={"x": (chosen + 0.5) / 221 * box["width"], "y": 50})
        assert tip(page) == (f"step {chosen}", [float(steps[chosen]["ms"])])
    stacks = [
        each.all_inner_texts() for each in (card.locator("h3, li") for card in page.locator("#hang article").all())
    ]
    assert stacks == [
        ["Rank 1 look here first", "train.py:12 in read_shard", "train.py:90 in <module>"],
        ["Rank 0", "torch.distributed.all_reduce", "train.py:77 in sync_gradients"],
    ]


@slow
def test_a_million_steps_make_a_small_page_that_keeps_one_stall_and_every_turn_of_a_period(show):
    count, job = 1_000_000, summarize_job([], Options())
    ms, zeros = np.full(count, 100.0), np.zeros(count)
    ms[200:800_000:200], ms[654_321] = 900.0, 60_000.0
    job.step_series = Series(zeros.astype(np.int64), zeros == 0, ms, zeros, zeros, zeros)
    job.findings = [
        Finding("periodic_steps", [], 4.0, "", steps=list(range(200, 200_001, 200)), period=200),  # as many as it lists
        Finding("stall", [], 0.06, "", steps=[654_321]),
    ]
    content = report_html(job)

    page = show(content)
    page.locator(".plot .dot.found").hover()

    assert len(content) < 200_000
    assert tip(page) == ("steps 654000 to 654999", [(994 * 100 + 5 * 900 + 60_000) / 1000, 60_000])
    track, turns = (page.locator(f"#steps-of-finding-1 {each}").bounding_box() for each in (".track", ".track i"))
    assert turns["width"] / track["width"] == pytest.approx(0.8, abs=0.002)


@slow
@pytest.mark.parametrize("make_job", [troubled_job, lambda: large_job(1, 1, 1, 2, 1)], ids=["full", "bare"])
def test_every_kind_of_finding_links_to_something_on_the_page(show, make_job):
    job = make_job()
    job.findings += [Finding(kind, [1], 1.0, "") for kind in (*FINDING_TITLES, "of_a_later_release")]

    page = show(report_html(job))

    targets = page.locator(".finding").evaluate_all(
        "all => all.map(each => [each.dataset.kind, document.querySelector(each.querySelector('.evidence').hash).id])"
    )
    assert len(targets) == len(job.findings)
    if job.hang:
        expected = {"hang": "hang", "host_bound": "idle-lines", "slow_rank": "ranks", "compute_bound": "compute"}
        assert (expected | {"small_collectives": "communication", "slow_link": "bandwidth"}).items() <= dict(
            targets
        ).items()
        page.locator("[data-kind=stall] .evidence").first.click()
        assert "Stall step 133" in page.inner_text(":target")


@slow
def test_an_ascend_captures_notes_are_true_and_no_row_is_blank(show, tmp_path):
    for rank in range(2):
        kernels = [ascend.Kernel(0, 500), ascend.Kernel(500, 300, " "), ascend.collective("allReduce", 1, 900, 400)]
        ascend.write_capture(tmp_path, kernels, {1: ("dp", [0, 1])}, {"world_size": 2}, rank)
    job = ascend.analyzed(tmp_path)
    # As for a send, or for a group of which one rank has no list of kernels.
    job.transfers[0].is_lower_bound = job.explanation.bandwidths[0].is_lower_bound = True

    page = show(report_html(job))

    assert "could not be matched" in page.inner_text("#transfers") and "not profiled" not in page.inner_text("main")
    assert "Ascend NPU" in page.inner_text("#facts")
    assert page.locator("#level option").all_inner_texts() == ["kernels"]  # no kernel has an operator
    assert page.locator("#kernels .code").all_inner_texts() == ["MatMul", "(no name)"]
    job.world_size = 8
    assert "some ranks were not profiled" in show(report_html(job)).inner_text("#transfers")


@slow
def test_markup_stays_text_and_what_was_not_recorded_has_no_figure(show):
    job = troubled_job()
    traced = gpu_job(kernel=MARKUP, file="a<img src=x>.py")
    job.explanation, job.explanation.device_name = traced.explanation, MARKUP
    job.sources[0].label = job.explanation.callers[0].label = MARKUP
    job.findings += [Finding(MARKUP, [1], 1.0, MARKUP, MARKUP, [MARKUP], [30])]
    job.hang[0], job.warnings = StuckRanks([1], "running", None, [], [], [MARKUP], "Rank 1"), [Notice(MARKUP, MARKUP)]
    segments, layer = {"forward": SegmentFigures(4.0)}, LayerFigures(1.5, None, 3.0, None, None)
    missing = {"memory": "turn on profile_memory"}
    job.stage_figures = [
        StageFigures(0, 0, False, [MARKUP], 1, segments, layer, {MARKUP: 4.5}, 1, 0, None, None, None, {}, missing)
    ]

    page = show(report_html(job, MARKUP, MARKUP))
    page.select_option("#level", "kernel")

    places = "title h1 #facts #findings #hang #run #kernels #callers #layers #warnings #configuration"
    assert [place for place in places.split() if MARKUP not in page.locator(place).text_content()] == []
    assert "a<img src=x>.py:41" in page.inner_text("#idle-lines")
    assert page.locator("img").count() == 0
    assert "peak allocated" not in page.inner_text("#layers") and "turn on profile_memory" in page.inner_text("#layers")


def test_a_caller_has_a_bandwidth_only_if_the_data_is_its_own():
    job = large_job(1, 1, 1, 2, 1)
    job.explanation.bandwidths = [
        Bandwidth("", "dp_wait", kind, 2, [0, 1], 1, 1e9, 1, rate, rate, False)
        for kind, rate in {"reduce": 5.0, "all_reduce": 40.0, "all_gather": 30.0}.items()
    ]
    sizes = {"grad all-reduce": 1e9, "metric all-reduce": 1e6, "one all-gather": 1e9, "other all-gather": 1e9}
    job.sources = [CommunicationRow("dp_wait", label, "", 1, calls=1, nbytes=size) for label, size in sizes.items()]

    table = next(communication_tables(job))

    assert [row.cells[-1] for row in table.rows[1:]] == ["40.00", "", "", ""]


def test_the_charts_round_halves_as_the_csvs_do():
    times = [index + 0.0005 for index in range(200)]
    job = summarize_job([RankSummary(0, [step(number, idle=ms) for number, ms in enumerate(times)])], Options())

    shown = chart_data(job, RankFigures(job))["meanSteps"][1::3]

    assert shown == [int(f"{ms:.3f}".replace(".", "")) for ms in times]


def test_nds_warnings_are_only_for_those_who_use_it():
    job = large_job(1, 1, 1, 2, 1)
    assert "dims_unknown" in [each.code for each in job.warnings] and b"dims_unknown" not in report_html(job)
    job.has_given_dims = True
    assert b"dims_unknown" in report_html(job)


@slow
def test_the_page_stays_under_5_mb_with_every_table_at_its_largest():
    job = large_job(steps=32)  # about the most steps with which every rank keeps its own
    job.explanation.kernels = [
        Work("kernel", f"{index}{LONG_KERNEL}", "other", stage, 1, 1.0) for stage in range(8) for index in range(2000)
    ]
    job.explanation.bandwidths = [Bandwidth("", "dp_wait", "all_reduce", 8, [0], 1, 1e9, 1, 1, 1, False)] * 5000
    job.transfers = [AxisTransfer("dp_wait", 1, 1, 1, False)]
    stack = [f"/a/long/path/to/a/library/module_{depth}.py:100 in <function>" for depth in range(200)]
    job.hang = [StuckRanks([rank], "running", None, [], [], stack, "Rank") for rank in range(1024)]
    job.warnings = [Notice("unreadable", f"rank {rank}: {'x' * 300}") for rank in range(1024)]

    assert 2e6 < len(report_html(job)) < 5e6


def test_the_heat_map_uses_the_independent_axes_and_holds_every_rank_once():
    job = large_job(steps=1, pp=2, dp=8, mp=2)

    grid = rank_grid(job, list(range(32)))

    assert (grid.across, grid.down, [panel.title for panel in grid.panels]) == ("DP", "TP", ["PP 0", "PP 1"])
    assert grid.panels[1].rows[1] == ("1", list(range(17, 32, 2)))
    for rank in job.ranks:
        rank.coordinates = {}
    assert [row for _, row in rank_grid(job, list(range(32))).panels[0].rows] == [list(range(16)), list(range(16, 32))]
