"""Launchers as the nodes of a cluster, and spools as they leave them."""

import hashlib
import json
import re
import shlex
import signal
import subprocess
from dataclasses import asdict
from pathlib import Path

from proflaunch.config.schema import ProfileConfig
from proflaunch.runs.ending import JobEnd
from proflaunch.runs.nodes import RunInfo
from proflaunch.runs.record import Capture, RankRecord, write_json
from proflaunch.runs.spool import DESTINATION_FILE, Destination, Spool
from proflaunch.runs.spool_files import RENDEZVOUS_FILE, RendezvousInfo

from support.commands import PROFLAUNCH, SCRIPTS, Result, environment, free_port, wait_until
from support.kineto import Trace

JOB = SCRIPTS / "cluster_job.py"
RESULTS = ("nd_real.csv", "nd_perf_parts.csv", "detail.csv", "summary.json")


class Node:
    """A launcher with a working folder and a spool of its own."""

    def __init__(self, folder, *arguments, env=None, program=(PROFLAUNCH,), command="run"):
        self.folder = folder
        folder.mkdir(exist_ok=True)
        words = list(map(str, [*program, command, "output.spool_dir=spool", *arguments]))
        with (folder / "log").open("w") as log:
            options = {"env": environment(**(env or {})), "stdout": log, "stderr": log, "start_new_session": True}
            self.process = subprocess.Popen(words, cwd=folder, **options)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.send_signal(signal.SIGTERM)
        self.process.wait(100)

    @property
    def log(self):
        return (self.folder / "log").read_text()

    @property
    def spools(self):
        return list(self.folder.glob("spool/*"))

    @property
    def pids(self):
        return [int(path.read_text()) for path in self.folder.glob("*.pid")]

    def wait_for(self, condition):
        wait_until(lambda: condition() or self.process.poll() is not None)
        assert condition(), self.log

    def wait_until_paused(self, ranks):
        self.wait_for(lambda: len(list(self.folder.glob("paused_*"))) == ranks)

    def resume(self):
        (self.folder / "resume").touch()

    def finish(self, run="profiles/run"):
        return Result(self.process.wait(200), "", self.log, self.folder / run)


def static_nodes(folder, *arguments, env=None):
    rendezvous = ["--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    return [Node(folder / f"node{n}", *rendezvous, f"--node-rank={n}", *arguments, env=env) for n in range(2)]


def advised_command(log):
    """The arguments of the last `proflaunch collect` that the log tells the user to run."""
    return shlex.split(re.findall(r"proflaunch (collect .*?)(?: \[\w+\])?$", log, re.MULTILINE)[-1])


def read_folder(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def checked_manifest(files):
    """The manifest, which must list exactly the other files, with their checksums."""
    manifest = json.loads(files["manifest.json"])
    assert manifest["files"] == {
        name: {"size": len(content), "sha256": hashlib.sha256(content).hexdigest()}
        for name, content in files.items()
        if name != "manifest.json"
    }
    return manifest


def processes_naming(text):
    def names_it(path):
        try:
            return str(text).encode() in path.read_bytes()
        except OSError:
            return False

    return [int(path.parent.name) for path in Path("/proc").glob("[0-9]*/cmdline") if names_it(path)]


def made_up_spool(parent, output_dir, node=0, nodes=1, token="job-a", status=0, **profile):
    """With no ranks yet, for the run `output_dir/run`."""
    spool = Spool.create(parent)
    settings = asdict(ProfileConfig(active=1, **profile))
    info = RunInfo(token, ["proflaunch"], "profile: {}\n", settings, {}, str(parent))
    write_json(spool.path / DESTINATION_FILE, Destination(str(output_dir), 60, info))
    write_json(spool.path / RENDEZVOUS_FILE, RendezvousInfo("run", token, node, nodes, 0))
    spool.note_end(JobEnd(status))
    return spool


def add_rank(spool, rank, world_size, step_ms=10, attempt=0):
    """With one step of `step_ms`, or no trace for None."""
    folder = spool.path / f"attempt_{attempt}" / f"rank_{rank}"
    folder.mkdir(parents=True)
    place = {"node_rank": spool.rendezvous().node_rank, "world_size": world_size, "attempt": attempt}
    record = RankRecord(rank, **place, device="cpu", steps=10, exit_status=0)
    if step_ms:
        trace = Trace(rank, world_size, backend="gloo").annotation("proflaunch::step#9", 0, step_ms * 1000)
        trace.step(9, 0, step_ms * 1000).span("aten::mm", 100, 500).save(folder / "trace.json")
        record.selected, record.captures = True, [Capture(9, whole_steps=1, stopped=True, path="trace.json")]
    write_json(folder / "record.json", record)
