"""What users of Hydra and LLaMA-Factory type either works, or is answered with our way."""

import shlex

import pytest
import yaml

from proflaunch.cli.main import main

FILES = {
    "train.py": "",
    "conf/config.yaml": "\ufeffdefaults:\r\n- profile: npu_level0\r\n- _self_\r\nprofile: {active: 7}\r\n",
    "conf/plain.yaml": "output: {dir: elsewhere}\nhydra: {job: {chdir: true}}",
    "conf/typo.yaml": "profile: {activ: 1}",
    "conf/plugin.yaml": "defaults:\n- override hydra/launcher: submitit_slurm",
    "conf/profile/moved.yaml": "# @package _global_\nhydra: {run: {dir: there}}",
    "conf/profile/npu/deep.yaml": "level: level2",
    "alone/config.yaml": "profile: {active: 9}",
}


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(text.encode())
    return lambda line: (main(shlex.split(line)), *capsys.readouterr())


@pytest.mark.parametrize(
    ("words", "key", "value"),
    [
        ("-cp conf", "profile.active", 7),
        ("-cd conf -cn config", "profile.npu.level", "level0"),
        ("--config-path conf profile=npu_level2", "profile.npu.level", "level2"),
        ("--config-path conf ~profile", "profile.expected_device", None),
        ("--config-path conf --config-name plain.yaml +profile=cpu", "output.dir", "elsewhere"),
        ("--config-path alone", "profile.active", 9),
        ("--config-dir conf +profile/npu=deep", "profile.npu.level", "level2"),
        ("~profile.expected_device +profile=npu_level1", "profile.expected_device", None),
        ("dims.MP=2 dims.DP=2 ~dims.tp", "dims", {"DP": 2}),
        ("profile.active=5 -p profile", "active", 5),
        ("'profile.active=${mul:2,${profile.skip_first}}' --resolve", "profile.active", 16),
    ],
)
def test_cfg_job_prints_what_was_composed(command, words, key, value):
    status, out, err = command(f"train.py --cfg job {words}")

    assert status == 0, err
    found = yaml.safe_load(out)
    for part in key.split("."):
        found = found[part]
    assert found == value


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        ("--info defaults +profile=cpu", 0, "profile/cpu"),
        ("--multirun 'profile=glob(npu*,exclude=*0)'", 0, "1_profile-npu_level2"),
        ("--config-dir conf", 0, "add --config-name config. [config_unused]"),
        ("--config-dir conf +profile=moved", 0, "hydra.run.dir, set in conf, has no effect. Runs go to output.dir"),
        ("-cp conf -cn plain", 0, "hydra.job.chdir"),
        ("-- -m lr=1,2", 0, "a sweep of its own"),
        ("--config-dir alone", 2, "add --config-name config"),
        ("--config-name config", 2, "add --config-path DIR"),
        ("-cp conf -cn plane", 2, "Did you mean plain?"),
        ("-cp conf -cn typo", 2, "conf/typo.yaml: unknown key profile.activ"),
        ("-cp conf -cn plugin", 2, "--point N"),
        ("--multirun hydra/launcher=joblib", 2, "--point N"),
        ("hydra.run.dir=out", 2, "output.dir"),
        ("'output.name=${hydra:job.name}'", 2, "${now:"),
        ("--multirun 'profile=glob(x*)'", 2, "matches no preset"),
        ("~profile.activ", 2, "Did you mean profile.active?"),
        ("-m profile.active=1,2", 2, "--multirun"),
        ("profile.active=1,2", 2, "--multirun"),
        ("--shell-completion", 2, "proflaunch completion"),
        ("enable_torch_profiler=true", 2, "profile.enabled"),
        ("profile.active_steps=2", 2, "Did you mean profile.active?"),
        ("--profiler_rank_mode rank0", 2, "profile.ranks"),
        ("profiler_backend_options.npu.sys_io=true", 2, "profile.npu.sys_io"),
    ],
)
def test_a_habit_works_or_gets_our_way(command, words, status, said):
    found, out, err = command(f"--dry-run train.py {words}")

    assert (found, said in out + err) == (status, True), err
    assert "after --" not in err and "put --" not in err


@pytest.mark.parametrize(
    ("typed", "offered"), [("++profile.ac", "++profile.active="), ("+profile=cpu,st", "+profile=cpu,structure")]
)
def test_completion(command, typed, offered):
    assert offered in command(f"completion --line 'proflaunch train.py {typed}'")[1].split()
