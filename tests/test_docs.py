"""The manual keeps up with the code."""

import re

import pytest

from proflaunch.cli.main import COMMANDS
from proflaunch.config.overrides import KEY_TYPES

from support.commands import ROOT, proflaunch

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MANUAL = "\n".join(page.read_text() for page in PAGES)


def test_every_key_is_documented():
    assert [key for key in KEY_TYPES if f"`{key.removeprefix('profile.npu.')}`" not in MANUAL] == []


def test_every_warning_code_is_documented():
    source = "\n".join(path.read_text() for path in (ROOT / "launcher").rglob("*.py"))
    codes = set(re.findall(r'(?:Notice\(|warn\(|_missing\(|code = )\s*"(\w+)"', source))

    assert len(codes) > 40
    assert {code for code in codes if f"`{code}`" not in (ROOT / "docs/warnings.md").read_text()} == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}, anchor


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_with_examples(command):
    result = proflaunch(command, "--help")

    assert (result.status, f"proflaunch {command}" in MANUAL or command == "run") == (0, True)
    assert "examples:\n  proflaunch " in result.stdout
