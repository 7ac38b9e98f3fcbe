"""What `run` and `wrap` share: one launch or a sweep, for real or as a dry run."""

import shlex
from collections.abc import Callable

from proflaunch.cli.console import Terminal, say
from proflaunch.cli.run_arguments import RunArguments
from proflaunch.config.overrides import SWEEP_SECTION
from proflaunch.config.points import read_points
from proflaunch.config.sweep import expand_sweep, looks_swept, sweep_warnings
from proflaunch.config.unused import unused_settings
from proflaunch.errors import UsageError
from proflaunch.flows.run.launch import Run, WrappedRun
from proflaunch.flows.run.sweep import run_sweep
from proflaunch.flows.run.sweep_plan import plan_sweep
from proflaunch.notices import Notice

MakeRun = Callable[[list[tuple[str, str]], list[str]], Run | WrappedRun]
"""Given overrides, and the script's arguments or the wrapped command, gives the run."""


def start(parsed: RunArguments, words: list[str], make_run: MakeRun, command: list[str]) -> int:
    """`words` are what follows `--`, and `command` is the line to record."""
    console = Terminal()
    console.warn(_own_sweep_warnings(words))
    if parsed.multirun:
        return _start_sweep(parsed, words, make_run, command, console)
    if swept := next((key for key, _ in parsed.overrides if key.startswith(SWEEP_SECTION)), None):
        raise UsageError(f"{swept} belongs to a sweep. Add --multirun.")
    try:
        run = make_run(parsed.overrides, words)
    except UsageError as error:
        if any(looks_swept(key, text) and f"{key}=" in str(error) for key, text in parsed.overrides):
            raise UsageError(f"{error} To run each value in turn, add --multirun (-m is --module here).") from error
        raise
    console.warn(unused_settings(parsed.overrides, parsed.config_dir))
    if parsed.dry_run:
        _show_plan(run)
        return 0
    return run.launch(command, console).status


def _start_sweep(
    parsed: RunArguments, words: list[str], make_run: MakeRun, command: list[str], console: Terminal
) -> int:
    rows = read_points(parsed.points, parsed.top) if parsed.points else None
    if rows and rows.dims:
        say(rows.dims_note)
    points = expand_sweep(parsed.overrides, words, rows, parsed.config_dir)
    console.warn(sweep_warnings(parsed.overrides, words, rows, points))
    runs = [make_run(point.overrides, point.script_arguments) for point in points]
    for presets in {tuple(each for each in point.overrides if "." not in each[0]) for point in points}:
        console.warn(unused_settings(presets, parsed.config_dir))
    sweep = plan_sweep(points, runs, parsed.point, of_file=bool(rows))
    if not parsed.dry_run:
        return run_sweep(sweep, command, Terminal)
    console.warn(sweep.warnings)
    if sweep.done:
        say(sweep.resumption)
    for index in sweep.left:
        print("---")
        _show_plan(runs[index])
    for planned in (each for each in sweep.plan.runs if each.impossible):
        say(f"run {planned.name} will not be started: {planned.impossible}")
    say(f"{len(sweep.left)} of {len(runs)} runs would start. As a job array, the sweep is --array=0-{len(runs) - 1}.")
    return 0


def _show_plan(run: Run | WrappedRun) -> None:
    prepared = run.prepare(dry_run=True)
    Terminal().warn(prepared.warnings)
    print(prepared.plan(run.planned_command(prepared)))


def _own_sweep_warnings(words: list[str]) -> list[Notice]:
    """Warns if the script is a Hydra application that is told to sweep. `python -m` is followed by a module."""
    after_m = [following for word, following in zip(words, [*words[1:], "="], strict=False) if word == "-m"]
    is_swept = any("=" in word and "," in word and not word.startswith("-") for word in words)
    if "--multirun" not in words and not (is_swept and any("=" in each for each in after_m)):
        return []
    example = shlex.join(["--multirun", "sweep.lr=1,2", "--", "lr={sweep.lr}"])
    message = f"the script seems to run a sweep of its own, of which only one job is profiled. Use ours: {example}"
    return [Notice.of("sweep_value_unused", message)]
