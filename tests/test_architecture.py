"""Data flows one way, and each process imports only what it may."""

import ast
import sys

import pytest

from support.commands import ROOT, run

PACKAGE = ROOT / "launcher" / "proflaunch"
ANYWHERE = {"dimension_names", "errors", "ranges"}
MAY_IMPORT = {
    "config": set(),
    "runs": set(),
    "hook": {"config", "runs"},
    "launch": {"config", "runs", "hook"},
    "traces": {"runs"},
    "analysis": {"runs", "traces"},
    "reports": {"runs", "traces", "analysis"},
    "flows": {"config", "hook", "runs", "traces", "analysis", "reports"},
}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_a_layer_imports_only_those_before_it(layer):
    for path in (PACKAGE / layer).rglob("*.py"):
        ours = {name.split(".")[1] for name in imports_of(path) if name.startswith("proflaunch.")}
        assert ours <= MAY_IMPORT[layer] | ANYWHERE | {layer}, path


def test_the_hook_needs_only_the_standard_library_and_torch():
    pending, seen = list((PACKAGE / "hook").rglob("*.py")), set()
    while pending:
        path = pending.pop()
        for name in set(imports_of(path)) - seen:
            seen.add(name)
            top, *rest = name.split(".")
            assert top in {*sys.stdlib_module_names, "torch", "torch_npu", "proflaunch"}, f"{path} imports {name}"
            if top == "proflaunch" and (module := PACKAGE.joinpath(*rest).with_suffix(".py")).exists():
                pending.append(module)


def test_the_analysis_does_no_input_or_output():
    for path in (PACKAGE / "analysis").rglob("*.py"):
        assert not {"os", "pathlib", "io", "fsspec", "proflaunch.storage.location"} & set(imports_of(path)), path


def test_the_launcher_never_imports_torch():
    modules = [f"proflaunch.{path.parent.name}.{path.stem}" for path in PACKAGE.glob("[cf]*/[a-z]*.py")]
    result = run([sys.executable, "-c", f"import sys, {', '.join(modules)}; print('torch' in sys.modules)"])
    assert result.stdout == "False\n", result.stderr
