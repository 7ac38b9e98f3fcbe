"""A whole run, from the README's first command to the run folder and its ND file."""

import gzip
import hashlib
import json

import pytest

from support.commands import EXAMPLES, ROOT, SCRIPTS, analyze, profile, proflaunch, read_csv, run
from support.manual import documented

RESULTS = ("nd_real.csv", "nd_perf_parts.csv", "detail.csv", "summary.json")


def test_the_npu_preset_on_a_machine_without_one(tmp_path):
    folder = tmp_path / "a b=训练 [1]"
    folder.mkdir()

    result = profile(folder, EXAMPLES / "ddp.py", "+profile=npu_level1", ranks=2, args=["--width=32", "--layers=1"])

    assert result.status == 0
    assert result.stderr.count("[device_fallback]") == 1
    assert result.stdout.startswith("final loss")
    for text in ("A profiled step takes", "data-parallel wait", "report.html"):
        assert text in result.stderr
    assert "ND" not in result.stderr.split()
    header, row, end = (result.folder / "nd_real.csv").read_bytes().split(b"\r\n")
    assert header == b"DP,MP,PP,CP,EP,MB,MBS,OP,time,comp,dp_wait,mp_wait,ep_wait,cp_wait,pp_wait,op_wait,sp_wait"
    assert row.startswith(b"2,1,1,1,1,2,4,1,")
    assert end == b""
    for step in read_csv(result.folder / "detail.csv"):
        parts = [float(value) for value in list(step.values())[3:18]]
        assert sum(parts) == pytest.approx(float(step["time"]), abs=0.01)

    on_disk = {str(path.relative_to(result.folder)): path.read_bytes() for path in result.folder.rglob("*.*")}
    del on_disk["manifest.json"]
    assert result.manifest["status"] == "complete"
    assert result.manifest["files"] == {
        name: {"size": len(content), "sha256": hashlib.sha256(content).hexdigest()} for name, content in on_disk.items()
    }
    trace = json.loads(gzip.decompress(on_disk["rank_1/rank1.step9.pt.trace.json.gz"]))
    names = {event["name"] for event in trace["traceEvents"]}
    assert {name for name in names if name.startswith("ProfilerStep")} == {f"ProfilerStep#{n}" for n in (9, 10, 11)}

    again = analyze(tmp_path, result.folder)
    assert [(again.folder / name).read_bytes() for name in RESULTS] == [on_disk[name] for name in RESULTS]
    refused = profile(folder, EXAMPLES / "ddp.py")
    assert (refused.status, "never overwritten" in refused.stderr) == (2, True)

    (result.folder / "rank_1/rank1.step9.pt.trace.json.gz").unlink()
    partial = proflaunch("analyze", result.folder, "--strict")
    assert (partial.status, "rank1.step9.pt.trace.json.gz. The results are from the stored" in partial.stderr) == (
        3,
        True,
    )
    partial = proflaunch("analyze", result.folder, "--strict", "--from-traces")
    assert (partial.status, "[run_incomplete]" in partial.stderr, "on rank 0" in partial.stdout) == (3, True, True)


@pytest.mark.slow
@pytest.mark.variant
def test_stacks_shapes_and_memory_change_no_axis(tmp_path):
    options = [f"profile.{name}=true" for name in ("with_stack", "record_shapes", "profile_memory", "with_flops")]

    result = profile(tmp_path, SCRIPTS / "loops.py", *options, ranks=2, args=["--steps=12"])

    sources = {source["label"]: source for source in result.summary["communication"]}
    assert {label: source["column"] for label, source in sources.items()} == {
        "ddp grad all-reduce": "dp_wait",
        "ddp buffer broadcast": "dp_wait",
    }
    assert sources["ddp grad all-reduce"]["nbytes"] == 4 * (8 * 8 + 8 + 8 + 8 + 8 + 1)


@pytest.mark.slow
@pytest.mark.variant
def test_with_profiling_off_nothing_is_written(tmp_path):
    result = profile(tmp_path, SCRIPTS / "loops.py", "profile.enabled=false", "output.strict=true")

    assert (result.status, result.stdout, result.folder.exists()) == (0, "finished\n", False)


@pytest.mark.slow
def test_the_demo(tmp_path):
    result = run([ROOT / documented("scripts/demo")], cwd=tmp_path)

    assert result.status == 0, result.stderr
    assert "tensor-parallel wait" in result.stderr
    (row,) = read_csv(next(tmp_path.glob("profiles/*/nd_real.csv")))
    assert (row["DP"], row["MP"]) == ("2", "2")
