"""What would waste accelerator time is refused before any rank starts."""

import sys

import pytest

from proflaunch.cli.main import main

from support.commands import PROFLAUNCH, free_port, proflaunch
from support.nodes import JOB, Node
from support.servers import BUCKET, s3_environment

slow = pytest.mark.slow
WRONG_SECRET = "not-the-secret-key"


@slow
@pytest.mark.parametrize(
    ("bucket", "env", "said"),
    [
        (BUCKET, {"AWS_SECRET_ACCESS_KEY": WRONG_SECRET}, "Check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY"),
        ("porfiles", {"AWS_ACCESS_KEY_ID": "unknown-key-id"}, "Check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY"),
        ("porfiles", {}, "the bucket porfiles does not exist"),
    ],
)
def test_a_wrong_key_or_bucket(tmp_path, s3, bucket, env, said):
    result = proflaunch(JOB, f"output.dir=s3://{bucket}/refused", cwd=tmp_path, env=s3.env | env)

    assert (result.status, result.stderr.count("\n"), said in result.stderr) == (2, 1, True), result.stderr
    assert WRONG_SECRET not in result.stderr
    assert list(tmp_path.iterdir()) == []
    assert s3.fs.ls("", refresh=True) == [BUCKET]


@slow
def test_doctor_makes_the_same_checks_and_leaves_nothing(s3):
    good = proflaunch("doctor", f"output.dir=s3://{BUCKET}/doctor", env=s3.env)
    nobody = s3_environment(f"http://127.0.0.1:{free_port()}")
    bad = proflaunch("doctor", f"output.dir=s3://{BUCKET}", "output.timeout_s=2", "--nnodes=2", env=nobody)

    assert (good.status, "FAILED" in good.stdout, s3.fs.find(f"{BUCKET}/doctor")) == (0, False, [])
    failed = [line.split()[1] for line in bad.stdout.splitlines() if line.startswith("FAILED")]
    assert (bad.status, failed) == (2, ["topology", "storage"])


@pytest.fixture
def refusal(tmp_path, monkeypatch, capsys):
    for name, value in s3_environment(f"http://127.0.0.1:{free_port()}").items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)

    def refuse(*arguments):
        assert main(list(map(str, arguments))) == 2
        assert not list(tmp_path.glob("*.pid"))
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return refuse


@pytest.mark.parametrize(
    ("url", "package", "extra"),
    [("s3://b", "s3fs", "s3"), ("obs://b", "s3fs", "s3"), ("gs://b", "gcsfs", "gcs"), ("az://b", "adlfs", "azure")],
)
def test_a_missing_extra(refusal, monkeypatch, url, package, extra):
    monkeypatch.setitem(sys.modules, package, None)

    assert f"`{extra}` extra. Install it with: pip install {package}" in refusal(JOB, f"output.dir={url}")


@pytest.mark.parametrize(
    ("override", "said"),
    [
        ("output.dir=s3://", "names no bucket"),
        ("output.dir=s3://id:hunter2@b/p", "s3://id:***@b/p: keep credentials out of the URL"),
        ("output.dir=s3:/b/p", "Did you mean s3://b/p?"),
        ("output.spool_dir=s3://b/p", "a folder on this node's disk"),
        ("output.dir=s4://b", "s4://b: Protocol not known"),
        (f"output.dir={JOB}/below", "Choose another output.dir"),
        (f"output.spool_dir={JOB}", "Choose another output.spool_dir"),
        ("output.min_spool_mb=999999999999", "Name a larger local disk with output.spool_dir"),
        ("analysis.steps=3-8,12", "none of the steps that are kept: steps 9-11"),
        ("dims.TP=4", "dims.MP=4 does not fit launch.nproc_per_node=1"),
    ],
)
def test_settings_that_would_waste_the_run(refusal, override, said):
    assert said in refusal(JOB, override)


@pytest.mark.parametrize("has_extra", [False, pytest.param(True, marks=slow)])
def test_a_dask_cluster_that_cannot_be_used(refusal, monkeypatch, tmp_path, has_extra):
    (tmp_path / "rank0.json").write_text("{}")
    if not has_extra:
        monkeypatch.setitem(sys.modules, "distributed", None)
    monkeypatch.setattr("proflaunch.flows.analyze.dask_cluster._CONNECT_TIMEOUT_S", 1)

    said = refusal("analyze", "rank0.json", "--dask", f"tcp://127.0.0.1:{free_port()}")

    assert ("no Dask scheduler answers" if has_extra else "pip install distributed") in said


def test_doctor_refuses_the_rules_file_that_a_launch_would(tmp_path):
    doctor = proflaunch("doctor", "analysis.rules=absent.yaml", cwd=tmp_path)
    launch = proflaunch("wrap", "analysis.rules=absent.yaml", "--", "true", cwd=tmp_path)

    assert (doctor.status, launch.status) == (2, 2)
    assert f"FAILED  rules     {launch.stderr.removeprefix('proflaunch: error: ')}" in doctor.stdout


@pytest.mark.slow
def test_the_launchers_own_warnings_reach_the_summary(tmp_path):
    (tmp_path / "spool").mkdir()
    small_disk = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=200m tmpfs spool && exec "$@"', "sh"]
    with Node(tmp_path, JOB, "output.name=run", program=[*small_disk, PROFLAUNCH]) as node:
        result = node.finish()

    assert ("spool_low" in result.codes, node.log.count("[spool_low]")) == (True, 1)
