"""With profile.repeat, neither the spool nor the record that a rank saves grows with the cycles."""

import json
import signal

import pytest

from support.commands import SCRIPTS, proflaunch, wait_until
from support.nodes import Node, checked_manifest, read_folder
from support.servers import BUCKET
from support.torch_npu_wheels import NEWEST, npu_environment

pytestmark = pytest.mark.slow

CYCLES = 40
ENDLESS = ("profile.repeat=0", "profile.skip_first=0", "profile.active=1", "output.name=run")
PAUSE = """
import pathlib, time
pathlib.Path("paused_0").touch()
while not pathlib.Path("resume").exists():
    time.sleep(0.05)
"""
TRAIN = f"""
import torch
model = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(2 * {CYCLES}):
    model(torch.ones(4)).sum().backward()
    optimizer.step()
"""


@pytest.mark.parametrize("is_killed", [False, True], ids=["to a store", "with the launcher killed"])
def test_traces_leave_the_spool_and_all_reach_the_results(tmp_path, s3, is_killed):
    output = tmp_path / "profiles" if is_killed else f"s3://{BUCKET}/cycles"
    (tmp_path / "train.py").write_text(TRAIN + PAUSE)

    with Node(tmp_path, "train.py", *ENDLESS, f"output.dir={output}", env=s3.env) as node:
        node.wait_until_paused(1)
        node.wait_for(lambda: not any(tmp_path.glob("spool/**/*.trace.json*")))
        assert len(json.loads(next(tmp_path.glob("spool/**/record.json")).read_bytes())["captures"]) < CYCLES / 2
        if is_killed:
            node.process.send_signal(signal.SIGKILL)
        node.resume()
        assert node.finish().status == -signal.SIGKILL * is_killed, node.log
    if is_killed:
        wait_until(lambda: proflaunch("collect", output / "run", "--strict").status == 0)

    files = read_folder(output / "run") if is_killed else s3.read_folder(f"{BUCKET}/cycles/run")
    assert (checked_manifest(files)["status"], node.spools) == ("complete", [])
    assert json.loads(files["summary.json"])["steps"] == list(range(1, 2 * CYCLES, 2))
    captures = json.loads(files["rank_0/record.json"])["captures"]
    assert {f"rank_0/{each['path']}" for each in captures if each["path"]} == {
        name for name in files if ".trace." in name
    }


def test_ascend_captures_leave_the_spool_and_are_parsed_afterwards(tmp_path, s3):
    (tmp_path / "train.py").write_text(f"import runpy; runpy.run_path({str(SCRIPTS / 'npu_job.py')!r})\n{PAUSE}")
    window = ["profile.repeat=2", "profile.skip_first=1", "profile.active=1", "output.name=run"]
    job = ["train.py", "+profile=npu_level1", *window, f"output.dir=s3://{BUCKET}/npu_cycles"]

    with Node(tmp_path, *job, env=s3.env | npu_environment(NEWEST, tmp_path / "cann")) as node:
        node.wait_until_paused(1)
        node.wait_for(lambda: not any(tmp_path.glob("spool/**/*_ascend_pt")))
        node.resume()
        assert node.finish().status == 0, node.log

    files = s3.read_folder(f"{BUCKET}/npu_cycles/run")
    summary = json.loads(files["summary.json"])
    assert (checked_manifest(files)["status"], summary["steps"], node.spools) == ("complete", [2, 4], [])
    assert summary["mean"]["op_wait"] == pytest.approx(0.012)  # planted in the stand-in
