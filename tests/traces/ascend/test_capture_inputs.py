"""Ascend captures that are renamed, incomplete, damaged or saved again by a spreadsheet."""

import csv
import io
import re
import shutil

import fsspec
import pytest

from proflaunch.errors import ProflaunchError, TraceError
from proflaunch.traces.ascend.table import read_rows

from support.ascend import TOTALS_HEADER, Kernel, analyzed, collective, messages, parts_us, write_capture
from support.commands import analyze, shared_data

OUTPUT = "ASCEND_PROFILER_OUTPUT"
KERNELS = [Kernel(3, 1200), collective("allGather", 1, 1007, 397), collective("allReduce", 1, 1417, 100, count=1)]
GROUPS = {1: ("dp", [0, 1, 2, 3])}
EXACT = {"time": 1514, "comp_unsplit": 1200, "op_wait": 201, "dp_wait": 100, "idle": 13}


@pytest.fixture
def capture(tmp_path):
    return write_capture(tmp_path / "rank_9", KERNELS, GROUPS, rank=3)


def resave(path, cell=str, delimiter=",", newline="\r\n", encoding="utf-8", before="", after=""):
    text = io.StringIO()
    rows = [[cell(each.strip()) for each in row] for row in csv.reader(path.read_text().splitlines())]
    csv.writer(text, delimiter=delimiter, lineterminator=newline).writerows(rows)
    path.write_bytes((before + text.getvalue() + after).encode(encoding))


def numbers(form):
    return lambda cell: form(float(cell)) if re.fullmatch(r"\d+\.\d+", cell) else cell


@pytest.mark.parametrize("inner", ["../..", "..", ".", OUTPUT, f"{OUTPUT}/kernel_details.csv"])
def test_any_level_of_the_folders_may_be_named_and_the_info_file_gives_the_rank(capture, inner):
    job = analyzed(capture / inner)
    assert ([rank.rank for rank in job.ranks], parts_us(job)) == ([3], EXACT)


def test_tables_copied_out_on_their_own_are_read(capture, tmp_path):
    assert parts_us(analyzed(shutil.copytree(capture / OUTPUT, tmp_path / "tables"))) == EXACT


def test_databases_are_read_from_remote_storage():
    capture = shared_data("ascend/ddp_level1_db/rank1_ascend_pt")
    fsspec.filesystem("memory").put(str(capture), "/ascend/capture", recursive=True)
    assert parts_us(analyzed("memory://ascend")) == parts_us(analyzed(capture))


def test_the_cycles_of_one_process_are_joined_and_another_run_is_refused(tmp_path):
    for step in (5, 9):
        write_capture(tmp_path, [Kernel(100 * step, 10, step=step)], name=f"host_1_2026010100000000{step}_ascend_pt")
    assert analyzed(tmp_path).averaged_steps == [5, 9]
    write_capture(tmp_path, [Kernel(0, 10, step=20)], name="host_2_20260102000000000_ascend_pt")
    result = analyze(tmp_path, tmp_path)
    assert result.status == 1
    assert "rank 0 was recorded by different runs" in result.stderr
    assert result.stderr.count("_ascend_pt") == 3


@pytest.mark.parametrize(("left", "cause"), [(None, "not parsed yet"), ("analyse.done", "holds only analyse.done")])
def test_an_unparsed_capture_gets_advice_and_is_not_modified(capture, tmp_path, left, cause):
    shutil.rmtree(capture / OUTPUT)
    for name in ("FRAMEWORK/torch.op_range", *([f"{OUTPUT}/{left}"] if left else [])):
        (capture / name).parent.mkdir()
        (capture / name).touch()
    before = sorted(capture.rglob("*"))
    with pytest.raises(ProflaunchError, match=f"{cause}.*proflaunch collect"):
        analyzed(capture)
    write_capture(tmp_path, KERNELS, GROUPS, rank=0)
    assert cause in messages(analyzed(tmp_path))["unreadable"]
    assert sorted(capture.rglob("*")) == before


def test_fewer_steps_than_were_asked_for(tmp_path):
    job = analyzed(write_capture(tmp_path, KERNELS, GROUPS, active=3))
    assert "1 of the 3 steps" in messages(job)["ascend_steps_missing"]


def test_level0_gets_a_warning_and_finds_groups_by_the_last_three_digits(tmp_path):
    job = analyzed(write_capture(tmp_path, KERNELS, GROUPS, level="Level0"))
    assert re.search("is Level0.*no full group ids.*npu_level1", messages(job)["ascend_no_group_ids"])
    assert (parts_us(job), {source.evidence for source in job.sources}) == (EXACT, {"group name"})


@pytest.mark.parametrize(
    "name", ["profiler_metadata.json", f"{OUTPUT}/communication.json", f"{OUTPUT}/trace_view.json"]
)
def test_a_damaged_file_is_named_and_the_rest_is_used(capture, name):
    (capture / name).write_text('[{"cut off')
    job = analyzed(capture)
    assert messages(job)["ascend_file_unusable"].startswith(name.rpartition("/")[2])
    assert parts_us(job) == EXACT


@pytest.mark.parametrize(
    "form",
    [
        {"encoding": "utf-8-sig"},
        {"delimiter": ";", "cell": lambda cell: cell.replace(".", ",")},
        {"cell": lambda cell: cell.replace(".", ",")},
        {"delimiter": "\t"},
        {"newline": "\r"},
        {"before": "sep=,\n\n", "after": ",,,,\n\n"},
        {"cell": lambda cell: f" {cell.upper()}" if "(us)" in cell else cell},
    ],
)
def test_tables_saved_by_a_spreadsheet_give_the_same_result(capture, form):
    clean = messages(analyzed(capture))
    for table in capture.rglob("*.csv"):
        resave(table, **form)
    job = analyzed(capture)
    assert (parts_us(job), messages(job)) == (EXACT, clean)


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        ({"cell": numbers("{:.2G}".format)}, "rounded Start Time(us) to 1.8E+15"),
        ({"cell": numbers(lambda value: int(float(f"{value:.15g}")))}, "rounded the start times"),
        ({"cell": numbers(lambda value: f"{value:,.0f}" if value < 1e6 else value)}, "thousands separator"),
        ({"cell": lambda cell: cell.replace("Duration", "Dauer")}, "no column Duration(us)"),
        ({"encoding": "utf-16"}, "not UTF-8"),
        ({"after": "5,MatMul,Mat"}, "cut short"),
    ],
)
def test_a_kernel_list_that_lost_its_times_is_named_and_the_totals_are_used(capture, form, cause):
    resave(capture / OUTPUT / "kernel_details.csv", **form)
    job = analyzed(capture)
    assert any(cause in notice.message and notice.partial for notice in job.warnings)
    assert (parts_us(job)["comp_unsplit"], parts_us(job)["idle"]) == (1200, 13)


def test_a_trace_view_on_its_own_is_not_mistaken_for_a_cpu_job(tmp_path):
    trace = shared_data(f"ascend/ddp_level0_text/rank0_ascend_pt/{OUTPUT}/trace_view.json")
    job = analyzed(shutil.copy(trace, tmp_path))
    assert "ascend_trace_alone" in messages(job)
    assert not job.waits_are_visible


def test_another_ranks_collectives_are_noticed_without_a_kernel_list(capture, tmp_path):
    other = write_capture(tmp_path / "other", [KERNELS[0], collective("allGather", 1, 1007, 450)], GROUPS)
    (capture / OUTPUT / "kernel_details.csv").unlink()
    assert "ascend_inconsistent" not in messages(analyzed(capture))
    shutil.copy(other / OUTPUT / "communication.json", capture / OUTPUT)
    job = analyzed(capture)
    assert "0.450 ms of communication, but the totals give 0.497 ms" in messages(job)["ascend_inconsistent"]
    assert (parts_us(job)["time"], [source.nbytes for source in job.sources]) == (EXACT["time"], [0])


def test_tables_named_in_capitals_are_read(capture):
    for table in list(capture.rglob("*.csv")):
        table.rename(table.with_suffix(".CSV"))
    job = analyzed(capture)
    assert (parts_us(job), "ascend_apportioned" in messages(job)) == (EXACT, False)


def test_no_row_of_a_cluster_table_is_silently_skipped(tmp_path):
    table = tmp_path / "cluster_step_trace_time.csv"
    rows = f"{TOTALS_HEADER},Type,Index\n0,1,5,0,0,0,0,5,0,rank,0\n0,1,7,0,0,0,0,7,0,"
    table.write_text(f"{rows}Rank,1.0")
    assert parts_us(analyzed(table))["time"] == 6
    table.write_text(f"{rows}rnak,1")
    with pytest.raises(ProflaunchError, match="'rnak' and '1', not a rank"):
        analyzed(table)


def test_rounded_totals_are_named_and_the_kernels_are_used(capture):
    resave(capture / OUTPUT / "step_trace_time.csv", numbers("{:.1E}".format))
    job = analyzed(capture)
    assert "rounded Computing to 1.2E+03" in messages(job)["ascend_file_unusable"]
    assert parts_us(job) == EXACT


def test_an_ambiguous_point_in_a_semicolon_table_is_refused():
    def durations(text):
        (rows,) = read_rows(io.BytesIO(text.encode()), ["Computing", "Free"])
        return rows.numbers("Computing").tolist()

    with pytest.raises(TraceError, match=r"'75\.175' under Computing may hold a thousands separator"):
        durations("Computing;Free\n75.175;146.614\n1.075.175;12\n")
    assert durations("Computing;Free\n75.175;1146.61\n") == [75.175]
    assert durations("Computing,Free\n75.175,146.614\n") == [75.175]
