"""`proflaunch [run]`: launches a script, profiles it and stores the run."""

from proflaunch.cli.console import Terminal
from proflaunch.cli.run_arguments import parse_run_arguments
from proflaunch.config.compose import available_presets
from proflaunch.config.sweep import SWEEP_SECTION
from proflaunch.errors import UsageError
from proflaunch.flows.run.launch import Run, launch_script
from proflaunch.flows.run.sweep import plan_sweep, run_sweep
from proflaunch.launch.torchrun import torchrun_arguments

_HELP = """\
usage: proflaunch [run] [OPTION ...] (SCRIPT | -m MODULE) [KEY=VALUE ...] [-- SCRIPT_ARG ...]

Runs the script under torchrun, profiles some of its steps, and writes a run folder.

options:
  --dry-run          show every key's value, what the scheduler said, and the torchrun command
  --multirun         run every combination of KEY=a,b,c; {{KEY}} in SCRIPT_ARG is that run's value
  --config-dir DIR   also look for presets in DIR/profile/
  --nproc-per-node N, --nnodes N, --master-addr HOST, ...
                     torchrun's own options, which set the launch.* keys

common keys:
  +profile=NAME            a preset: {presets}
  profile.ranks=0,8-15     the ranks to profile; or all, rank0, per_node, per_stage
  profile.skip_first=8     steps before the window; profile.active=3 steps are kept
  profile.stop_after=true  end the job once the window is saved
  output.dir=DIR           where run folders go (profiles); also s3://, gs://, az://, obs://, oss://

examples:
  proflaunch train.py +profile=npu_level1
  proflaunch --nproc-per-node 4 train.py profile.ranks=0,2 -- --lr 1e-4
  proflaunch --multirun --nproc-per-node 8 train.py sweep.tp=1,2,4 -- --tp {{sweep.tp}}"""


def main(arguments: list[str]) -> int:
    parsed = parse_run_arguments(arguments)
    if parsed.help:
        print(_HELP.format(presets=", ".join(sorted(available_presets(parsed.config_dir)["profile"]))))
        return 0
    if parsed.target is None:
        raise UsageError("name a script, or a module with -m, before any --. See proflaunch run --help.")
    if parsed.multirun:
        folder, runs = plan_sweep(parsed.overrides, parsed.config_dir, parsed.target, Terminal())
        if not parsed.dry_run:
            return run_sweep(folder, runs, ["proflaunch", *arguments], Terminal)
        for run in runs:
            print("---")
            _show_plan(run)
        return 0
    if swept := next((key for key, _ in parsed.overrides if key.startswith(SWEEP_SECTION)), None):
        raise UsageError(f"{swept} belongs to a sweep. Add --multirun.")
    run = Run.of(parsed.overrides, parsed.config_dir, parsed.target)
    if parsed.dry_run:
        _show_plan(run)
        return 0
    return launch_script(run, ["proflaunch", *arguments], Terminal()).status


def _show_plan(run: Run) -> None:
    prepared = run.prepare(dry_run=True)
    Terminal().warn(prepared.warnings)
    print(prepared.plan(["torchrun", *torchrun_arguments(prepared.config.launch, run.target, "SPOOL")]))
