"""Commands that start their own ranks."""

import os
import signal
import sys

import pytest

from support.commands import (
    EXAMPLES,
    PROFLAUNCH,
    SCRIPTS,
    SHORT_WINDOW,
    free_port,
    is_running,
    profile,
    proflaunch,
    wait_until,
    wrap,
)
from support.manual import documented
from support.nodes import Node

TINY = "--steps=6 --width=32 --layers=1"
OF_TORCHRUN = "LOCAL_RANK=0 RANK=0 TORCHELASTIC_RUN_ID=none"
slow = pytest.mark.slow


def shell_script(folder, job, options="--nproc-per-node=2", port=None):
    torchrun = f"{sys.executable} -m torch.distributed.run --master-addr=127.0.0.1 --master-port={port or free_port()}"
    (folder / "train.sh").write_text(f"{torchrun} {options} {job}\necho after\n")
    return ["bash", folder / "train.sh"]


def traffic(result):
    return {(each["column"], each["label"], each["calls"], each["nbytes"]) for each in result.summary["communication"]}


@slow
def test_a_shell_script_gives_the_split_of_run(tmp_path):
    _, script = shell_script(tmp_path, f"{EXAMPLES / 'fsdp.py'} {TINY}")
    script.rename(tmp_path / "pretrain.sh")

    wrapped = wrap(tmp_path, *documented("proflaunch wrap -- bash pretrain.sh").partition(" -- ")[2].split())
    direct = profile(tmp_path, EXAMPLES / "fsdp.py", *SHORT_WINDOW, ranks=2, args=TINY.split())

    assert (wrapped.stdout, wrapped.manifest["status"]) == (f"{direct.stdout}after\n", "complete")
    assert (wrapped.summary["dims"], traffic(wrapped)) == (direct.summary["dims"], traffic(direct))
    assert wrapped.summary["mean"]["comp_rec"] > 0


def test_only_ranks_are_hooked_and_the_sites_own_sitecustomize_still_runs(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("MARK = 'the site'")
    (tmp_path / "say.py").write_text(
        "import sitecustomize, subprocess, sys\n"
        "print(sitecustomize.MARK, 'proflaunch.hook.session' in sys.modules, flush=True)\n"
        "sys.argv[1:] and subprocess.run([sys.executable, __file__])"
    )
    line = f"{sys.executable} say.py; {OF_TORCHRUN} {sys.executable} say.py with-a-child; exit 5"

    result = wrap(tmp_path, "bash", "-c", line, env={"PYTHONPATH": str(tmp_path)})

    assert (result.status, result.stdout.splitlines()) == (5, ["the site False", "the site True", "the site False"])


@slow
def test_a_process_that_trains_alone_is_a_rank_and_one_that_only_builds_an_optimizer_is_not(tmp_path):
    (tmp_path / "train.py").write_text(
        "import subprocess, sys, torch\n"
        "model = torch.nn.Linear(4, 1)\n"
        "optimizer = torch.optim.SGD(model.parameters(), lr=0.1)\n"
        "sys.argv[1:] or sys.exit(subprocess.call([sys.executable, __file__, 'child']))\n"
        "for _ in range(6):\n"
        "    model(torch.ones(5, 4)).sum().backward()\n"
        "    optimizer.step()"
    )

    result = wrap(tmp_path, sys.executable, "train.py")

    assert (result.record()["steps"], result.summary["steps"], result.summary["dims"]["MBS"]) == (6, [3, 4], 5)
    assert (result.status, result.manifest["status"]) == (0, "complete")


@slow
def test_ranks_with_no_local_rank_are_found_as_they_join_their_group(tmp_path):
    job = f"MASTER_ADDR=127.0.0.1 MASTER_PORT={free_port()} WORLD_SIZE=2 {sys.executable} {SCRIPTS / 'loops.py'}"

    result = wrap(tmp_path, "bash", "-c", f"RANK=1 {job} & RANK=0 {job}; wait")

    assert [result.record(rank)["steps"] for rank in (0, 1)] == [6, 6]
    assert (result.summary["dims"]["DP"], result.summary["mean"]["unclassified"], result.codes - {"odd_step"}) == (
        2,
        0,
        set(),
    )


@slow
def test_ranks_with_no_local_rank_are_found_as_they_build_a_mesh(tmp_path):
    job = f"MASTER_ADDR=127.0.0.1 MASTER_PORT={free_port()} WORLD_SIZE=2 {sys.executable} mesh.py"
    (tmp_path / "mesh.py").write_text(
        "import torch\n"
        "from torch.distributed.device_mesh import init_device_mesh\n"
        "mesh = init_device_mesh('cpu', (2,), mesh_dim_names=('tp',))\n"
        "model = torch.nn.Linear(64, 64)\n"
        "optimizer = torch.optim.SGD(model.parameters(), lr=0.1)\n"
        "for _ in range(6):\n"
        "    output = model(torch.ones(64, 64))\n"
        "    torch.distributed.all_reduce(output.detach(), group=mesh.get_group('tp'))\n"
        "    output.sum().backward()\n"
        "    optimizer.step()\n"
        "torch.distributed.destroy_process_group()"
    )

    result = wrap(tmp_path, "bash", "-c", f"RANK=1 {job} & RANK=0 {job}; wait")

    assert (result.summary["dims"]["MP"], result.summary["mean"]["unclassified"]) == (2, 0)
    assert result.summary["mean"]["mp_wait"] > 0


@slow
@pytest.mark.variant
def test_other_launches_of_the_command_do_not_replace_the_training(tmp_path):
    loops = SCRIPTS / "loops.py"
    alone = f"MASTER_ADDR=127.0.0.1 MASTER_PORT={free_port()} RANK=0 WORLD_SIZE=1 {sys.executable} {loops}"
    training = " ".join(map(str, shell_script(tmp_path, loops)))

    result = wrap(tmp_path, "bash", "-c", f"{alone}; {training}; {OF_TORCHRUN} {sys.executable} -c pass")

    assert (result.summary["dims"]["DP"], [rank["rank"] for rank in result.summary["ranks"]]) == (2, [0, 1])
    assert "attempts 0 to 2, and the results are those of attempt 1" in result.stderr


def test_the_commands_own_rank_variables_reach_it(tmp_path):
    result = wrap(tmp_path, "printenv", "RANK", "LOCAL_RANK", env={"RANK": "3", "LOCAL_RANK": "1"})

    assert result.stdout == "3\n1\n"


def test_a_command_that_starts_no_rank_is_told_so(tmp_path):
    result = wrap(tmp_path, "true")

    assert (result.status, "no rank started" in result.stderr) == (0, True)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("train.sh", "after --"),
        ("-- train.sh", "no such command"),
        ("--nproc-per-node=2 -- true", "no effect"),
        ("--nnodes=2 -- true", "output.name"),
    ],
)
def test_mistakes(tmp_path, words, said):
    result = proflaunch("wrap", *words.split(), cwd=tmp_path)

    assert (result.status, said in result.stderr) == (2, True), result.stderr


@slow
def test_two_wrapped_nodes_share_a_run_and_sigterm_reaches_their_ranks(tmp_path):
    job, port = f"{SCRIPTS / 'loops.py'} --steps=20 --hang-at=11", free_port()
    nodes = []
    for index in range(2):
        (folder := tmp_path / f"node{index}").mkdir()
        keys = ["launch.nnodes=2", f"launch.node_rank={index}", f"output.dir={tmp_path}", "output.name=run"]
        command = shell_script(folder, job, f"--nnodes=2 --node-rank={index}", port)
        nodes.append(Node(folder, *keys, "--", *command, command="wrap"))
    with nodes[0], nodes[1]:
        wait_until(lambda: len(list(tmp_path.glob("node?/pid_?"))) == 2)
        for node in nodes:
            os.killpg(node.process.pid, signal.SIGTERM)
        results = [node.finish(tmp_path / "run") for node in nodes]

    assert [result.status for result in results] == [143, 143]
    assert [row["rank"] for row in results[0].detail()] == [0, 0, 1, 1]
    assert not any(is_running(int(path.read_text())) for path in tmp_path.glob("node?/pid_?"))


def test_a_command_that_survives_one_signal_still_gets_the_next(tmp_path):
    line = "trap 'touch reloaded' HUP; touch ready; while true; do sleep 0.1; done"
    with Node(tmp_path / "node", "--", "bash", "-c", line, command="wrap") as node:
        node.wait_for((node.folder / "ready").exists)
        node.process.send_signal(signal.SIGHUP)
        node.wait_for((node.folder / "reloaded").exists)
        node.process.terminate()

        assert node.finish().status == 128 + signal.SIGTERM


def test_under_nohup_a_hangup_does_not_end_the_job(tmp_path):
    line = "touch ready; until [ -e resume ]; do sleep 0.1; done; exit 7"
    with Node(tmp_path / "node", "--", "bash", "-c", line, program=("nohup", PROFLAUNCH), command="wrap") as node:
        node.wait_for((node.folder / "ready").exists)
        node.process.send_signal(signal.SIGHUP)
        node.resume()

        assert node.finish().status == 7


def test_collect_leaves_the_spool_of_ranks_that_have_outlived_their_launcher(tmp_path):
    rank = "import os, time\nopen('ready', 'w').close()\nwhile not os.path.exists('stop'): time.sleep(0.1)"
    command = ["env", *OF_TORCHRUN.split(), sys.executable, "-c", rank]
    with Node(tmp_path / "node", "--", *command, command="wrap") as node:
        node.wait_for((node.folder / "ready").exists)
        node.process.kill()
        node.process.wait()
        (spool,) = node.spools
        result = proflaunch("collect", spool)
        (node.folder / "stop").touch()

    assert (result.status, "still being recorded" in result.stderr, spool.exists()) == (1, True, True)
