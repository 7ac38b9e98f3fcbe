"""`proflaunch wrap`: profiles a command that starts its own ranks."""

from pathlib import Path

from proflaunch.cli.console import Terminal
from proflaunch.cli.run_arguments import parse_run_arguments
from proflaunch.config.compose import compose_config
from proflaunch.errors import UsageError
from proflaunch.flows.run.launch import launch_wrapped
from proflaunch.flows.run.prepare import Preparation
from proflaunch.launch.wrapped import runnable

_HELP = """\
usage: proflaunch wrap [--dry-run] [--config-dir DIR] [KEY=VALUE ...] -- COMMAND ...

Profiles the ranks that the command starts: every Python process that torchrun or deepspeed starts, or that trains.
The keys are those of `proflaunch run`. The command decides how many ranks there are and where they meet.

examples:
  proflaunch wrap +profile=npu_level1 -- bash pretrain.sh
  proflaunch wrap profile.ranks=rank0 -- accelerate launch --multi_gpu train.py"""


def main(arguments: list[str]) -> int:
    split = arguments.index("--") if "--" in arguments else len(arguments)
    parsed, words = parse_run_arguments(arguments[:split]), arguments[split + 1 :]
    if parsed.help:
        print(_HELP)
        return 0
    if parsed.target or not words:
        raise UsageError("give the command after --, as in: proflaunch wrap -- bash pretrain.sh")
    if parsed.multirun:
        raise UsageError("--multirun is for proflaunch run. Wrap each command in turn, and use compare --csv.")
    command = runnable(words)
    config = compose_config(parsed.overrides, parsed.config_dir)
    if unused := min(config.launch.given().keys() - {"nnodes", "node_rank"}, default=None):
        raise UsageError(f"launch.{unused} would have no effect, since the command starts the ranks. Tell it instead.")
    prepared = Preparation(config, _name_of(words), dry_run=parsed.dry_run, wraps=True).check_all()
    if parsed.dry_run:
        Terminal().warn(prepared.warnings)
        print(prepared.plan(words))
        return 0
    return launch_wrapped(prepared, command, ["proflaunch", "wrap", *arguments], Terminal()).status


def _name_of(words: list[str]) -> str:
    return Path(next((word for word in words if word.endswith((".py", ".sh"))), words[0])).stem
