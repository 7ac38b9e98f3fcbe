"""Data flows one way, no import makes a cycle, and each process imports only what it may."""

import ast
import sys
from graphlib import TopologicalSorter

from support.commands import ROOT, run

SOURCE = ROOT / "launcher"
MODULES = {
    ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (SOURCE / "proflaunch").rglob("*.py")
}
SHARED = ("accelerators", "dimension_names", "errors", "limits", "notices", "ranges")
HOOK_ENTRIES = ("hook.bootstrap", "hook.controller", "hook.late_attach", "hook.site", "hook.start")
# What each part may import, besides itself and SHARED. A module belongs to the longest name that it starts with.
MAY_IMPORT = {
    **dict.fromkeys(SHARED, ()),
    "config": (),
    "storage": (),
    "runs": ("storage",),
    "hook": ("config", "runs"),
    "hook.watch": ("config", "runs", "hook"),
    "hook.capture": ("config", "runs", "hook", "hook.watch"),
    **dict.fromkeys(HOOK_ENTRIES, ("config", "runs", "hook", "hook.watch", "hook.capture", *HOOK_ENTRIES)),
    "launch": ("config", "storage", "runs", "hook"),
    "traces": ("storage", "runs"),
    "traces.ascend": ("storage", "runs", "traces"),
    "traces.kineto": ("storage", "runs", "traces"),
    "traces.sources": ("storage", "runs", "traces", "traces.ascend", "traces.kineto"),
    "traces.discovery": ("storage", "runs", "traces", "traces.ascend", "traces.sources"),
    "analysis": ("config", "runs", "traces"),
    "analysis.run": ("runs", "analysis"),
    "analysis.rank": ("runs", "traces", "analysis"),
    "analysis.job": ("runs", "traces", "analysis", "analysis.rank", "analysis.run"),
    "reports": ("storage", "runs", "traces", "analysis", "analysis.rank", "analysis.run", "analysis.job"),
}
BELOW_FLOWS = tuple(part for part in MAY_IMPORT if part not in ("launch", *HOOK_ENTRIES) and "hook" not in part)
MAY_IMPORT |= {
    "flows": ("analysis",),
    "flows.analyze": (*BELOW_FLOWS, "flows"),
    "flows.collect": (*BELOW_FLOWS, "flows", "flows.analyze"),
    "flows.run": (*BELOW_FLOWS, "hook", "launch", "flows", "flows.analyze", "flows.collect"),
    "api": (*BELOW_FLOWS, "flows.analyze"),
    "cli": (*BELOW_FLOWS, "launch", "flows", "flows.analyze", "flows.collect", "flows.run"),
    "__main__": ("cli",),
}


def imports_of(module):
    """All of them, those inside functions and under TYPE_CHECKING too."""
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names)


def ours(module):
    return {name for name in imports_of(module) if name in MODULES} - {"proflaunch"}


def part_of(module):
    return max((part for part in MAY_IMPORT if f"{module}.".startswith(f"proflaunch.{part}.")), key=len)


def test_no_import_goes_upward():
    upward = [
        f"{module} imports {name}"
        for module in MODULES.keys() - {"proflaunch"}
        for name in ours(module)
        if part_of(name) not in (part_of(module), *MAY_IMPORT[part_of(module)], *SHARED)
    ]

    assert upward == []


def test_no_import_makes_a_cycle():
    order = TopologicalSorter({module: ours(module) for module in MODULES}).static_order()  # which names a cycle

    assert set(order) == MODULES.keys()


def test_a_package_imports_nothing_itself():
    """Or else launching would load NumPy."""
    packages = [module for module, path in MODULES.items() if path.name == "__init__.py"]

    assert [module for module in packages if list(imports_of(module))] == []


def test_the_hook_needs_only_the_standard_library_and_torch():
    pending, seen = [module for module in MODULES if module.startswith("proflaunch.hook")], set()
    while pending:
        module = pending.pop()
        for name in set(imports_of(module)) - seen:
            seen.add(name)
            top = name.partition(".")[0]
            assert top in {*sys.stdlib_module_names, "torch", "torch_npu", "proflaunch"}, f"{module} imports {name}"
            if name in MODULES:
                pending.append(name)


def test_the_analysis_does_no_input_or_output():
    for module in (module for module in MODULES if module.startswith("proflaunch.analysis")):
        assert not {"os", "pathlib", "io", "fsspec"} & set(imports_of(module)), module


def test_only_commands_print():
    def prints(path):
        return any(getattr(node, "id", None) == "print" for node in ast.walk(ast.parse(path.read_text())))

    assert [module for module, path in MODULES.items() if prints(path) and part_of(module) != "cli"] == []


def test_the_launcher_never_imports_torch_and_starts_without_numpy():
    modules = [module for module in MODULES if not module.startswith(("proflaunch.hook", "proflaunch.__"))]
    code = (
        "import sys, proflaunch.cli.run, proflaunch.cli.wrap; print('numpy' in sys.modules); "
        f"import {', '.join(modules)}; print('torch' in sys.modules)"
    )

    result = run([sys.executable, "-c", code])

    assert result.stdout == "False\nFalse\n", result.stderr
