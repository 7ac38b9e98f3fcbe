"""What users of release 0.1.0 rely on. An addition passes these tests; a removal or a change fails them.

The expected values come from that release, and must never be written again with later code. In `stored_runs/`:

- `format_1_surface/released.json` has its flags, keys, codes and field names, and its results for the stored runs.
- `format_1_spool` is a spool and its unfinished run folder, left by a launcher that was killed after the job ended.
- `format_1_on_demand` is an on-demand run with one window.

Their host names and paths were replaced, and the spool's `.reserve` files (random bytes) were emptied.
"""

import ast
import csv
import inspect
import json
import re
import shutil
import sys
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import entry_points
from importlib.resources import files
from pathlib import Path

import msgspec
import pytest

from proflaunch import api, notices
from proflaunch.analysis.options import Options
from proflaunch.analysis.summaries import JobSummary, OperatorUse, RankSummary
from proflaunch.cli.main import main
from proflaunch.config.compose import compose_config
from proflaunch.hook.settings import SETTINGS_FILE
from proflaunch.runs import marks, spool_files
from proflaunch.runs.manifest import Manifest
from proflaunch.runs.nodes import Receipt, RunInfo
from proflaunch.runs.spool import Destination, Spool

from support.commands import ROOT, read_csv, run
from support.stored_run import FORMAT_1, contents, describe, edit_json

SPOOL = FORMAT_1.with_name("format_1_spool")
ON_DEMAND = FORMAT_1.with_name("format_1_on_demand")
RELEASED = json.loads((FORMAT_1.with_name("format_1_surface") / "released.json").read_bytes())
STORED_TYPES = {
    "manifest.json": Manifest,
    "run.json": RunInfo,
    "node_N.json": Receipt,
    "rank_N/summary.json": RankSummary,
    "analysis options": Options,
    "destination.json": Destination,
    "meeting.json": spool_files.RendezvousInfo,
}


def differences(released, today, path=""):
    """Lists what `today` has lost or changed, in value or in type. Its dictionaries may have more keys."""
    if isinstance(released, dict) and isinstance(today, dict):
        lost = [f"{path}/{key} is missing" for key in released if key not in today]
        pairs = {key: (released[key], today[key]) for key in released if key in today}
    elif isinstance(released, list) and isinstance(today, list) and len(released) == len(today):
        lost, pairs = [], dict(enumerate(zip(released, today, strict=True)))
    else:
        # A sum's last digits depend on the version of Python.
        is_same = today == (pytest.approx(released, rel=1e-12) if isinstance(released, float) else released)
        return [] if is_same and type(today) is type(released) else [f"{path} was {released!r}, and is {today!r}"]
    return lost + [each for key, pair in pairs.items() for each in differences(*pair, f"{path}/{key}")]


def check_rows(released, today):
    assert differences(released, today) == []
    assert [column for column in today[0] if column in released[0]] == list(released[0])


def check_results(released, today):
    """Compares two folders of results. Messages may be reworded, and findings of new kinds may appear."""
    for file in released.glob("*.csv"):
        check_rows(read_csv(file), read_csv(today / file.name))
    old, new = (json.loads((folder / "summary.json").read_bytes()) for folder in (released, today))
    for summary in (old, new):
        summary["findings"] = {each["kind"]: [each["ranks"], each["cost_ms"]] for each in summary["findings"]}
        summary["warnings"] = {each["code"]: each["partial"] for each in summary["warnings"]}
        for stage in summary["stages"]:
            stage["missing"] = dict.fromkeys(stage["missing"])
    if "host_bound" in old["findings"]:
        # It was one rank's figure, and so differed from the summary's own mean of the same time.
        causes = new["idle_causes"]
        paused_ms = sum(causes.get(each, 0) for each in ("data_loading", "compiling", "garbage_collection"))
        assert new["findings"]["host_bound"].pop() == pytest.approx(old["mean"]["idle"] - paused_ms, abs=1e-5)
        old["findings"]["host_bound"].pop()
    for transfer in old["transfers"]:
        # A corrected wrong result: it was the rate of one four-byte call, beside gradients of unknown size.
        transfer["gigabytes_per_s"] = transfer["gigabytes_per_s"] or None
    assert differences(old, new) == []


def field_names(type_info):
    """Returns the names under which a type's fields are stored, nested as the fields' own types are."""
    if hasattr(type_info, "fields"):
        return {field.encode_name: field_names(field.type) for field in type_info.fields}
    contained = [getattr(type_info, name) for name in ("item_type", "value_type") if hasattr(type_info, name)]
    inner_types = [*getattr(type_info, "types", ()), *contained]
    return {name: nested for inner in inner_types for name, nested in field_names(inner).items()}


def flattened(tree, prefix=""):
    flat = {}
    for key, value in tree.items():
        flat |= flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def parameters(function):
    return {each.name: (each.kind.name, each.default) for each in inspect.signature(function).parameters.values()}


@pytest.fixture(scope="module")
def result():
    return api.analyze(FORMAT_1)


def test_the_comparison_accepts_additions_and_nothing_else():
    released = {"rows": [{"calls": 1, "ms": 0.5}]}

    assert differences(released, {"rows": [{"calls": 1, "ms": 0.5, "new": 2}], "new": 3}) == []
    for rows in ([], [{"calls": 1}], [{"calls": 1.0, "ms": 0.5}], [{"calls": 1, "ms": 0.501}]):
        assert differences(released, {"rows": rows})


def test_the_names_and_signatures_of_the_python_interface():
    names = {"Analysis", "Finding", "Notice", "ProflaunchError", "Table", "analyze"}
    required = inspect.Parameter.empty
    positional = ("POSITIONAL_OR_KEYWORD", required)
    released = {
        api.analyze: {"paths": ("VAR_POSITIONAL", required)}
        | dict.fromkeys(("dims", "steps", "rules"), ("KEYWORD_ONLY", None)),
        api.Analysis.save: {"self": positional, "folder": positional},
    }

    assert names <= set(api.__all__) <= set(vars(api))
    for function, expected in released.items():
        assert differences(expected, parameters(function)) == []
        assert {name for name, (_, default) in parameters(function).items() if default is required} <= set(expected)
    assert issubclass(api.ProflaunchError, Exception)
    assert api.Table == list[dict[str, str | int | float | None]]
    finding, notice = api.Finding("kind", [1], 2.0, "text"), api.Notice("a code of a later release", "text")
    assert [getattr(finding, name) for name in RELEASED["summary_fields"]["findings"]] == ["kind", [1], 2, "text", ""]
    assert (notice.code, notice.message, notice.partial) == ("a code of a later release", "text", False)


def test_the_attributes_of_an_analysis(result):
    findings = {each.kind: {"ranks": each.ranks, "cost_ms": each.cost_ms} for each in result.findings}

    assert (type(result), type(result.findings[0]), result.warnings) == (api.Analysis, api.Finding, [])
    assert differences(RELEASED["api_values"], {"dims": result.dims, "mean": result.mean, "findings": findings}) == []


@pytest.mark.parametrize("name", RELEASED["api_tables"])
def test_the_cells_of_a_table_keep_their_types_and_rounding(result, name):
    columns = RELEASED["api_tables"][name]
    rows = [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]

    check_rows(rows, getattr(result, name))


def test_the_csv_columns_and_summary_keys(result, tmp_path):
    result.save(tmp_path)

    check_results(FORMAT_1, tmp_path)
    assert (tmp_path / "report.html").exists()
    assert result.summary == json.loads((tmp_path / "summary.json").read_bytes())
    # The stored run has no warning and no transfer, so the keys of the summary's lists are checked by their types.
    job = field_names(msgspec.inspect.type_info(JobSummary))
    today = job | {"communication": job["sources"], "stages": job["stage_figures"]}
    assert differences(RELEASED["summary_fields"], today) == []


def test_the_optional_columns_of_nds_file(tmp_path):
    assert main(["compare", str(FORMAT_1), "--csv", str(tmp_path / "nd.csv"), "--step-trainer", "--recompute"]) == 0
    assert list(read_csv(tmp_path / "nd.csv")[0]) == [
        *read_csv(FORMAT_1 / "nd_real.csv")[0],
        "step_trainer",
        "recompute",
    ]


def test_the_keys_of_a_timeline_and_of_a_comparison(tmp_path):
    assert main(["timeline", str(FORMAT_1), "--out", str(tmp_path / "timeline.json")]) == 0
    assert main(["compare", str(FORMAT_1), str(FORMAT_1), "--json", str(tmp_path / "comparison.json")]) == 0
    timeline, comparison = (json.loads((tmp_path / f"{name}.json").read_bytes()) for name in ("timeline", "comparison"))
    clock = {"anchor": 0, "shift_ns": 0, "collectives": 0, "doubt_ns": 0}
    metadata = {"origin_ns": "1798208504257174206", "clocks": {"0": clock, "1": clock}, "warnings": []}
    second = comparison["runs"][1]

    assert differences(metadata, timeline["proflaunch"]) == []
    assert {"format", "runs", "warnings"} <= set(comparison)
    assert {"name", "dims", "parts", "changes", "over_limit"} <= set(second)
    assert {"ms", "spread_ms", "steps", "least_ms", "most_ms"} <= set(second["parts"]["time"])
    assert {"ms", "fraction", "noise_ms", "is_apart", "is_noise"} <= set(second["changes"]["time"])


def test_the_entry_points():
    (script,) = entry_points(group="console_scripts", name="proflaunch")
    module = run([sys.executable, "-m", "proflaunch", "--version"])

    assert (script.value, script.load()) == ("proflaunch.cli.main:main", main)
    assert 'proflaunch = "proflaunch.cli.main:main"' in (ROOT / "pyproject.toml").read_text()
    assert (module.status, module.stdout.split()[0]) == (0, "proflaunch")
    assert [main([word]) for word in ("-V", "-h", "--help", "help")] == [0, 0, 0, 0]


@pytest.mark.parametrize("line", RELEASED["completions"])
def test_completion_of_a_line(capsys, line):
    assert main(["completion", "--line", line]) == 0
    assert set(RELEASED["completions"][line]) <= set(capsys.readouterr().out.splitlines())


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_the_flags_of_a_command(capsys, command):
    with suppress(SystemExit):
        main([command, "--help"])
    options = re.findall(r"(?m)^  (-.*?)(?:  |$)", capsys.readouterr().out)

    assert set(RELEASED["flags"][command]) <= set(re.findall(r"--?[a-z][a-z-]*", " ".join(options)))


@pytest.mark.parametrize("command", ["run", "wrap", "doctor"])
def test_the_flags_of_a_command_that_takes_keys(tmp_path, command):
    (tmp_path / "profile").mkdir()
    (tmp_path / "profile/mine.yaml").write_text("active: 2")
    launch_flags = [*RELEASED["launch_flags"], "--nproc_per_node", "-r", "-t"]
    flags = ["--dry-run", "--multirun", f"--config-dir={tmp_path}", "-m", "--module", "-h"]
    flags += [f"{flag}=1" for flag in launch_flags]

    assert [flag for flag in flags if main([command, flag, "--help"]) != 0] == []
    assert main([command, "--no-such-flag", "--help"]) == 2


def test_the_keys_and_their_defaults():
    assert (files("proflaunch.conf") / "config.yaml").is_file()
    assert differences(RELEASED["config"], flattened(asdict(compose_config([])))) == []


@pytest.mark.parametrize("name", RELEASED["presets"])
def test_a_preset(name):
    config = flattened(asdict(compose_config([("profile", name)])))

    assert (files("proflaunch.conf") / "profile" / f"{name}.yaml").is_file()
    assert differences(RELEASED["config"] | RELEASED["presets"][name], config) == []


def test_the_kinds_of_finding():
    """Reads the kinds from the source, since no table lists them. `analysis/test_findings.py` provokes them."""
    trees = (ast.parse(path.read_bytes()) for path in (ROOT / "launcher/proflaunch/analysis").rglob("*.py"))
    calls = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Call) and node.args]
    kinds = {getattr(call.args[0], "value", None) for call in calls if getattr(call.func, "id", None) == "Finding"}

    assert {"slow_rank", "stage_imbalance", "uneven_work"} <= kinds
    assert {"input_bound", "host_bound", "exposed_communication", "profiler_overhead"} <= kinds


def test_the_warning_codes():
    assert set(RELEASED["warning_codes"]) - set(notices.KINDS) == set()


def test_the_names_of_the_ranges_in_a_trace():
    names = ("step#", "forward", "backward", "backward create_graph", "optimizer", "layer.", "call ", "wait ")
    collective = "allreduce group=0 seq=1 bytes=2 site=3 peer=-1"

    assert {f"proflaunch::{name}" for name in names} <= {each for each in vars(marks).values() if isinstance(each, str)}
    for name in (f"proflaunch::call {collective}", f"proflaunch::wait {collective}"):
        assert marks.parse_collective(name)[:6] == ("allreduce", "0", 1, 2, 3, -1)
        assert marks.parse_collective(name).text().startswith(collective)


@pytest.mark.parametrize("file", RELEASED["stored_fields"])
def test_the_stored_field_names(file):
    assert (
        differences(RELEASED["stored_fields"][file], field_names(msgspec.inspect.type_info(STORED_TYPES[file]))) == []
    )


def test_an_operators_fields_are_stored_by_position():
    use = OperatorUse(step=1, segment="loss", phase="forward", name="gemm", type="mm", shapes="[]", calls=2, ms=0.5)
    stored = [1, "loss", "forward", "gemm", "mm", "[]", 2, 0.5]

    assert json.loads(msgspec.json.encode(use))[: len(stored)] == stored
    assert msgspec.convert(stored, OperatorUse) == use


def test_the_names_of_the_spools_files(tmp_path):
    """Covers the names that collecting the stored spool does not depend on."""
    (tmp_path / "failures.json").write_text("[[1, -9]]")
    (tmp_path / "window_2").mkdir()
    spool = Spool(tmp_path)

    with spool.held():
        assert (tmp_path / "lock").exists()
    assert (spool.failures(), spool.windows()) == ([(1, -9)], {2: Spool(tmp_path / "window_2")})
    assert (SETTINGS_FILE, spool_files.TRIGGERS_FOLDER) == ("plan.json", "triggers")
    assert spool_files.done_marker(Path("rank_0")) == Path("rank_0.done")


@pytest.mark.parametrize("given", ["proflaunch-spool", "run"])
def test_collect_finishes_a_spool_that_the_release_left(tmp_path, given):
    folder = shutil.copytree(SPOOL, tmp_path.resolve() / "left")
    edit_json(folder / "proflaunch-spool/destination.json", lambda content: content.update(output_dir=str(folder)))
    edit_json(folder / "run/run.json", lambda content: content.update(spool_dir=str(folder)))

    assert main(["collect", str(folder / given), "--strict"]) == 0

    manifest, released = json.loads((folder / "run/manifest.json").read_bytes()), RELEASED["collected_spool"]
    assert (manifest["status"], manifest["job_status"]) == ("complete", 0)
    assert set(released["files"]) <= set(manifest["files"])
    for name in ("nd_real.csv", "detail.csv"):
        check_rows(list(csv.DictReader(released[name])), read_csv(folder / "run" / name))
    assert [path.name for path in folder.iterdir()] == ["run"]


@pytest.mark.parametrize("folder", [ON_DEMAND, ON_DEMAND / "window_1"], ids=["run", "window"])
def test_analyze_opens_an_on_demand_run_of_the_release(tmp_path, folder):
    stored = contents(folder)
    listed = json.loads(stored["manifest.json"])["files"]

    assert listed == {name: describe(stored[name]) for name in listed}
    assert main(["analyze", str(folder), "--out", str(tmp_path), "--strict"]) == 0
    check_results(folder, tmp_path)
