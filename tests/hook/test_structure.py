"""Layers, their time and their memory, on real jobs."""

from collections import Counter

import pytest

from support.commands import EXAMPLES, SCRIPTS, SHORT_WINDOW, profile, proflaunch, read_csv
from support.manual import arguments_of, documented

LAYERED = SCRIPTS / "layered.py"
STRUCTURE = ("+profile=structure", *SHORT_WINDOW)
PARTS = ("comp_fw", "comp_bw", "comp_rec", "comp_opt", "comp_other", "comp_unsplit")
slow = pytest.mark.slow


def rows_of(result):
    """The rows of structure.csv, once they are seen to add up to each step's compute and waits."""
    assert result.status == 0, result.stderr
    rows = read_csv(result.folder / "structure.csv")
    for step in result.detail():
        its = [row for row in rows if (int(row["rank"]), row["step"]) == (step["rank"], step["step"])]
        rounding = 0.0005 * (len(its) + len(PARTS))
        assert sum(float(row["compute_ms"]) for row in its) == pytest.approx(sum(map(step.get, PARTS)), abs=rounding)
        for wait in ("dp_wait", "op_wait", "pp_wait"):
            assert sum(float(row[wait]) for row in its) == pytest.approx(step[wait], abs=rounding)
    return rows


def segments(rows, **where):
    return {row["segment"] for row in rows if all(row[key] == value for key, value in where.items())}


@pytest.mark.timing
@pytest.mark.slow
def test_a_heavy_layer_checkpointed_layers_and_kept_activations(tmp_path):
    result = profile(tmp_path, LAYERED, *STRUCTURE, args=["--heavy=3", "--evaluate", "--checkpoint", "0", "2"])

    rows = rows_of(result)
    (stage,) = result.summary["stages"]
    assert list(rows[0])[:7] == ["rank", "stage", "step", "micro_batch", "segment", "pass", "compute_ms"]
    assert (stage["layers"], stage["micro_batches"]) == ([f"layer.{index}" for index in range(5)], 2)
    assert segments(rows, **{"pass": "recompute"}) == {"layer.0", "layer.2"}
    assert segments(rows, **{"pass": "backward"}, micro_batch="1") == {*stage["layers"], "embedding", "loss"}
    assert stage["layer_ms"]["layer.3"] > 2.5 * stage["layer_ms"]["layer.1"]
    assert "heavier than the typical" in result.stderr

    # A block keeps both wide tensors and its output; under checkpointing, its output alone.
    narrow_mib = 4 * 64 * 128 * 4 / 2**20
    for layer, tensors in {"layer.1": 9, "layer.2": 1, "layer.3": 4 * 9, "layer.4": 9}.items():
        for row in (row for row in rows if (row["segment"], row["pass"]) == (layer, "forward")):
            assert float(row["end_mib"]) - float(row["start_mib"]) == pytest.approx(tensors * narrow_mib, rel=0.1)
    assert stage["layer"]["recompute_mib"] == pytest.approx(8.5 * narrow_mib, rel=0.1)

    products = Counter()
    for row in read_csv(result.folder / "operators.csv"):
        if row["name"] in ("aten::linear", "aten::mm"):
            products[row["segment"], row["pass"]] += float(row["calls"])
    assert [products["layer.1", "forward"], products["layer.3", "forward"]] == [2 * 2, 2 * 8]
    assert [products[layer, "backward"] for layer in stage["layers"]] == [8, 8, 8, 32, 8]


@slow
def test_each_stage_shows_its_own_layers(tmp_path):
    args = ["--steps=6", "--width=32", "--layers=8", "--schedule=interleaved"]
    command = arguments_of(documented("proflaunch --nproc-per-node 2 scripts/examples/pipeline.py +profile=structure"))

    result = proflaunch(*command, *SHORT_WINDOW, "output.name=run", "--", *args, cwd=tmp_path)

    result.folder = tmp_path / "profiles" / "run"
    rows = rows_of(result)

    for stage, layers, end in (("0", (0, 1, 4, 5), "embedding"), ("1", (2, 3, 6, 7), "loss")):
        for its_pass in ("forward", "backward"):
            found = segments(rows, stage=stage, micro_batch="3", **{"pass": its_pass})
            assert found - {"other"} == {*(f"layer.{index}" for index in layers), end}


@slow
def test_fsdp_gathers_belong_to_their_layers(tmp_path):
    rows = rows_of(profile(tmp_path, EXAMPLES / "fsdp.py", *STRUCTURE, ranks=2, args=["--steps=6", "--width=32"]))

    layers = {f"layer.{index}" for index in range(4)}
    assert segments(rows, **{"pass": "recompute"}) == layers
    assert {row["segment"] for row in rows if row["pass"] == "forward" and float(row["op_wait"])} >= layers


@slow
@pytest.mark.parametrize(("model", "layers"), [("llama", 7), ("compiled-blocks", 5)])
def test_the_true_layer_count(tmp_path, model, layers):
    result = profile(tmp_path, LAYERED, *STRUCTURE, args=[f"--model={model}"])

    assert len(segments(rows_of(result), **{"pass": "backward"}) - {"embedding", "loss", "other"}) == layers


@slow
@pytest.mark.parametrize(("model", "cause"), [("flat", "no repeated blocks"), ("compiled", "compiled as a whole")])
def test_without_layers_the_rest_is_still_given(tmp_path, model, cause):
    result = profile(tmp_path, LAYERED, *STRUCTURE, args=[f"--model={model}"])

    (stage,) = result.summary["stages"]
    assert segments(rows_of(result)) == {"other", "optimizer"}
    assert (stage["layer"], "layers" in stage["missing"], cause in result.stderr) == (None, True, True)
    assert min(stage["matmul_ms"], stage["peak_allocated_mib"], stage["segments"]["backward"]["ms"]) > 0


@slow
def test_a_pattern_names_the_blocks_and_unrecorded_memory_is_empty(tmp_path):
    result = profile(tmp_path, LAYERED, *SHORT_WINDOW, "profile.layers=blocks.[12]")

    (stage,) = result.summary["stages"]
    assert stage["layers"] == ["layer.1", "layer.2"]
    assert {row["peak_mib"] for row in rows_of(result)} == {""}
    assert (stage["layer"]["kept_mib"], "profile.profile_memory=true" in stage["missing"]["memory"]) == (None, True)
