"""The hook and the parse, under torchrun, against the real Python code of three torch_npu releases."""

import json
import re
import sys

import pytest

from support.ascend import analyzed
from support.commands import SCRIPTS, SHORT_WINDOW, profile, proflaunch, read_csv, run
from support.torch_npu_wheels import MIDDLE, NEWEST, OLDEST, RELEASES, npu_environment

pytestmark = pytest.mark.slow

OUTPUT = "ASCEND_PROFILER_OUTPUT"
# The stand-in's planted times, for the operators of one step of npu_job.py.
PLANTED_US = {"comp_fw": 4, "comp_bw": 6, "mp_wait": 3, "op_wait": 12}
COMPLAINT = re.compile(r"\[(ERROR|WARNING)\]|Invalid parameter|reset it")


def run_job(folder, release, *overrides, parse=False, ranks=1, args=(), env=None):
    """Without `parse`, msprof is missing."""
    env = npu_environment(release, folder / "cann" if parse else None) | (env or {})
    result = profile(folder, SCRIPTS / "npu_job.py", *overrides, ranks=ranks, args=args, env=env)
    assert (result.status, result.stdout.count("trained")) == (0, ranks), result.stderr
    return result


def make_folder(path):
    path.mkdir()
    return path


def captures(result, rank=0):
    return [result.folder / f"rank_{rank}" / each["path"] for each in result.record(rank)["captures"]]


def received(capture):
    """What torch_npu's Python handed to its compiled half, once it had replaced all that it disliked."""
    return json.loads(next(capture.glob("PROF_*/received.json")).read_text())


def settings(capture):
    return json.loads(next(capture.glob("profiler_info_*.json")).read_text())["config"]["experimental_config"]


def measured_us(result):
    return {part: round(result.summary["mean"][part] * 1000, 3) for part in PLANTED_US}


def lacked(result):
    return sorted(re.findall(r"torch_npu lacks (?:the argument )?([\w.]+)", result.stderr))


def test_from_the_preset_to_nds_row(tmp_path):
    result = run_job(tmp_path, NEWEST, "+profile=npu_level1", parse=True, ranks=2)
    assert not COMPLAINT.search(result.stdout + result.stderr)
    (row,) = read_csv(result.folder / "nd_real.csv")
    expected = {"DP": "2", "MP": "1", "OP": "2", "comp": "0.010", "mp_wait": "0.003", "op_wait": "0.012"}
    assert {column: row[column] for column in expected} == expected
    assert measured_us(result) == PLANTED_US
    assert (result.summary["steps"], result.codes - {"odd_step"}, result.manifest["status"]) == (
        [9, 10, 11],
        set(),
        "complete",
    )
    for rank in (0, 1):
        (capture,) = captures(result, rank)
        assert (capture / f"profiler_info_{rank}.json").exists()
        assert (received(capture)["trace_level"], received(capture)["metrics"]) == (
            "Level1",
            "ACL_AICORE_PIPE_UTILIZATION",
        )
        totals = read_csv(capture / OUTPUT / "step_trace_time.csv")
        assert [(each["Step"], float(each["Computing"])) for each in totals] == [("9", 10), ("10", 10), ("11", 10)]
        table = json.loads((capture / "proflaunch_communicators.json").read_text())["groups"]
        axes = {label: group["ranks"] for group in table.values() for label in group["labels"]}
        assert (axes["mesh_dp"], axes["mesh_tp"]) == ([0, 1], [rank])
    assert analyzed(result.folder).mean == pytest.approx(result.summary["mean"], abs=1e-6)


def test_every_option_reaches_torch_npu_even_from_a_folder_whose_name_it_refuses(tmp_path):
    options = "aic_metrics=memory_access host_sys=[cpu,mem,disk,network,osrt] sys_io=true sys_interconnection=true"
    options += " gc_detect_threshold=1.5 data_simplification=false"
    result = run_job(
        tmp_path,
        MIDDLE,
        "+profile=npu_level2",
        *(f"profile.npu.{option}" for option in options.split()),
        *("profile.record_shapes=true", "profile.with_flops=true", "profile.skip_first=0"),
        parse=True,
        env={"TMPDIR": str(make_folder(tmp_path / "lr=0.1,tp=2"))},
    )
    assert not COMPLAINT.search(result.stdout + result.stderr)
    (capture,) = captures(result)
    expected = {
        "trace_level": "Level2",
        "metrics": "ACL_AICORE_MEMORY_ACCESS",
        "sys_io": True,
        "sys_interconnection": True,
        "flags": [True, False, False, True, False],
        "activities": ["CPU", "NPU"],
    }
    assert {key: received(capture)[key] for key in expected} == expected
    assert sorted(received(capture)["host_sys"]) == ["cpu", "disk", "mem", "network", "osrt"]
    assert (settings(capture)["_gc_detect_threshold"], settings(capture)["_data_simplification"]) == (1.5, False)
    assert (result.summary["steps"], measured_us(result)) == ([1, 2, 3], PLANTED_US)


@pytest.mark.variant
def test_an_old_release_loses_only_what_it_lacks_and_a_failed_parse_can_be_repeated(tmp_path):
    options = ("profile.npu.aic_metrics=memory_access", "profile.npu.sys_io=true", "profile.npu.host_sys=[cpu]")
    result = run_job(tmp_path, OLDEST, "+profile=npu_level1", *SHORT_WINDOW, *options)
    assert not COMPLAINT.search(result.stdout)
    assert lacked(result) == ["AiCMetrics.MemoryAccess", "HostSystem.CPU", "sys_io"]
    assert re.search("msprof is not on PATH.*proflaunch collect", result.stderr)
    (capture,) = captures(result)
    assert received(capture)["trace_level"] == "Level1"

    (make_folder(capture / OUTPUT) / "trace_view.json").write_text("of a failed parse")
    env = npu_environment(OLDEST, tmp_path / "cann")
    collected = proflaunch("collect", result.folder, env=env)
    assert (collected.status, result.manifest["status"]) == (0, "complete"), collected.stderr
    assert (capture / f"{OUTPUT}.earlier1" / "trace_view.json").read_text() == "of a failed parse"
    assert (capture / "FRAMEWORK" / "torch.op_range").exists()  # this release deletes it
    assert (result.summary["steps"], measured_us(result)) == ([3, 4], PLANTED_US)

    files = {path: path.stat().st_mtime_ns for path in capture.rglob("*")}
    assert proflaunch("collect", result.folder, env=env).status == 0
    assert files == {path: path.stat().st_mtime_ns for path in capture.rglob("*")}


@pytest.mark.variant
def test_level0_cycles_under_transfer_to_npu_with_a_signature_that_cannot_be_read(tmp_path):
    patch = "torch.profiler.profile = api.profile; api.profile.__signature__ = 'unreadable'"
    window = (*SHORT_WINDOW, "profile.repeat=2")
    env = {"PROF_CONFIG_PATH": str(tmp_path)}
    result = run_job(tmp_path, OLDEST, "+profile=npu_level0", *window, parse=True, args=["--patch", patch], env=env)
    assert not COMPLAINT.search(result.stdout + result.stderr)
    assert [received(each)["trace_level"] for each in captures(result)] == ["Level0"] * 2
    assert (result.summary["steps"], measured_us(result)) == ([3, 4, 6, 7], PLANTED_US)
    assert result.codes - {"odd_step"} == {"npu_other_profiler", "ascend_no_group_ids"}


def test_without_the_experimental_config_and_with_a_job_that_ends_in_the_window(tmp_path):
    args = ["--steps=4", "--patch=del api._ExperimentalConfig"]
    result = run_job(tmp_path, OLDEST, "+profile=npu_level1", *SHORT_WINDOW, parse=True, args=args)
    assert lacked(result) == ["_ExperimentalConfig"]
    assert (result.summary["steps"], measured_us(result)) == ([3], PLANTED_US)
    assert "window_incomplete" in result.codes


def test_the_scripts_own_profiler_keeps_its_folder_and_ours_gives_way(tmp_path):
    args = ["--own-profiler", tmp_path / "theirs", "6"]
    result = run_job(tmp_path, NEWEST, *SHORT_WINDOW, "profile.repeat=2", "profile.npu.level=none", args=args)
    assert "[ERROR]" not in result.stdout
    assert "must be True" not in result.stdout
    assert len(list(tmp_path.glob("theirs/*_ascend_pt/profiler_info_0.json"))) == 1
    assert "own_profiler" in result.stderr


@pytest.mark.parametrize("release", RELEASES)
def test_no_level_or_metric_is_replaced_without_our_warning(release):
    lacking = ["Level1", "PIPE_UTILIZATION", "npu_option_missing"]
    result = run([sys.executable, SCRIPTS / "npu_choices.py"], env=npu_environment(release, None))
    assert not COMPLAINT.search(result.stdout), result.stderr
    assert json.loads(result.stdout) == {
        "none": ["Level_none", "NONE"],
        "level0": ["Level0", "NONE"],
        "level1": ["Level1", "PIPE_UTILIZATION"],
        "level2": ["Level2", "PIPE_UTILIZATION"],
        "level1 auto": ["Level1", "PIPE_UTILIZATION"],
        "level1 none": ["Level1", "NONE"] if release == NEWEST else lacking,
        "level1 pipe_utilization": ["Level1", "PIPE_UTILIZATION"],
        "level1 arithmetic_utilization": ["Level1", "ARITHMETIC_UTILIZATION"],
        "level1 memory": ["Level1", "MEMORY_BANDWIDTH"],
        "level1 memory_l0": ["Level1", "L0B_AND_WIDTH"],
        "level1 memory_ub": ["Level1", "MEMORY_UB"],
        "level1 l2_cache": ["Level1", "L2_CACHE"],
        "level1 memory_access": lacking if release == OLDEST else ["Level1", "MEMORY_ACCESS"],
        "level1 resource_conflict_ratio": ["Level1", "RESOURCE_CONFLICT_RATIO"],
    }
