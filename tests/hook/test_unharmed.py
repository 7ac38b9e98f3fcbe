"""The same script under bare torchrun and under proflaunch prints the same, to the last digit of its loss."""

import pytest

from support.commands import SCRIPTS, SHORT_WINDOW, bare_torchrun, profile

PROBE = SCRIPTS / "probe.py"
slow, variant = pytest.mark.slow, pytest.mark.variant


def run_both(folder, target, *args, ranks=1, env=None):
    bare = bare_torchrun(folder, target, ranks, args, env)
    profiled = profile(folder, target, *SHORT_WINDOW, ranks=ranks, args=args, env=env)
    assert (bare.status, profiled.status) == (0, 0), bare.stderr + profiled.stderr
    assert "loss " in bare.stdout
    assert profiled.stdout == bare.stdout
    return profiled


def test_a_script_sees_no_difference(tmp_path):
    (tmp_path / "link.py").symlink_to(PROBE)

    result = run_both(tmp_path, "./link.py", "plain", "", "--", "a b", "--nproc-per-node=7", "x=1", "训练")

    assert result.summary["steps"] == [3, 4]
    assert result.codes <= {"odd_step"}


@slow
def test_a_module_sees_no_difference(tmp_path):
    result = run_both(tmp_path, ["-m", "scripts.probe"], env={"PYTHONPATH": str(SCRIPTS.parent)})

    assert result.summary["steps"] == [3, 4]


@slow
@pytest.mark.variant
def test_a_hydra_app_that_changes_directory(tmp_path):
    args = ("+rate=0.1", "hydra.job.chdir=true", "hydra.run.dir=elsewhere")

    result = run_both(tmp_path, SCRIPTS / "hydra_app.py", *args)

    assert "{'rate': 0.1} elsewhere" in result.stdout
    assert result.summary["steps"] == [3, 4]


@slow
@pytest.mark.parametrize("start_method", ["spawn", pytest.param("fork", marks=variant)])
def test_data_loader_workers(tmp_path, start_method):
    result = run_both(tmp_path, PROBE, "workers", start_method)

    assert result.summary["idle_causes"]["data_loading"] > 0
    assert result.record()["steps"] == 8


@slow
@pytest.mark.parametrize(("way", "ranks"), [("compiled", 2), pytest.param("compiled_step", 1, marks=variant)])
def test_full_graph_compilation_is_not_repeated(tmp_path, way, ranks):
    result = run_both(tmp_path, PROBE, way, ranks=ranks)

    mean = result.summary["mean"]
    assert result.record()["steps"] == 8
    assert min(mean["comp_fw"], mean["comp_bw"]) > 0
    assert (mean["mp_wait"] > 0, mean["unclassified"], mean["comp_rec"]) == (ranks > 1, 0, 0)


@slow
@pytest.mark.parametrize(
    ("its_wait", "our_steps"),
    [(4, [3]), (2, []), pytest.param(0, [3, 4], marks=variant)],
    ids=["during", "across", "before"],
)
def test_a_script_keeps_its_own_profiler(tmp_path, its_wait, our_steps):
    result = run_both(tmp_path, PROBE, "own_profiler", its_wait)

    assert "own profile: 2" in result.stdout
    assert ("[own_profiler]" in result.stderr) == (our_steps != [3, 4])
    assert (result.summary["steps"] if our_steps else []) == our_steps


@pytest.mark.parametrize(
    "where",
    [
        "collectives._largest_bytes,passes._has_parameters,kineto.TorchProfiler.export",
        pytest.param("window.start_profiler", marks=[slow, variant]),
        pytest.param("window.Window.end_step", marks=[slow, variant]),
    ],
)
def test_a_fault_in_the_hook_is_only_a_warning(tmp_path, where):
    result = run_both(tmp_path, PROBE, "fault", where)

    assert "planted fault" in result.stderr
    assert "Traceback" not in result.stderr
    assert result.manifest["status"] != "complete"
