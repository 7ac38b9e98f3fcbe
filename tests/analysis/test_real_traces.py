"""Tests real traces against figures that were computed independently of this code."""

import json

import pytest

from proflaunch.analysis.options import Options
from proflaunch.analysis.parts import COMPUTE
from proflaunch.flows.analyze.paths import analyze_paths

from support.commands import analyze, proflaunch, read_csv, shared_data

GPU_CASES = {
    "ddp_a100_pg_metadata": None,
    "ddp_mi300_recompute": None,
    "ddp_v100_epoch_ns": None,
    "dlrm_v100_8ranks": None,
    "recsys_a100_host_ahead": None,
    "recsys_a100_2022": None,
    "legacy_v100_2021": None,
    "cuda_sync_events": None,
    "mi250_stub_step": "stub_step",
    "tp8_b200_symm_mem": "no_step_marks",
    "hip_graph_no_step": "no_step_marks",
    "compile_mi300_no_step": "no_step_marks",
    "device_only_mi210": "no_step_marks",
}


def job_of(case):
    return analyze_paths([str(shared_data(case))], Options())


def test_a_hybrid_job_matches_the_output_of_trace_classify(tmp_path):
    case = shared_data("nd/hybrid")
    files = {option: tmp_path / option for option in ("--csv", "--perf-parts", "--detail")}
    dims = (case / "dims.txt").read_text().strip()

    result = proflaunch("analyze", f"{case}/rank*.gz", "--dims", dims, *(f"{k}={v}" for k, v in files.items()))

    def figures(row):
        values = {name: float(row[name]) for name in list(row)[2:18]}
        values["comp_bw"] += values.pop("comp_rec")
        values["dp_wait"] += values.pop("op_wait")
        return values

    for ours, golden in zip(read_csv(files["--detail"]), read_csv(case / "detail.csv"), strict=True):
        assert list(ours)[:18] == list(golden)[:18]
        assert (ours["rank"], ours["step"]) == (golden["rank"], golden["step"])
        assert figures(ours) == pytest.approx(figures(golden), abs=0.00101)
        assert float(ours["comp_rec"]) > 0
    for option, name in (("--csv", "real.csv"), ("--perf-parts", "perf_parts.csv")):
        header, row, end = files[option].read_bytes().split(b"\r\n")
        golden_header, golden_row, _ = (case / name).read_bytes().split(b"\r\n")
        assert (header, row.split(b",")[:7], end) == (golden_header, golden_row.split(b",")[:7], b"")
    golden_report = (case / "report.txt").read_text().splitlines()
    moved = ("dp_wait", "BW_COMPUTE", "RECOMPUTE", "DP_COMM", "DP_REDUCE")
    unmoved = [line for line in golden_report[:26] if line.split()[0] not in moved]
    assert set(unmoved) <= set(result.stdout.splitlines())


@pytest.mark.parametrize(("case", "column"), [("ddp", "dp_wait"), ("fsdp2", "op_wait"), ("tp", "mp_wait")])
def test_stock_pytorch_waits_are_on_their_axis(case, column):
    for step in job_of(f"nd/stock-{case}").ranks[0].steps:
        assert 185 < step.parts[column] < 245  # its peer sleeps 200 ms
        assert sum(source.ms for source in step.sources) == pytest.approx(step.parts[column])


def test_asynchronous_receives_keep_their_waits():
    job = job_of("nd/hybrid-async-p2p")

    for step in job.ranks[0].steps + job.ranks[1].steps:
        assert step.parts["pp_wait"] > 0.4 * step.time
        assert step.parts["idle"] < 0.1 * step.time
    assert job.mean["unclassified"] == 0


@pytest.mark.parametrize(("case", "warning"), GPU_CASES.items())
def test_device_traces_agree_with_the_expected_figures(case, warning):
    expected = json.loads(shared_data("gpu/expected.json").read_text())["cases"][case]

    job = job_of(f"gpu/{case}")

    assert {notice.code for notice in job.warnings} - {"dims_unknown", "unclassified"} == {warning} - {None}
    for rank, (_, file) in zip(job.ranks, sorted(expected.items()), strict=True):
        assert rank.rank == (file["rank"] or 0)
        steps = [step for step in file["steps"] if step["launched"]] or [file["whole_trace"]]
        for ours, theirs in zip(rank.steps, steps, strict=True):
            found = {
                "time_us": ours.time,
                "compute_us": sum(ours.parts[part] for part in COMPUTE),
                "exposed_comm_us": sum(source.ms for source in ours.sources),
                "comm_union_us": sum(source.ms + source.hidden_ms for source in ours.sources),
                "exposed_memory_us": ours.idle_causes["copies"],
            }
            assert found == pytest.approx({name: theirs[name] / 1000 for name in found}, abs=1e-5)


def test_a_kernel_gets_the_pass_of_the_code_that_launched_it():
    steps = job_of("gpu/ddp_mi300_recompute").ranks[0].steps

    totals_us = [sum(step.parts[part] for step in steps) * 1000 for part in COMPUTE]

    assert totals_us == pytest.approx([5586, 9435, 4122, 91, 0, 0], abs=1)


@pytest.mark.parametrize("case", ["ddp_a100_pg_metadata", "ddp_mi300_recompute"])
def test_ddps_traffic_is_data_parallel(case):
    assert {source.column for source in job_of(f"gpu/{case}").sources} == {"dp_wait"}


@pytest.mark.parametrize(("case", "code"), [("rank_missing", "host_only_trace"), ("cpu_only_gloo", "waits_invisible")])
def test_a_trace_that_cannot_show_waits_writes_nd_files_only_on_request(tmp_path, case, code):
    result = analyze(tmp_path, shared_data(f"gpu/{case}"), "--csv", tmp_path / "asked.csv")

    assert (result.summary["clock"], code in result.codes) == ("host", True)
    assert not list(result.folder.glob("nd_*"))
    assert (tmp_path / "asked.csv").exists()


@pytest.mark.parametrize(
    ("name", "warning"),
    [
        ("good", None),
        ("no_rank", None),
        ("quote", "trace_repaired"),
        ("empty_description", "trace_repaired"),
        ("ts_zero", "events_without_time"),
    ],
)
def test_damaged_traces_give_the_right_split(name, warning):
    job = job_of(f"damaged/{name}.json")

    found = [job.mean[part] * 1000 for part in ("time", "comp", "unclassified", "idle")]
    assert found == pytest.approx([100, 40, 20, 40])
    codes = {notice.code for notice in job.warnings} - {"dims_unknown", "unclassified"}
    assert warning in codes if warning else not codes


def test_the_error_for_a_truncated_trace_names_the_file():
    result = proflaunch("analyze", shared_data("damaged/truncated.json"))

    assert (result.status, "truncated.json: it is cut off" in result.stderr) == (1, True)
