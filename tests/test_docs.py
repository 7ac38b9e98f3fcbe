"""Checks that the manual and the table of warnings match the code."""

import ast
import re
import runpy

import pytest

from proflaunch.cli.main import COMMANDS, main
from proflaunch.config.overrides import KEY_TYPES
from proflaunch.notices import KINDS, SECTIONS, SOMETIMES
from proflaunch.reports.names import FINDING_TITLES

from support.commands import ROOT
from support.manual import PAGES

MANUAL = "\n".join(page.read_text() for page in PAGES)


def test_every_key_is_documented():
    page = (ROOT / "docs/configuration.md").read_text()

    assert [key for key in KEY_TYPES if f"`{key.removeprefix('profile.npu.')}`" not in page] == []


def test_the_page_of_warnings_is_what_the_table_generates():
    generated = runpy.run_path(str(ROOT / "scripts" / "warnings_page.py"))["page_text"]()

    assert (ROOT / "docs" / "warnings.md").read_text() == generated, "run: python scripts/warnings_page.py"


def test_every_warning_has_one_row_with_a_meaning_and_advice():
    rows = [kind for kinds in SECTIONS.values() for kind in kinds]

    assert [kind.code for kind in rows] == list(KINDS)
    for kind in rows:
        assert kind.meaning.endswith(".") and kind.advice.endswith("."), kind.code
        assert len(kind.advice.split()) > 2 and not kind.advice.startswith("The same"), kind.code
        assert ("Partial if" in kind.meaning) == (kind.partial == SOMETIMES), kind.code


def possible_codes(node, tree):
    """Returns the strings that a call's `code` argument can be. Fails on a form that it cannot follow."""
    match node:
        case ast.Constant(value=code):
            return [code]
        case ast.IfExp(body=one, orelse=other):
            return possible_codes(one, tree) + possible_codes(other, tree)
        case ast.Attribute(attr="code"):  # that of an existing Notice
            return []
        case ast.Name(id=name):
            for scope in (each for each in ast.walk(tree) if node in ast.walk(each)):
                match scope:
                    case ast.For(target=ast.Tuple(elts=[first, *_]), iter=ast.Tuple(elts=rows)) if first.id == name:
                        return [code for row in rows for code in possible_codes(row.elts[0], tree)]
                    case ast.FunctionDef(name="warn"):  # its callers give the code
                        return []
    raise AssertionError(f"write the warning's code as a string, not as {ast.unparse(node)}")


@pytest.fixture(scope="module")
def given_warnings():
    """Each code in a call of `Notice.of` or the hook's `warn`, and whether that call passes `partial`."""
    found = set()
    for path in (ROOT / "launcher").rglob("*.py"):
        tree = ast.parse(path.read_text())
        for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
            function, arguments = ast.unparse(call.func), [*call.args, *(each.value for each in call.keywords)]
            assert function != "Notice", f"{path}:{call.lineno}: use Notice.of, which checks the table"
            if function == "Notice.of" or (function.endswith(".warn") and len(call.args) == 2):
                found |= {(code, len(arguments) > 2) for code in possible_codes(arguments[0], tree)}
    return found


def test_the_codes_in_the_source_are_those_in_the_table(given_warnings):
    assert {code for code, _ in given_warnings} == set(KINDS)


def test_partial_is_passed_for_exactly_the_kinds_that_are_sometimes_partial(given_warnings):
    passed = {code for code, passes_partial in given_warnings if passes_partial}

    assert passed == {kind.code for kind in KINDS.values() if kind.partial == SOMETIMES}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}, anchor


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_with_examples(command, capsys):
    try:
        status = main([command, "--help"])
    except SystemExit as exit_:
        status = exit_.code

    assert (status, f"proflaunch {command}" in MANUAL or command == "run") == (0, True)
    assert "examples:\n  proflaunch " in capsys.readouterr().out


def test_the_readme_leads_to_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name}" not in PAGES[0].read_text()] == []


def test_every_kind_of_finding_has_a_title_and_is_documented():
    source = "".join(path.read_text() for path in (ROOT / "launcher/proflaunch/analysis").rglob("*.py"))

    assert set(re.findall(r'Finding\(\s*"(\w+)"', source)) <= set(FINDING_TITLES)
    assert [kind for kind in FINDING_TITLES if f"`{kind}`" not in (ROOT / "docs/findings.md").read_text()] == []
