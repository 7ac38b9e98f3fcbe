"""The causes in real traces equal those of an independent, slow reader, whose figures lie beside the traces."""

import json
from functools import cache

import pytest

from proflaunch.analysis.rank.causes.lines import line_of_frame
from proflaunch.cli.main import main

from support.commands import ROOT, read_csv, shared_data

EXPECTED_FILE = ROOT.parent / "shared" / "cases" / "causes" / "causes.json"
EXPECTED = json.loads(EXPECTED_FILE.read_text()) if EXPECTED_FILE.exists() else {}
TRACES = [(f"{kind}/{name}", each) for kind in ("gpu", "ascend") for name, each in EXPECTED.get(kind, {}).items()]


def close(value, digits=3):
    return pytest.approx(value, abs=1.01 * 10**-digits, rel=1e-4)


@pytest.fixture(scope="module")
def analyzed(tmp_path_factory):
    @cache
    def analyze(name):
        out = tmp_path_factory.mktemp("causes")
        assert main(["analyze", str(shared_data(name)), "--out", str(out)]) == 0
        summary = json.loads((out / "summary.json").read_text())
        return summary, read_csv(out / "kernels.csv") if (out / "kernels.csv").exists() else []

    return analyze


def check_top(expected, rows):
    """Both are lists of a name and figures. The oracle cuts names, and lists only the top rows."""
    assert [row[1] for row in rows[: len(expected)]] == close([row[1] for row in expected])
    for name, *figures in expected:
        assert [name, *map(close, figures, (3, 2))] in [[each[0][:100], *each[1:]] for each in rows]


def check_bandwidths(expected, rows):
    for each in expected:
        kind = each["kind"].lower().replace("_", "").removesuffix("base")
        figures = [each["size"], *map(close, (each[key] for key in ("calls", "bytes", "ms", "algbw", "busbw")))]
        alike = [row for row in rows if row["kind"].replace("_", "") == kind]
        assert figures in [[row[key] for key in ("size", "calls", "nbytes", "ms", "algbw", "busbw")] for row in alike]


@pytest.mark.parametrize(("name", "expected"), TRACES, ids=[name for name, _ in TRACES])
def test_each_trace(analyzed, name, expected):
    summary, kernels = analyzed(name)
    idle, is_ascend = summary["idle_causes"], name.startswith("ascend")

    assert sum(idle[cause] for cause in ("late", "queued", "tail", "copies")) == close(summary["mean"]["idle"])
    # On Ascend the oracle reads no copies, and so has their time within its gaps.
    for cause, ms in expected.get("idle", {}).items():
        assert ms - idle["copies"] * is_ascend - 0.001 <= idle[cause] <= ms + 0.001, cause
    if "idle" in expected and is_ascend:
        assert sum(expected["idle"][cause] for cause in ("late", "queued", "tail")) == close(summary["mean"]["idle"])
    for key, level in {"kernels": "kernel", "operators": "operator", "copies": "copy"}.items():
        rows = [[row["name"], float(row["ms"]), float(row["calls"])] for row in kernels if row["level"] == level]
        check_top(expected.get(key, []), rows)
    # The oracle takes AdaptiveAvgPool2dGrad for a convolution's dgrad.
    families = {row["family"]: row["ms"] for row in summary["families"]}
    for family, ms, *_ in expected.get("families", []):
        assert families[family] == pytest.approx(ms, abs=0.013 if is_ascend else 0.001)
    check_top(expected.get("late_by_owner", []), [[row["name"], row["ms"]] for row in summary["idle_by_owner"]])
    lines = [[row["line"], row["ms"]] for row in summary["idle_by_line"]]
    check_top([[line_of_frame(frame), ms] for frame, ms in expected.get("late_by_frame", [])], lines)
    syncs = [[f"{row['call']} in {row['operator']}", row["ms"], row["calls"]] for row in summary["syncs"]]
    check_top([[text.partition(" at ")[0], *figures] for text, *figures in expected.get("syncs", [])], syncs)
    flops = summary["flops"] or {"families": []}
    assert {row["family"]: [row["gflop"], row["ms"], row["tflops"]] for row in flops["families"]} == {
        family: [close(row["gflop"]), close(row["ms"]), close(row["tflops"], 2)]
        for family, row in expected.get("flops", {}).items()
    }
    if "flops_cover" in expected:
        assert flops["cover"] == close(expected["flops_cover"])
    if "peak" in expected:
        assert flops["peak_tflops"] == pytest.approx(expected["peak"]["fp16_tflops"], rel=0.002)
    check_bandwidths(expected.get("bandwidth", []), summary["bandwidths"])
    links = [[row[key] for key in ("link", "transport", "mb", "ms")] for row in summary["links"]]
    for row in expected.get("links", []):
        assert [row["link"], row["transport"], close(row["mb"]), close(row["ms"])] in links


@pytest.mark.parametrize("name", ["gpu/dlrm_v100_8ranks", "ascend/pp2_dp2_cann83"])
def test_bandwidth_across_ranks(analyzed, name):
    rows = analyzed(name)[0]["bandwidths"]

    check_bandwidths(
        EXPECTED["matched_bandwidth"][name.partition("/")[2]], [row for row in rows if not row["is_lower_bound"]]
    )


@pytest.mark.parametrize(
    ("name", "kind", "words"),
    [
        ("gpu/recsys_a100_host_ahead", "unexplained_idle", "kernels may be missing"),
        ("gpu/ddp_a100_pg_metadata", "host_bound", "channels_last"),
        ("gpu/legacy_v100_2021", "exposed_copies", "pin_memory"),
        ("ascend/ddp_level1_text", "host_bound", ".item() at main.py:483 in __str__"),
        ("ascend/ddp_level1_db", "host_bound", ".item()"),
    ],
)
def test_what_their_owners_would_want_to_know(analyzed, name, kind, words):
    found = {each["kind"]: f"{each['message']} {each['advice']}" for each in analyzed(name)[0]["findings"]}

    assert words in found[kind]
    assert "host_bound" not in found or kind != "unexplained_idle"


@pytest.mark.parametrize(
    ("name", "mfu"), [("gpu/compile_mi300_no_step", 0.335), ("ascend/pp2_dp2_cann83/rank_0_ascend_pt", 0.049)]
)
def test_mfu(analyzed, name, mfu):
    assert analyzed(name)[0]["flops"]["mfu"] == close(mfu)
