"""Copies of the stored run of format 1, to be edited."""

import hashlib
import json
import shutil

from support.commands import ROOT

FORMAT_1 = ROOT / "tests" / "stored_runs" / "format_1"
TRACE = "rank_{0}/rank{0}.step4.pt.trace.json.gz"


def copy_run(destination):
    return shutil.copytree(FORMAT_1, destination)


def edit_json(path, change):
    content = json.loads(path.read_bytes())
    change(content)
    path.write_text(json.dumps(content))


def reseal(run, name):
    """Enters an edited file's new size and hash, as if it had been stored so."""
    for index, entered in (("nodes/node_0.json", [name]), ("manifest.json", [name, "nodes/node_0.json"])):
        entries = {each: describe((run / each).read_bytes()) for each in entered}
        edit_json(run / index, lambda content, entries=entries: content["files"].update(entries))


def describe(content):
    return {"size": len(content), "sha256": hashlib.sha256(content).hexdigest()}


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
