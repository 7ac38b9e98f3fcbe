"""Tests the model's structure from kernels: inferred on Ascend, and from the hook's marks on a device."""

import shutil
from itertools import groupby, pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proflaunch.analysis.rank.structure.inferred import infer_points
from proflaunch.runs import marks

from support.commands import analyze, read_csv, shared_data
from support.kineto import BACKWARD_NODE, Trace, summarize


def test_a_real_pipeline_with_four_norms_a_layer(tmp_path):
    result = analyze(tmp_path, shared_data("ascend/pp2_dp2_cann83"), "--full")

    first, last = stages = result.summary["stages"]
    for stage, rank, matmul_ms, allocated, reserved, whole in (
        (first, 0, 58.0, 10282.75, 10372, 11925.02),
        (last, 2, 121.2, 10818.06, 10868, 12675.37),
    ):
        assert (stage["rank"], len(stage["layers"]), stage["micro_batches"], stage["inferred"]) == (rank, 14, 2, True)
        assert stage["matmul_ms"] == pytest.approx(matmul_ms, abs=0.05)
        found = [stage[name] for name in ("peak_allocated_mib", "peak_reserved_mib", "outside_allocator_mib")]
        assert found == pytest.approx([allocated, reserved, whole - reserved], abs=0.01)
        assert max(each["peak_mib"] or 0 for each in stage["segments"].values()) == pytest.approx(allocated, abs=0.01)
        assert max(stage["layer_ms"].values()) < 1.2 * min(stage["layer_ms"].values())
    assert [[stage["segments"][end]["ms"] is not None for end in ("embedding", "loss")] for stage in stages] == [
        [True, False],
        [False, True],
    ]
    assert first["axes"]["pp"]["nbytes"] == pytest.approx(16_777_216 + 622_329_856)
    assert "ranks 1,3 (it has no kernel list" in result.stdout
    rows = read_csv(result.folder / "structure.csv")
    assert sum(float(row["compute_ms"]) for row in rows if row["rank"] == "2") == pytest.approx(400.448, abs=0.05)


def test_a_capture_with_no_memory_files_reports_memory_as_missing(tmp_path):
    capture = shared_data("ascend/pp2_dp2_cann83/rank_0_ascend_pt")
    shutil.copytree(capture, tmp_path / capture.name, ignore=shutil.ignore_patterns("*mem*"))

    (stage,) = analyze(tmp_path, tmp_path / capture.name).summary["stages"]

    assert (len(stage["layers"]), stage["peak_allocated_mib"], stage["layer"]["kept_mib"]) == (14, None, None)
    assert "profile.profile_memory=true" in stage["missing"]["memory"]


def test_a_capture_with_no_transformer_still_gives_the_other_figures(tmp_path):
    (stage,) = analyze(tmp_path, shared_data("ascend/ddp_level1_text")).summary["stages"]

    assert (stage["layers"], "no repeating norms" in stage["missing"]["layers"]) == ([], True)
    assert stage["segments"]["backward"]["ms"] == pytest.approx(3.64212, abs=0.001)


@settings(max_examples=300)
@given(
    layers=st.integers(1, 5),
    norms=st.tuples(st.integers(1, 3), st.integers(1, 3)),
    batches=st.integers(1, 4),
    position=st.sampled_from(["only", "first", "middle", "last"]),
    recomputed=st.integers(0, 5),
    rings=st.integers(1, 2),
)
def test_inference_recovers_the_schedule_that_made_the_kernels(layers, norms, batches, position, recomputed, rings):
    is_first, is_last = position in ("only", "first"), position in ("only", "last")
    layer = "nm" * norms[0] + "a." * rings + "nm" * norms[1]
    layer_backward = layer[::-1].upper().replace("M", "m")
    edge = "" if position == "only" else "|"
    kernels = []  # each letter, and the row that it should get

    def emit(letters, batch=None, segment="other", phase=""):
        kernels.extend((letter, (batch, segment, phase)) for letter in letters)

    def forward(batch):
        emit(edge + ("e" if is_first else ""), batch, "embedding", "forward")
        for index in range(layers):
            emit(layer, batch, f"layer.{index}", "forward")
        emit("nm." if is_last else "", batch, "loss", "forward")

    def backward(batch):
        emit("smmN" if is_last else "|", batch, "loss", "backward")
        for index in reversed(range(layers)):
            emit(layer if index < recomputed else "", batch, f"layer.{index}", "recompute")
            emit(layer_backward, batch, f"layer.{index}", "backward")
        emit(".E" if is_first else "", batch, "embedding", "backward")

    ahead = 0 if is_last else min(2, batches)
    for turn in range(batches + ahead):
        if turn < batches:
            forward(turn)
        if turn >= ahead:
            backward(turn - ahead)
    emit(edge)
    emit("...", None, "optimizer")

    points = infer_points("".join(letter for letter, _ in kernels), is_last)

    found = [
        tuple(key) for (start, key), (end, _) in pairwise([*points, (len(kernels), None)]) for _ in range(start, end)
    ]
    assert len(found) == len(kernels)
    wrong = [
        (letter, truth, key)
        for (letter, truth), key in zip(kernels, found, strict=True)
        if letter in "nNaAeEs" and key != truth
    ]
    assert not wrong
    assert [key for key, _ in groupby(found)][-1] == (None, "optimizer", "")


def test_a_kernel_belongs_to_the_marked_layer_that_launched_it():
    trace = Trace().annotation(f"{marks.STEP}9", 100, 900).annotation(marks.FORWARD, 100, 100)
    for index, (launch, length) in enumerate([(110, 10), (150, 40)]):
        numbered = {"Sequence number": index, "Input Dims": [[8, 8]]}
        trace.annotation(f"{marks.LAYER}{index}", launch, 20).span("aten::mm", launch, 10, args=numbered)
        trace.kernel("=gemm", launch + 1, 300 + 50 * index, length)
        trace.span(BACKWARD_NODE, 250 - 20 * index, 10, thread=2, args={"Sequence number": index, "Fwd thread id": 1})
        trace.kernel("gemm", 251 - 20 * index, 600 - 100 * index, 2 * length, thread=2)

    structure = summarize(trace, detailed=True).structure

    assert [(row.segment, row.phase, row.compute_ms) for row in structure.rows] == [
        ("layer.0", "forward", 0.01),
        ("layer.1", "forward", 0.04),
        ("layer.1", "backward", 0.08),
        ("layer.0", "backward", 0.02),
    ]
    assert {(use.type, use.shapes) for use in structure.operators if use.phase == "forward"} == {
        ("aten::mm", "[[8,8]]")
    }
