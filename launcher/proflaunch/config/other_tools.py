"""Our way of doing what users of Hydra and LLaMA-Factory type out of habit."""

_OUTPUT = "Runs go to output.dir, under output.name."
_ARRAY = (
    "Hydra's launcher plugins are not used. A sweep runs one job after another; for separate jobs, "
    "give each --point N, as the Slurm job array in scripts/clusters/slurm_sweep.sbatch does."
)
# By the start of a key. The first that matches is used.
_HYDRA_KEYS = {
    "hydra.run": _OUTPUT,
    "hydra.output_subdir": _OUTPUT,
    "hydra.launcher": _ARRAY,
    "hydra.sweeper": "Hydra's sweepers are not used. Give --multirun with KEY=a,b, or list the runs for --points FILE.",
    "hydra.sweep": _OUTPUT,
    "hydra.mode": "For a sweep, give --multirun.",
    "hydra.searchpath": "Name the folder of your presets with --config-dir.",
    "hydra.job.name": _OUTPUT,
    "hydra.job.chdir": "The job always runs in the current folder, and its results go to output.dir.",
    "hydra.job.env": "Set variables in the shell, since the job inherits them.",
    "hydra:": "${hydra:...} has no value here. Use ${now:%Y%m%d}, ${oc.env:NAME} or one of our keys.",
    "hydra": "Hydra only composes the presets here, so its own settings do nothing. --cfg job lists our keys.",
}
HYDRA_FLAGS = {
    "--shell-completion": "For tab completion, run: proflaunch completion bash",
    "--hydra-help": "See proflaunch run --help, and --info.",
    "--run": "One run is the default, so leave it out.",
    "--experimental-rerun": "To repeat a run, give its config.yaml: --config-path RUN --config-name config",
    "--module": "It is torchrun's --module, and goes before the module's name. For a sweep, write --multirun.",
}
_SAME_NAMES = ("skip_first", "repeat", "record_shapes", "profile_memory", "with_stack", "with_flops", "with_modules")
_LLAMA_FACTORY_KEYS = {
    "enable_torch_profiler": "profile.enabled",
    "output_dir": "output.dir",
    "wait_steps": "profile.wait",
    "warmup_steps": "profile.warmup",
    "active_steps": "profile.active",
    "rank_mode": "profile.ranks",
    "activities": "profile.activities",
    "level": "profile.npu.level",
    "aic_metrics": "profile.npu.aic_metrics",
    "backend_options": "profile.npu.KEY",
    **{name: f"profile.{name}" for name in _SAME_NAMES},
}


def is_hydra_key(key: str) -> bool:
    return key.replace("/", ".").partition(".")[0] == "hydra"


def hydra_advice(key: str) -> str:
    return next(advice for start, advice in _HYDRA_KEYS.items() if key.replace("/", ".").startswith(start))


def llama_factory_hint(key: str) -> str:
    """Returns a sentence with our name for one of LLaMA-Factory's profiler keys, or "" for any other key."""
    name = key.removeprefix("profile.").removeprefix("profiler_")
    if name == key != "enable_torch_profiler":  # a bare warmup_steps or output_dir is the trainer's own
        return ""
    _, is_option, option = name.partition("backend_options.npu.")
    ours = f"profile.npu.{option}" if is_option else _LLAMA_FACTORY_KEYS.get(name.partition(".")[0])
    return f" That is LLaMA-Factory's name. Did you mean {ours}?" if ours and ours != key else ""
