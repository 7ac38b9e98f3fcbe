"""Whatever interrupts collection, `collect` finishes it."""

import gzip
import json
import shutil
import signal
import sys

import pytest

from support.commands import SCRIPTS, proflaunch, run
from support.nodes import JOB, Node, advised_command, checked_manifest, read_folder
from support.servers import BUCKET, S3Server

pytestmark = pytest.mark.slow
KILLED = SCRIPTS / "killed_launcher.py"


@pytest.mark.parametrize(
    ("break_store", "restore_store"), [(S3Server.kill, S3Server.start), (S3Server.freeze, S3Server.thaw)]
)
def test_a_store_that_fails_during_an_upload(tmp_path, s3, break_store, restore_store):
    name = break_store.__name__
    job = [JOB, f"output.dir=s3://{BUCKET}", f"output.name={name}", "output.timeout_s=6", "--", "--large-file-mb=200"]
    with Node(tmp_path, *job, env=s3.env) as node:
        node.wait_for(lambda: any(each["Key"].startswith(name) for each in s3.fs.list_multipart_uploads(BUCKET)))
        break_store(s3)
        try:
            result = node.finish()
        finally:
            restore_store(s3)
    assert (result.status, "[collection_failed]" in node.log, "Traceback" in node.log) == (0, True, False), node.log
    assert proflaunch("analyze", f"s3://{BUCKET}/{name}", "--strict", env=s3.env).status in (1, 3)

    collected = proflaunch(*advised_command(node.log), "--strict", env=s3.env)

    assert collected.status == 0, collected.stderr
    files = s3.read_folder(f"{BUCKET}/{name}")
    assert (checked_manifest(files)["status"], len(files["rank_0/large.bin"])) == ("complete", 200 << 20)
    assert node.spools == []


def test_a_launcher_killed_at_any_point_of_collection(tmp_path):
    job = [JOB, "--nproc-per-node=2", "output.name=run"]
    with Node(tmp_path / "node", *job, program=[sys.executable, KILLED, 1]) as node:
        result = node.finish()
    assert result.status == -signal.SIGKILL
    # Undo what was done while the job ran, so that every step is still to come.
    for packed in node.folder.glob("spool/**/*.gz"):
        packed.with_suffix("").write_bytes(gzip.decompress(packed.read_bytes()))
        packed.unlink()
    for rank in result.folder.glob("rank_*"):
        shutil.rmtree(rank)
    shutil.copytree(node.folder, tmp_path / "recorded")
    assert proflaunch("collect", result.folder, "--strict").status == 0
    undisturbed = read_folder(result.folder)
    assert checked_manifest(undisturbed)["status"] == "complete"

    trials = run([sys.executable, SCRIPTS / "kill_trials.py", tmp_path / "recorded", node.folder, tmp_path / "trials"])

    outcomes = [json.loads(path.read_text()) for path in tmp_path.glob("trials/*.json")]
    assert (trials.status, len(outcomes) > 40) == (0, True), trials.stderr[-2000:]
    for outcome in outcomes:
        assert outcome["analyze"] in ((0,) if outcome["had_manifest"] else (1, 3)), outcome
        assert outcome["collect"] == 0, outcome
        assert read_folder(tmp_path / "trials" / str(outcome["point"])) == undisturbed, outcome
        assert outcome["traces_left"] == 0 or outcome["had_manifest"], outcome
