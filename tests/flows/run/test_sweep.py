"""Hydra's sweep syntax, as people type it."""

import pytest

from proflaunch.cli.main import main
from proflaunch.config.sweep import expand_sweep


@pytest.mark.parametrize(
    ("key", "text", "values"),
    [
        ("dims.MP", "1,2", ["1", "2"]),
        ("dims.MP", "range(1,4)", ["1", "2", "3"]),
        ("sweep.lr", "1e-4,1e-3", ["1e-4", "1e-3"]),
        ("sweep.name", "'a,b',c", ["a,b", "c"]),
        ("profile", "cpu,structure", ["cpu", "structure"]),
        ("profile.ranks", "0,2", ["0,2"]),
    ],
)
def test_each_value_reaches_the_script(key, text, values):
    placeholder = "" if key == "profile" else f"{{{key}}}"

    points = expand_sweep([(key, text)], [placeholder, '{"json": 1}'])

    assert [dict(point.overrides).get(key) or point.script_arguments[0] for point in points] == values
    assert {point.script_arguments[1] for point in points} == {'{"json": 1}'}


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        ("--multirun sweep.a=1,2 profile.active=1,2 --dry-run -- --a={sweep.a}", 0, "3_a-2_active-2"),
        ("--multirun profile.active=1,0", 2, "profile.active=0: must be 1 or more"),
        ("--multirun sweep.tp=1,2", 2, "sweep.tp is not used"),
        ("--multirun sweep.tp=1,2 -- {sweep.pt}", 2, "Did you mean sweep.tp?"),
        ("--multirun dims.MP=range(1,", 2, "is not a sweep"),
        ("--multirun dims.MP=interval(1,4)", 2, "no list of values"),
        ("--multirun dims.MB=1,2,", 2, "extra comma"),
        ("--multirun dims.MB=range(1,4,0)", 2, "must not be zero"),
        ("--multirun dims.MB=shuffle(range(1,999999999))", 2, "cannot be reordered"),
        ("--multirun dims.MB=range(1,999999999)", 2, "from 1 to 1000"),
        (
            "--multirun dims.mb=1,2 --dry-run -- {mb}",
            0,
            "For a value of the sweep, write {dims.MB}. [placeholder_unfilled]",
        ),
        ("sweep.tp=1,2", 2, "--multirun"),
    ],
)
def test_every_run_is_checked_before_the_first_starts(tmp_path, monkeypatch, capsys, words, status, said):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.py").touch()

    assert main(["train.py", *words.split()]) == status
    assert said in "".join(capsys.readouterr())
    assert not list(tmp_path.glob("profiles/*"))
