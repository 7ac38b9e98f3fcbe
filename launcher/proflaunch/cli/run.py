"""`proflaunch [run]`: launches a script, profiles it and stores the run."""

from dataclasses import replace

from proflaunch.cli.launching import start
from proflaunch.cli.run_arguments import parse_run_arguments
from proflaunch.cli.show_config import show_config
from proflaunch.config.presets import available_presets
from proflaunch.errors import UsageError
from proflaunch.flows.run.launch import Run
from proflaunch.launch.checks import check_target

_HELP = """\
usage: proflaunch [run] [OPTION ...] (SCRIPT | -m MODULE) [KEY=VALUE ...] [-- SCRIPT_ARG ...]

Runs the script under torchrun, profiles some of its steps, and writes a run folder.

options:
  --dry-run          show every key's value, what the scheduler said, and the torchrun command
  --multirun         run every combination of KEY=a,b,c; {{KEY}} in SCRIPT_ARG is that run's value
  --points FILE      sweep the rows of a CSV, whose columns are {{sweep.NAME}}; --top N takes the first N
  --point N          start only run N of the sweep, from 0, as a task of a job array does
  --config-dir DIR   also look for presets in DIR/profile/
  --config-path DIR, --config-name NAME
                     start from the keys in DIR/NAME.yaml
  --cfg job, --info  print the configuration, or where it comes from, as in Hydra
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
    if parsed.cfg or parsed.info:
        return show_config(parsed)
    if (target := parsed.target) is None:
        raise UsageError("name a script, or a module with -m, before any --. See proflaunch run --help.")
    if parsed.multirun:
        check_target(target)

    def make_run(overrides: list[tuple[str, str]], script_arguments: list[str]) -> Run:
        return Run.of(overrides, parsed.config_dir, replace(target, arguments=script_arguments))

    return start(parsed, target.arguments, make_run, ["proflaunch", *arguments])
