"""`proflaunch [run]`: launches a script, profiles it and stores the run."""

import shlex
import shutil
import signal
import sys

from proflaunch.analysis.options import Options
from proflaunch.cli.console import Warner, progress_bar, say, show_summary
from proflaunch.cli.run_arguments import parse_run_arguments
from proflaunch.config.compose import available_presets, compose_config, to_yaml
from proflaunch.config.schedule import describe_kept_steps
from proflaunch.config.schema import Config
from proflaunch.errors import STRICT_STATUS, Notice, ProflaunchError, UsageError
from proflaunch.flows.rules_file import with_rules_file
from proflaunch.hook.plan import PLAN_FILE, Plan
from proflaunch.launch.checks import check_before_launch
from proflaunch.launch.supervisor import handling, supervise
from proflaunch.launch.torchrun import Target, torchrun_arguments
from proflaunch.runs.manifest import CONFIG_FILE
from proflaunch.runs.naming import check_unused, claim, fresh_name
from proflaunch.runs.record import write_json
from proflaunch.runs.spool import Spool
from proflaunch.runs.storage import Location

_HELP = """\
usage: proflaunch [run] [OPTION ...] (SCRIPT | -m MODULE) [KEY=VALUE ...] [-- SCRIPT_ARG ...]

Runs the script under torchrun, profiles some of its steps, and writes a run folder.

options:
  --dry-run          show every key's value, the steps to be kept and the torchrun command
  --config-dir DIR   also look for presets in DIR/profile/
  --nproc-per-node N, --nnodes N, --master-addr HOST, ...
                     torchrun's own options, which set the launch.* keys

common keys:
  +profile=NAME            a preset: {presets}
  profile.ranks=0,8-15     the ranks to profile; or all, rank0, per_node, per_stage
  profile.skip_first=8     steps before the window; profile.active=3 steps are kept
  profile.stop_after=true  end the job once the window is saved
  output.dir=DIR           where run folders go (profiles)

examples:
  proflaunch train.py +profile=npu_level1
  proflaunch --nproc-per-node 4 train.py profile.ranks=0,2 -- --lr 1e-4"""


def main(arguments: list[str]) -> int:
    parsed = parse_run_arguments(arguments)
    if parsed.help:
        print(_HELP.format(presets=", ".join(sorted(available_presets(parsed.config_dir)["profile"]))))
        return 0
    if parsed.target is None:
        raise UsageError("name a script, or a module with -m, before any --. See proflaunch run --help.")
    config = compose_config(parsed.overrides, parsed.config_dir)
    options = _analysis_options(config)
    warn = Warner()
    warn(check_before_launch(config, parsed.target))
    config.output.name = config.output.name or fresh_name(parsed.target.short_name)
    folder = Location.of(config.output.dir) / config.output.name
    check_unused(folder)
    if parsed.dry_run:
        _show_plan(config, parsed.target, folder)
        return 0

    spool = Spool.create(config.output.spool_dir)
    write_json(spool.path / PLAN_FILE, Plan(config.profile, config.dims.given()))
    if config.profile.enabled:
        try:
            claim(folder, CONFIG_FILE, to_yaml(config).encode())
        except UsageError:
            shutil.rmtree(spool.path)
            raise
        say(f"will keep {describe_kept_steps(config.profile)} (ranks: {config.profile.ranks}) in {folder}")
    end = supervise(
        torchrun_arguments(config.launch, parsed.target, str(spool.path)),
        spool,
        on_poll=lambda: warn(notice for rank in spool.ranks() for notice in rank.record.warnings),
    )
    if config.profile.enabled:
        complete = _store(config, spool, folder, options, ["proflaunch", *arguments], end.status, warn)
    else:
        complete = True
        shutil.rmtree(spool.path)
    if end.status:
        say(end.reason)
    return end.status or (STRICT_STATUS if config.output.strict and not complete else 0)


def _analysis_options(config: Config) -> Options:
    options = Options(dims=config.dims.given(), steps=config.analysis.steps)
    return with_rules_file(options, config.analysis.rules) if config.analysis.rules else options


def _show_plan(config: Config, target: Target, folder: Location) -> None:
    command = shlex.join(["torchrun", *torchrun_arguments(config.launch, target, "SPOOL")])
    kept = describe_kept_steps(config.profile) if config.profile.enabled else "none, as profile.enabled is false"
    print(f"{to_yaml(config)}\n# Steps kept: {kept}\n# Run folder: {folder}\n# Command: {command}")


def _store(
    config: Config,
    spool: Spool,
    folder: Location,
    options: Options,
    command: list[str],
    status: int,
    warn: Warner,
) -> bool:
    """Tells whether the result is complete. Nothing that goes wrong here may change the job's status."""
    from proflaunch.flows.collect import Run, collect  # NumPy is not needed before launch

    run = Run(folder, command, config.profile, options, status)
    try:
        # A scheduler may repeat its SIGTERM; the traces are worth the moment that they take.
        with handling((signal.SIGTERM, signal.SIGHUP), signal.SIG_IGN):
            collected = collect(spool, run, {CONFIG_FILE: to_yaml(config).encode()}, progress_bar)
    except (Exception, KeyboardInterrupt) as error:
        reason = str(error) if isinstance(error, ProflaunchError | OSError) else repr(error)
        warn(
            [
                Notice(
                    "collection_failed",
                    f"{folder} is unfinished: {reason} The traces are kept in {spool.path}.",
                )
            ]
        )
        return False
    warn(collected.warnings)
    if collected.job:
        show_summary(collected.job, f"{folder}/ ({', '.join(collected.files)})", sys.stderr)
    return collected.complete
