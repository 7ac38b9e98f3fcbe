"""`proflaunch wrap`: profiles a command that starts its own ranks."""

from proflaunch.cli.launching import start
from proflaunch.cli.run_arguments import parse_run_arguments
from proflaunch.cli.show_config import show_config
from proflaunch.errors import UsageError
from proflaunch.flows.run.launch import WrappedRun

_HELP = """\
usage: proflaunch wrap [--dry-run] [--config-dir DIR] [--multirun | --points FILE] [KEY=VALUE ...] -- COMMAND ...

Profiles the ranks that the command starts: every Python process that torchrun or deepspeed starts, or that trains.
The keys and sweeps are those of `proflaunch run`. The command decides how many ranks there are and where they meet.

examples:
  proflaunch wrap +profile=npu_level1 -- bash pretrain.sh
  proflaunch wrap profile.ranks=rank0 -- accelerate launch --multi_gpu train.py
  proflaunch wrap --multirun sweep.tp=1,2,4 -- TP={sweep.tp} bash pretrain.sh"""


def main(arguments: list[str]) -> int:
    split = arguments.index("--") if "--" in arguments else len(arguments)
    parsed, words = parse_run_arguments(arguments[:split]), arguments[split + 1 :]
    if parsed.help:
        print(_HELP)
        return 0
    if parsed.cfg or parsed.info:
        return show_config(parsed)
    if parsed.target or not words:
        raise UsageError("give the command after --, as in: proflaunch wrap -- bash pretrain.sh")

    def make_run(overrides: list[tuple[str, str]], command: list[str]) -> WrappedRun:
        return WrappedRun.of(overrides, parsed.config_dir, command)

    return start(parsed, words, make_run, ["proflaunch", "wrap", *arguments])
