"""`collect` repeats an Ascend parse that failed."""

import json

import pytest

from support.commands import SCRIPTS, SHORT_WINDOW, proflaunch
from support.nodes import Node, checked_manifest, read_folder
from support.servers import BUCKET
from support.torch_npu_wheels import NEWEST, npu_environment

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_parse_that_failed_is_made_good(tmp_path, s3, is_remote):
    output = f"s3://{BUCKET}/ascend" if is_remote else tmp_path / "profiles"
    job = [SCRIPTS / "npu_job.py", "+profile=npu_level1", *SHORT_WINDOW, f"output.dir={output}", "output.name=run"]

    def stored():
        return s3.read_folder(f"{BUCKET}/ascend/run") if is_remote else read_folder(output / "run")

    with Node(tmp_path, *job, env=s3.env | npu_environment(NEWEST, None)) as node:
        assert (node.finish().status, "[ascend_parse_failed]" in node.log) == (0, True), node.log
    assert checked_manifest(stored())["status"] != "complete"
    assert len(node.spools) == is_remote  # the parser needs the capture on a disk

    result = proflaunch("collect", f"{output}/run", "--strict", env=s3.env | npu_environment(NEWEST, tmp_path / "cann"))

    assert result.status == 0, result.stderr
    assert (checked_manifest(files := stored())["status"], node.spools) == ("complete", [])
    assert json.loads(files["summary.json"])["mean"]["op_wait"] == pytest.approx(0.012)  # planted in the stand-in
