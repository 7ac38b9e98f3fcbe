"""A stored run's own files (the manifest, run.json, receipts, records and summaries), read by each command."""

import shutil
from importlib.metadata import version
from unittest.mock import patch

from proflaunch.analysis.options import Options
from proflaunch.flows.analyze.paths import _from_summaries
from proflaunch.flows.collect.recover import recover
from proflaunch.flows.console import no_progress
from proflaunch.runs.spool import Spool
from proflaunch.storage.location import Location

from support.fuzz.damage import damage_bytes, damage_json
from support.fuzz.results import read_through, render
from support.stored_run import TRACE, contents, copy_run, edit_json, reseal

_SUMMARY, _RECORD, _RECEIPT = "rank_0/summary.json", "rank_0/record.json", "nodes/node_0.json"
_RULES = {
    "dims": {"MB": 2},
    "steps": "4-5",
    "groups": {"7": "tensor"},
    "site_rules": [{"pattern": r"my\.py", "purpose": "dp", "label": "mine", "kinds": ["all_reduce"]}],
}


def prepare(scratch):
    sample = copy_run(scratch / "sample")
    for name in ("manifest.json", "run.json"):
        edit_json(sample / name, lambda content: content.update(analysis=_RULES))
    edit_json(sample / "manifest.json", lambda content: content["versions"].update(proflaunch=version("proflaunch")))
    reseal(sample, "run.json")
    outside = scratch / "outside"
    outside.mkdir()
    (outside / "trace.json").write_text("{}")  # collect would compress it, and remove this
    texts = ["../../outside/trace.json", f"{outside}/trace.json", "..", ".", "rank_0", "record.json", "npu", "idle"]
    texts += ["layer.x", "layer.0", "mp_wait", "forward", "host", "PP", "(a+)+$", "per_node", "0-9"]

    def case(random):
        run = scratch / "run"
        shutil.rmtree(run, ignore_errors=True)
        shutil.copytree(sample, run, copy_function=shutil.copyfile)
        name = random.choice(("manifest.json", "manifest.json", "run.json", _RECEIPT, _RECORD, _SUMMARY, _SUMMARY))
        content = (run / name).read_bytes()
        damaged = damage_bytes(random, content) if random.random() < 0.2 else damage_json(random, content, texts)
        (run / name).write_bytes(damaged)
        if name in (_SUMMARY, _RECORD):
            reseal(run, name)
        for lost in (_RECEIPT, "rank_1/summary.json", "manifest.json", TRACE.format(1)):
            if lost != name != _SUMMARY and random.random() < 0.15:
                (run / lost).unlink()
        try:
            _command(random, run, name)
        finally:
            assert contents(outside) == {"trace.json": b"{}"}

    return case


def _command(random, run, damaged):
    if damaged in ("run.json", _RECEIPT) or random.random() < 0.15:
        _collect(random, run)
    elif damaged == _SUMMARY or random.random() < 0.3:
        if job := _from_summaries(Location.of(run), Options(), no_progress):
            render(random, job)
    else:
        read_through(random, run)


def _collect(random, run):
    # Spools are looked for where run.json says, which could be anywhere.
    with patch.object(Spool, "left_in", return_value=[]):
        job = recover(Location.of(run), no_progress)[1].job
    if job:
        render(random, job)
