"""Configuration values are accepted as people type them, and a mistake gets one message before anything starts."""

import shlex

import pytest
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st

from proflaunch.cli.main import main
from proflaunch.config.compose import compose_config
from proflaunch.config.schedule import overrides_that_fit, upcoming_cycle
from proflaunch.config.schema import ProfileConfig
from proflaunch.errors import UsageError
from proflaunch.ranges import format_ranges, parse_ranges


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.py").touch()
    presets = tmp_path / "my conf" / "profile"
    presets.mkdir(parents=True)
    (presets / "mine.yaml").write_bytes(b"\xef\xbb\xbfdefaults: [npu_level2]\r\nranks: [0, 1]\r\nactive: 5\r\n")
    (presets / "typo.yaml").write_text("activ: 5\n")
    (presets / "mistyped.yaml").write_text("active: many\n")
    (presets / "broken.yaml").write_text("active: [5\n")

    def call(line):
        status = main(shlex.split(line))
        return status, *capsys.readouterr()

    return call


@pytest.mark.parametrize(
    ("words", "key", "value"),
    [
        ("+profile=npu_level2", "profile.npu.level", "level2"),
        ("profile=npu_level0", "profile.npu.level", "level0"),
        ("+profile=npu_level0 ++profile=structure", "profile.npu.level", "level0"),
        ("+profile=npu_level0 +profile=npu_level2", "profile.npu.level", "level2"),
        ("profile.npu.level=level2 +profile=npu_level0", "profile.npu.level", "level2"),
        ("profile.ranks=0,2", "profile.ranks", "0,2"),
        ("profile.ranks=[0,2]", "profile.ranks", "[0,2]"),
        ("+profile.active=5", "profile.active", 5),
        ("'output.dir=a b/lr=1e3,训练 (1)#'", "output.dir", "a b/lr=1e3,训练 (1)#"),
        ("output.name=1e3", "output.name", "1e3"),
        ("output.name=\"'a,b'\"", "output.name", "a,b"),
        ("'output.name=x${profile.active}'", "output.name", "x3"),
        ("profile.npu.host_sys=cpu,mem", "profile.npu.host_sys", ["cpu", "mem"]),
        ("profile.with_stack=True", "profile.with_stack", True),
        ("dims.tp=2", "dims.MP", 2),
        ("--master_port 29400", "launch.master_port", 29400),
        ("--max-restarts=0", "launch.max_restarts", 0),
        ("--config-dir 'my conf' +profile=mine", "profile.ranks", "0,1"),
        ("--config-dir 'my conf' +profile=mine", "profile.npu.level", "level2"),
    ],
)
def test_a_value_is_parsed_as_typed(command, words, key, value):
    status, out, err = command(f"--dry-run --nproc_per_node 4 train.py {words}")

    assert status == 0, err
    found = yaml.safe_load(out)
    for part in key.split("."):
        found = found[part]
    assert found == value


def test_a_dry_run_shows_the_steps_and_the_command_and_writes_nothing(command, tmp_path):
    _, out, _ = command("--nproc-per-node=2 train.py --dry-run -- --r 'a b' -- x=1")

    assert "steps 9-11" in out
    assert "torchrun --nproc-per-node=2 " in out
    assert out.rstrip().endswith("train.py --r 'a b' -- x=1")
    assert not (tmp_path / "profiles").exists()


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("train.py profile.activ=2", "Did you mean profile.active?"),
        ("train.py +profile.levl=1", "unknown key profile.levl"),
        ("train.py +profil=cpu", "Did you mean profile?"),
        ("train.py nproc_per_node=2", "Did you mean launch.nproc_per_node?"),
        ("train.py +profile=npu_levl1", "Did you mean npu_level1?"),
        ("train.py profile.active=many", "profile.active=many: must be a whole number"),
        ("train.py profile.active=0", "must be 1 or more"),
        ("train.py profile.with_stack=maybe", "must be true or false"),
        ("train.py profile.npu.level=Level1", "Did you mean level1?"),
        ("train.py +profile=npu_level0 profile.npu.aic_metrics=memory", "Use level1 or level2"),
        ("train.py profile.npu.host_sys=cpu,gpu", "must be one of cpu, mem"),
        ("train.py profile.ranks=3-1", "runs backwards"),
        ("train.py profile.ranks=0,2", "the last rank is 0"),
        ("train.py profile.device=npu", "torch_npu is not installed"),
        ("train.py profile.repeat=0 profile.stop_after=true", "needs a last cycle"),
        ("train.py 'output.name=${nowhere}'", "nowhere"),
        ("train.py output.dir=train.py/x", "train.py"),
        ("train.py dims.DP=0", "must be 1 or more"),
        ("train.py analysis.rules=absent.yaml", "absent.yaml"),
        ("trian.py", "Did you mean train.py?"),
        ("-m no.such.module", "no such module"),
        ("analyse x", "Did you mean analyze?"),
        ("--nproc-per-nod 2 train.py", "Did you mean --nproc-per-node?"),
        ("--nproc-per-node train.py", "name a script"),
        ("train.py --lr 1e-4 profile.active=2", "proflaunch train.py profile.active=2 -- --lr 1e-4"),
        ("train.py config.yaml", "proflaunch train.py -- config.yaml"),
        ("train.py --config-dir nowhere", "no presets there"),
        ("train.py --config-dir 'my conf' +profile=typo", "typo.yaml: unknown key profile.activ"),
        ("train.py --config-dir 'my conf' +profile=mistyped", "must be a whole number"),
        ("train.py --config-dir 'my conf' +profile=broken", "broken.yaml"),
    ],
)
def test_a_mistake_gets_status_2_and_one_message(command, line, advice):
    status, out, err = command(line)

    assert (status, out) == (2, "")
    assert advice in err
    assert err.count("proflaunch:") == 1


@pytest.mark.parametrize("before", ["", "\ufeff", "\ufeff# 性能\r\n", "---\r\n"])
def test_a_preset_saved_on_windows_keeps_its_package(tmp_path, before):
    preset = tmp_path / "配置 [1]/profile/mine.yaml"
    preset.parent.mkdir(parents=True)
    preset.write_bytes(f"{before}# @package _global_\r\nlaunch:\r\n  role: 性能\r\n".encode())

    assert compose_config([("profile", "mine")], preset.parents[1]).launch.role == "性能"


@pytest.mark.parametrize("encoding", ["utf-16", "gbk"])
def test_a_preset_that_is_not_utf8_is_refused(command, tmp_path, encoding):
    (tmp_path / "my conf/profile/mine.yaml").write_bytes("# 性能\nactive: 7\n".encode(encoding))

    status, _, err = command("train.py --config-dir 'my conf' +profile=mine")

    assert (status, "mine.yaml: it is not UTF-8 text" in err) == (2, True)


@pytest.mark.parametrize(
    ("file", "advice"), [("mine.yml", "Rename"), ("mine.yaml.txt", "Rename"), ("mine.yaml", "@package _global_")]
)
def test_a_preset_with_a_wrong_extension_or_section_gets_advice(tmp_path, file, advice):
    (tmp_path / "profile").mkdir()
    (tmp_path / "profile" / file).write_text("profile:\n  active: 5\n")

    with pytest.raises(UsageError, match=advice):
        compose_config([("profile", "mine")], tmp_path)


def test_a_preset_may_not_have_a_built_in_name(command, tmp_path):
    (tmp_path / "my conf/profile/cpu.yaml").write_text("active: 7\n")

    status, _, err = command("train.py --config-dir 'my conf' +profile=cpu")

    assert (status, "Rename it" in err) == (2, True)


small = st.integers(0, 4)
schedules = st.fixed_dictionaries(
    {"skip_first": small, "wait": small, "warmup": small, "active": st.integers(1, 4), "repeat": small}
)


def is_kept(profile, step):
    cycle = upcoming_cycle(profile, step)
    return bool(cycle and cycle.first_kept <= step < cycle.end)


@pytest.mark.filterwarnings("ignore:Profiler won't be using warmup")
@given(schedules)
def test_we_keep_the_steps_that_torchs_schedule_records(values):
    action = torch.profiler.schedule(**values)

    for step in range(70):
        assert is_kept(ProfileConfig(**values), step) == action(step).name.startswith("RECORD")


@given(schedules, st.integers(1, 20))
def test_the_suggested_overrides_fit_the_job(values, steps):
    for word in overrides_that_fit(ProfileConfig(**values), steps).split():
        key, value = word.removeprefix("profile.").split("=")
        values[key] = int(value)

    assert min(values.values()) >= 0
    assert upcoming_cycle(ProfileConfig(**values), 0).end == steps


@given(st.sets(st.integers(0, 40), min_size=1))
def test_a_formatted_rank_list_parses_to_the_same_ranks(ranks):
    assert {rank for each in parse_ranges(format_ranges(ranks)) for rank in each} == ranks
