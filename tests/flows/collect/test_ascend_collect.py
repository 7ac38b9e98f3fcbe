"""`collect` repeats an Ascend parse that failed."""

import json
import sys

import pytest

from proflaunch.cli.main import main
from proflaunch.flows.collect import store_node
from proflaunch.runs.record import Capture, RankRecord, write_json

from support.commands import SCRIPTS, SHORT_WINDOW, proflaunch
from support.nodes import Node, checked_manifest, made_up_spool, read_folder
from support.servers import BUCKET
from support.torch_npu_wheels import NEWEST, npu_environment

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_parse_that_failed_is_repeated_by_collect(tmp_path, s3, is_remote):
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


def test_raw_data_is_stored_before_the_parse_begins(tmp_path, monkeypatch):
    spool = made_up_spool(tmp_path / "spool", tmp_path)
    folder = spool.path / "attempt_0" / "rank_0"
    (folder / "r_ascend_pt" / "FRAMEWORK").mkdir(parents=True)
    (folder / "r_ascend_pt" / "FRAMEWORK" / "torch.op_range").write_bytes(b"raw")
    write_json(folder / "record.json", RankRecord(0, device="npu", captures=[Capture(9, 1, True, path="r_ascend_pt")]))
    monkeypatch.setattr(store_node, "parse_ascend_captures", lambda *_: sys.exit("killed while parsing"))

    with pytest.raises(SystemExit):
        main(["collect", str(spool.path)])

    assert read_folder(tmp_path / "run" / "rank_0").keys() == {"record.json", "r_ascend_pt/FRAMEWORK/torch.op_range"}
