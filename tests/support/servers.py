"""Real servers on loopback, installed on first use: SeaweedFS for S3, Slurm and Dask."""

import fcntl
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from support.commands import ROOT, environment, free_port, run, wait_until

CACHE = ROOT / ".cache"
KEY, SECRET = "test-key-id", "test-secret-key"
BUCKET = "profiles"


@contextmanager
def installing():
    CACHE.mkdir(exist_ok=True)
    with (CACHE / "install.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def must(command, env=None):
    result = run(command, env=env)
    assert result.status == 0, f"{command}: {result.stderr}"


def _start(command, log, env=None):
    with log.open("a") as file:
        words = list(map(str, command))
        return subprocess.Popen(words, cwd=log.parent, env=environment(**(env or {})), stdout=file, stderr=file)


def _end(process):
    process.kill()
    process.wait()


def free_ports(count):
    ports = set()
    while len(ports) < count:
        ports.add(free_port())
    return list(ports)


def s3_environment(endpoint):
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ENDPOINT_URL_S3": endpoint,
        "FSSPEC_S3_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_EC2_METADATA_DISABLED": "true",
    }


class S3Server:
    """Its identity may create buckets, and a write to a missing bucket does."""

    def __init__(self, folder):
        self._folder = folder
        self._weed = CACHE / "seaweedfs" / "bin" / "weed"
        with installing():
            if not self._weed.exists():
                assert shutil.which("micromamba"), "the slow tests install SeaweedFS with micromamba; put it on PATH"
                must(["micromamba", "create", "-y", "-p", CACHE / "seaweedfs", "-c", "conda-forge", "seaweedfs"])
        credentials = [{"accessKey": KEY, "secretKey": SECRET}]
        identity = {"name": "test", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        names = [f"{part}.{port}" for part in ("master", "volume", "filer", "s3") for port in ("port", "port.grpc")]
        self._ports = dict(zip(names, free_ports(len(names)), strict=True))
        self.endpoint = f"http://127.0.0.1:{self._ports['s3.port']}"
        self.env = s3_environment(self.endpoint)

    def __enter__(self):
        import s3fs

        self.fs = s3fs.S3FileSystem(key=KEY, secret=SECRET, endpoint_url=self.endpoint, use_listings_cache=False)
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        options = ["-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-volume.max=100"]
        options += ["-master.volumeSizeLimitMB=1024", "-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"]
        options += [f"-{name}={port}" for name, port in self._ports.items()]
        # By default it makes seven volumes at the first write, and holds up the next writes for 15 s meanwhile.
        one_volume = {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
        self._process = _start([self._weed, "server", *options], self._folder / "weed.log", one_volume)
        try:
            wait_until(self._takes_writes)
        except BaseException:
            self.kill()
            raise

    def kill(self):
        _end(self._process)

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    def read_folder(self, path):
        return {name.removeprefix(f"{path}/"): self.fs.cat_file(name) for name in self.fs.find(path)}

    def _takes_writes(self):
        assert self._process.poll() is None, (self._folder / "weed.log").read_text()[-2000:]
        try:
            socket.create_connection(("127.0.0.1", self._ports["s3.port"])).close()
            for _ in range(2):
                self.fs.pipe_file(f"{BUCKET}/ready", b"yes")
        except OSError:
            return False
        return True


_SLURM_CONF = """\
ClusterName=test
SlurmctldHost=localhost
SlurmctldPort={ports[0]}
SlurmUser=root
AuthInfo=socket={folder}/munge.sock
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/ctld.pid
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
KillWait=30
NodeName=n1 NodeHostname=localhost NodeAddr=127.0.0.1 Port={ports[1]} CPUs=2
NodeName=n2 NodeHostname=localhost NodeAddr=127.0.0.1 Port={ports[2]} CPUs=2
PartitionName=main Nodes=ALL Default=YES State=UP
"""


@contextmanager
def slurm_cluster():
    """Two virtual nodes. Gives the environment in which Slurm's commands reach them."""
    assert os.geteuid() == 0, "slurmd runs only as root"
    with installing():
        if not all(map(shutil.which, ("slurmctld", "slurmd", "sbatch", "munged"))):
            must(["apt-get", "update"])
            packages = ["slurmctld", "slurmd", "slurm-client", "munge"]
            must(
                ["apt-get", "install", "-y", "--no-install-recommends", *packages],
                {"DEBIAN_FRONTEND": "noninteractive"},
            )
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))  # short, for the sockets in it
        for name in ("state", "n1", "n2"):
            (folder / name).mkdir()
        (folder / "slurm.conf").write_text(_SLURM_CONF.format(folder=folder, ports=free_ports(3)))
        env = {"SLURM_CONF": str(folder / "slurm.conf")}
        must(["mungekey", "-c", "-k", folder / "munge.key"])
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        stack.callback(_end, _start(["munged", "-F", "-f", f"--socket={folder}/munge.sock", *files], folder / "log"))
        wait_until((folder / "munge.sock").exists)
        for daemon in (["slurmctld", "-D"], ["slurmd", "-D", "-N", "n1"], ["slurmd", "-D", "-N", "n2"]):
            stack.callback(_end, _start([*_named_localhost(), *daemon], folder / "log", env))
        wait_until(lambda: run(["sinfo", "-h", "-t", "idle", "-o", "%D"], env=env).stdout.strip() == "2")
        try:
            yield env
        finally:
            run(["scancel", "--partition=main"], env=env)
            wait_until(lambda: not run(["squeue", "-h"], env=env).stdout)


def _named_localhost():
    """Slurm's daemons bind the address of the host's name, which must be loopback."""
    names = [line.split() for line in Path("/etc/hosts").read_text().splitlines()]
    if any(line[:1] == ["127.0.0.1"] and socket.gethostname() in line for line in names):
        return []
    return ["unshare", "--uts", "sh", "-c", 'hostname localhost && exec "$@"', "sh"]


@contextmanager
def dask_cluster(folder, env):
    """A scheduler and two workers, each a process of its own. Gives the address."""
    dask = Path(sys.executable).with_name("dask")
    address, log = f"tcp://127.0.0.1:{free_port()}", folder / "dask.log"
    loopback = ["--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    with ExitStack() as stack:
        stack.callback(_end, _start([dask, "scheduler", f"--host={address}", *loopback], log))
        for _ in range(2):
            worker = [dask, "worker", address, "--host=127.0.0.1", "--no-nanny", "--nthreads=1", *loopback]
            stack.callback(_end, _start(worker, log, env))
        wait_until(lambda: log.read_text().count("Registered to") == 2)
        yield address
