"""Real captures, checked against figures that were computed independently of this code."""

import shutil

import pytest

from proflaunch.traces.ascend.kernels import read_kernel_table

from support.ascend import analyzed, messages, parts_us
from support.commands import analyze, read_csv, shared_data

# Microseconds of compute, exposed communication and the step, by rank.
WHOLE_CAPTURES = {
    "pp2_dp2_cann83": [
        (231290.10, 420174.26, 810022.36),
        (230903.72, 441708.38, 809431.75),
        (400448.26, 277649.66, 809803.20),
        (401131.70, 261498.44, 810150.25),
    ],
    "ddp_level1_text": [(8873.74, 101963.20, 155985.80), (8878.28, 96359.05, 153888.39)],
    "ddp_level0_text": [(8827.45, 81515.62, 136897.82), (8813.15, 64616.12, 120891.16)],
    "ddp_level1_db": [(8903.43, 98071.95, 151888.75), (8915.63, 94556.05, 148265.42)],
}
PASSES = {
    "ddp_level1_text": [(3642.12, 2264.95, 2966.67), (3629.70, 2258.05, 2990.53)],
    "ddp_level0_text": [(3605.58, 2261.07, 2960.81), (3599.72, 2256.22, 2957.21)],
}


def nd_case(name):
    folder = shared_data(f"nd/{name}")
    return folder, (folder / "run", "--dims", (folder / "dims.txt").read_text().strip())


@pytest.mark.parametrize("case", WHOLE_CAPTURES)
def test_compute_and_exposed_time_to_a_microsecond(case):
    job = analyzed(shared_data(f"ascend/{case}"))
    assert not any(notice.partial for notice in job.warnings)
    for rank, expected in enumerate(WHOLE_CAPTURES[case]):
        parts = parts_us(job, rank)
        compute, exposed = (sum(us for part, us in parts.items() if word in part) for word in ("comp_", "_wait"))
        assert (compute, exposed, parts["time"]) == pytest.approx(expected, abs=1)


@pytest.mark.parametrize("case", PASSES)
def test_flows_split_compute_by_pass(case):
    job = analyzed(shared_data(f"ascend/{case}"))
    for rank, expected in enumerate(PASSES[case]):
        parts = parts_us(job, rank)
        assert (parts["comp_bw"], parts["comp_opt"], parts["comp_fw"]) == pytest.approx(expected, abs=0.1)


def test_a_database_gives_the_passes_and_bytes_of_the_same_job_as_text():
    text, database = (analyzed(shared_data(f"ascend/ddp_level1_{form}")) for form in ("text", "db"))
    for part in ("comp_fw", "comp_bw", "comp_opt"):
        assert database.mean[part] == pytest.approx(text.mean[part], rel=0.02)
    assert [source.nbytes for job in (text, database) for source in job.sources] == pytest.approx([427596096] * 2)


def test_a_pipeline_needs_no_dims_and_ranks_are_not_devices(tmp_path):
    result = analyze(tmp_path, shared_data("ascend/pp2_dp2_cann83"))
    assert result.summary["dims"] == {"DP": 2, "MP": 1, "PP": 2, "CP": 1, "EP": 1, "OP": 2}
    assert [row["rank"] for row in result.detail()] == [0, 1, 2, 3]
    assert (result.detail(0)[0]["pp_wait"], result.detail(0)[0]["op_wait"]) == (348.502, 65.412)
    assert result.detail(3)[0]["pp_wait"] == 195.929
    assert "ranks 1,3: with no usable kernel list" in result.stderr
    assert result.codes == {"ascend_apportioned", "ascend_device_span", "dims_unknown"}


def test_the_analysis_database_gives_the_same_result_as_the_text_tables(tmp_path):
    original = shared_data("ascend/pp2_dp2_cann83/rank_3_ascend_pt")
    shutil.copytree(original, tmp_path / "copy", ignore=shutil.ignore_patterns("*.csv", "communication.json"))
    assert parts_us(analyzed(tmp_path / "copy")) == pytest.approx(parts_us(analyzed(original)), abs=0.5)


def test_a_kernel_list_cut_short_is_noticed_and_not_shown_as_the_step():
    job = analyzed(shared_data("ascend/gpt3_2023_trimmed/test_rank_0"))
    assert "27.132 ms of compute and 10.083 ms" in messages(job)["ascend_inconsistent"]
    assert (job.mean["time"], job.mean["comp"], job.mean["idle"]) == pytest.approx((291.698, 75.175, 69.909), abs=1e-3)


def test_without_a_group_table_the_figures_and_labels_match_trace_classify(tmp_path):
    golden, arguments = nd_case("ascend-made-up")
    result = analyze(tmp_path, *arguments)
    assert (result.folder / "nd_real.csv").read_bytes() == (golden / "real.csv").read_bytes()
    for ours, theirs in zip(read_csv(result.folder / "detail.csv"), read_csv(golden / "detail.csv"), strict=True):
        same = [column for column in theirs if column != "rank" and not column.endswith("MiB")]
        assert [ours[column] for column in same] == [theirs[column] for column in same]
    assert {each["evidence"] for each in result.summary["communication"]} == {"inferred", "none"}
    assert {"ascend_axes_by_kind", "ascend_apportioned"} <= result.codes


def test_the_bubble_is_counted_once(tmp_path):
    (row,) = analyze(tmp_path, *nd_case("ascend-made-up-pp")[1]).detail()
    assert (row["time"], row["idle"], row["pp_wait"], row["unclassified"]) == (950, 50, 69.231, 138.462)


def test_a_cluster_table_gives_each_rank_and_no_negative_part():
    job = analyzed(shared_data("ascend/pp2_16ranks_bubble"))
    expected = {"time": 374073.75, "comp_unsplit": 80072.45, "pp_wait": 178320.26, "unclassified": 38360.70}
    assert parts_us(job, 8) == pytest.approx(expected | {"idle": 77320.24}, abs=0.2)
    unnumbered = analyzed(shared_data("ascend/empty_step_8ranks"))
    assert (len(job.ranks), len(unnumbered.ranks), parts_us(unnumbered, 0)["time"]) == (16, 8, 1754645.75)
    assert min(ms for rank in job.ranks + unnumbered.ranks for ms in rank.steps[0].parts.values()) >= 0


def test_the_kernel_table_loads_extra_columns_on_request():
    path = shared_data("ascend/pp2_dp2_cann83/rank_0_ascend_pt/ASCEND_PROFILER_OUTPUT/kernel_details.csv")
    with open(path, "rb") as file:
        table = read_kernel_table(file, ["Type", "Input Shapes", "No Such Column"])
    rows = read_csv(path)
    assert list(table.extra_columns) == ["Type", "Input Shapes"]
    for name, texts in table.extra_columns.items():
        assert [texts.values[index] for index in texts.index[table.kernels.row]] == [row[name] for row in rows]
    assert table.kernels.start.tolist() == [int(row["Start Time(us)"].replace(".", "")) for row in rows]


def test_another_ranks_host_trace_is_left_out(tmp_path):
    case = shared_data("ascend/ddp_level1_text")
    shutil.copytree(case / "rank0_ascend_pt", tmp_path / "mixed", ignore=shutil.ignore_patterns("trace_view.json"))
    (output := tmp_path / "mixed" / "ASCEND_PROFILER_OUTPUT").chmod(0o755)
    shutil.copy(case / "rank1_ascend_pt" / output.name / "trace_view.json", output)

    job = analyzed(tmp_path / "mixed")

    assert "ascend_inconsistent" in {notice.code for notice in job.warnings}
    assert job.mean["comp_unsplit"] == pytest.approx(8.87374, abs=0.001)
