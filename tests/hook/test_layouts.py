"""Real jobs on gloo: parallelism written by hand, and stand-ins for frameworks that cannot be installed."""

import gzip
import json
import re
import shlex
from types import SimpleNamespace

import pytest

from proflaunch.analysis.options import Options
from proflaunch.flows.analyze.paths import analyze_paths
from proflaunch.flows.analyze.rules_file import with_rules_file
from proflaunch.runs import marks

from support.commands import ROOT, SCRIPTS, profile

STAND_INS = {"PYTHONPATH": str(ROOT / "tests/support/framework_stand_ins")}
REPLICAS = {"DP": 2, "MP": 1, "CP": 1}
# The columns with any traffic, and the degrees that are known besides PP and EP.
MODES = {
    "tensor": ({"mp_wait"}, {"DP": 1, "MP": 2, "CP": 1, "OP": 1}),
    "statistics": ({"dp_wait"}, REPLICAS | {"OP": 1}),
    "zero1": ({"dp_wait", "op_wait"}, REPLICAS | {"OP": 2}),
    "zero3": ({"op_wait"}, REPLICAS | {"OP": 2}),
    "zero3_cast": ({"op_wait"}, REPLICAS | {"OP": 2}),
    "hsdp": ({"op_wait"}, REPLICAS | {"OP": 2}),
    "gathered_output": ({"unclassified"}, {}),  # the same collectives as zero3's, but not of parameters
    "zero1_broadcast": ({"dp_wait", "unclassified"}, REPLICAS),
}


def test_each_hand_made_layout_gets_its_axis_and_degrees(tmp_path):
    window = ("profile.skip_first=0", "profile.active=1", f"profile.repeat={len(MODES)}")
    result = profile(tmp_path, SCRIPTS / "hand_made_layouts.py", *window, ranks=2, args=MODES, env=STAND_INS)
    assert result.status == 0, result.stderr

    def analyzed(mode, options):
        job = analyze_paths([f"{result.folder}/rank_*/*.step{2 * list(MODES).index(mode) + 1}.*"], options)
        dims = {name: value for name, value in job.dims.items() if name in ("DP", "MP", "CP", "OP")}
        return ({source.column for source in job.sources}, dims), job.warnings

    assert {mode: analyzed(mode, Options())[0] for mode in MODES} == MODES
    (advice,) = [each.message for each in analyzed("zero1_broadcast", Options())[1] if "echo" in each.message]
    (tmp_path / "rules.yaml").write_text(shlex.split(re.search("echo .* > rules.yaml", advice)[0])[1])
    assert analyzed("zero1_broadcast", with_rules_file(Options(), str(tmp_path / "rules.yaml")))[0] == MODES["zero1"]


def test_stand_ins_for_hyper_parallel_mindspeed_and_batched_sends(tmp_path):
    window = ("profile.skip_first=2", "profile.active=1", "profile.device=cpu")
    result = profile(tmp_path, SCRIPTS / "framework_stand_ins.py", *window, ranks=2, env=STAND_INS)
    record = result.record()
    events = json.loads(gzip.decompress(next(result.folder.glob("rank_0/*.json.gz")).read_bytes()))["traceEvents"]
    names = [event["name"] for event in sorted(events, key=lambda event: event.get("ts", 0))]
    calls = [marks.parse_collective(name) for name in names if name.startswith(marks.CALL)]
    (tensor_group,) = [group["name"] for group in record["groups"] if "mesh_tp" in group["labels"]]

    assert (result.status, record["warnings"]) == (0, []), result.stderr
    # The mesh's name reaches its group, and the hook has created no group by asking.
    assert (calls[0].group, result.stdout.count("tp"), "dp" in result.stdout) == (tensor_group, 2, False)
    assert ("mp_wait", "group name") in {(row["column"], row["evidence"]) for row in result.summary["communication"]}
    assert record["stated_dims"] == {"PP": 2, "VPP": 2, "MB": 4}
    # The skipped update is a step, and a step ends only with the whole of the replaced function.
    assert (record["steps"], [name for name in names if "end of update" in name]) == (5, ["end of update 3"])
    # The coalesced batch and HCCL's own. The empty batch has no mark.
    batches = [("send", 1200, 1), ("recv", 1200, 1), ("send_recv", 2400, 1), ("send_recv", 4000, 1)]
    assert [(call.kind, call.nbytes, call.peer) for call in calls[1:]] == batches
    assert len({call.group for call in calls[1:]}) == 1


@pytest.mark.parametrize(("ranks", "labels"), [([1, 5], {"mesh_dp"}), ([4, 5, 6, 7], {"mesh_tp"}), ([4, 5], set())])
def test_a_mesh_that_shows_no_groups_names_them_by_their_ranks(monkeypatch, ranks, labels):
    from proflaunch.hook.watch import hyper_parallel

    monkeypatch.setattr(hyper_parallel, "dist", SimpleNamespace(is_initialized=lambda: True, get_rank=lambda: 5))
    meshes = hyper_parallel.HyperParallelMeshes(SimpleNamespace(when_imported=lambda *_: None), print)

    meshes._note_mesh((SimpleNamespace(mesh_dim_names=("dp", "tp"), mesh_shape=(2, 4), rank_list=range(8)),), None)

    assert meshes.labels_by_ranks(ranks) == labels
