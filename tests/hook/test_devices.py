"""The hook on a stand-in GPU and NPU. Most jobs and checks are those that scripts/gpu-check runs on a real GPU."""

import json
from dataclasses import replace

import pytest

from support.commands import PROFLAUNCH, SCRIPTS
from support.stand_ins import GPU, NPU
from support.torch_npu_wheels import NEWEST, npu_environment

# isort: split
from gpu_check import faults
from gpu_check.machine import Machine
from gpu_check.running import Job, judge, launch

pytestmark = [pytest.mark.slow, pytest.mark.plain_python]

ONE_GPU = Machine("2.13", 1, "stand-in", GPU)
TWO_GPUS = replace(ONE_GPU, devices=2)
LIMIT_S = 200


def checked(job, machine, folder):
    run = launch(job, machine, PROFLAUNCH, folder, LIMIT_S)
    assert [verdict for verdict in judge(job, run) if not verdict.has_passed] == [], run.ending.output
    assert run.record()["device"] == "cuda"
    return run


def kept(run):
    return [(each["first_step"], each["whole_steps"]) for each in run.record()["captures"] if each["path"]]


@pytest.mark.parametrize("job", [job for job in faults.jobs(ONE_GPU) if job.name != "steady"], ids=lambda job: job.name)
def test_a_fault_of_the_gpu_check(tmp_path, job):
    run = checked(job, ONE_GPU, tmp_path)

    assert kept(run)[0][0] == 9


def test_an_ordinary_job_on_the_second_gpu_is_left_alone(tmp_path):
    (job,) = (job for job in faults.jobs(TWO_GPUS) if job.name == "steady")

    run = checked(job, TWO_GPUS, tmp_path)

    assert "second_gpu" in job.checks
    assert not any(call["on_main_thread"] for call in run.facts["synchronized"])


def test_megatrons_graphed_updates_count_and_a_stuck_gpu_does_not_hold_the_exit(tmp_path):
    run = launch(Job("megatron", SCRIPTS / "megatron_graph.py", {}), ONE_GPU, PROFLAUNCH, tmp_path, LIMIT_S)

    assert (run.record()["steps"], run.summary["steps"]) == (11, [9, 10])
    assert "device_unresponsive" in run.warnings


@pytest.fixture
def on_npu(tmp_path, monkeypatch):
    """Without msprof, since parsing takes long and other tests cover it."""
    for name, value in npu_environment(NEWEST, None).items():
        monkeypatch.setenv(name, value)

    def run(trouble, **options):
        job = Job(trouble, SCRIPTS / "npu_troubles.py", {}, (trouble,), **options)
        return launch(job, replace(ONE_GPU, stand_in=NPU), PROFLAUNCH, tmp_path, LIMIT_S)

    return run


def test_npu_windows_survive_a_graph_capture_a_stuck_device_and_the_exit(on_npu):
    schedule = ("profile.skip_first=1", "profile.wait=3", "profile.active=2", "profile.repeat=3")

    run = on_npu("windows", overrides=schedule)

    assert (run.record()["device"], run.record()["steps"]) == ("npu", 18)
    assert kept(run) == [(5, 1), (11, 2), (17, 1)]
    assert len(list(run.results.glob("rank_0/*_ascend_pt/profiler_info*.json"))) == 3
    codes = {each["code"] for each in run.record()["warnings"]}
    assert codes - {"export_postponed"} == {"graph_capture", "device_unresponsive"}
    assert "shut down" not in run.ending.output


def test_sigterm_aborts_hccl_and_the_communicators_keep_their_names(on_npu):
    run = on_npu("sigterm", status=143, is_cancelled=True)

    assert run.ending.after_sigterm_s < 25  # torchrun kills a rank after 30
    assert kept(run) == [(9, 2)]
    (table,) = run.results.glob("rank_0/*_ascend_pt/proflaunch_communicators.json")
    assert list(json.loads(table.read_text())["groups"]) == ["group_name_0"]
