"""`kill_trials.py RECORDED WORK OUT`: kills the collection of a recorded node at each point in turn, then mends it."""

import json
import os
import shutil
import sys
from itertools import count
from pathlib import Path

from killed_launcher import main, main_killed_at

import proflaunch.cli.analyze
import proflaunch.cli.collect  # noqa: F401  (once, rather than in each child)


def was_killed(point, arguments):
    if (child := os.fork()) == 0:
        os._exit(main_killed_at(point, arguments))
    return os.WIFSIGNALED(os.waitpid(child, 0)[1])


recorded, work, out = map(Path, sys.argv[1:])
run = work / "profiles" / "run"
for point in count(1):
    shutil.rmtree(work)
    shutil.copytree(recorded, work)
    if not was_killed(point, ["collect", str(run)]):
        break
    outcome = {
        "point": point,
        "had_manifest": (run / "manifest.json").exists(),
        "analyze": main(["analyze", str(run), "--strict"]),
        "collect": main(["collect", str(run), "--strict"]),
        "traces_left": len(list(work.glob("spool/**/*.trace.*"))),
    }
    shutil.copytree(run, out / str(point))
    (out / f"{point}.json").write_text(json.dumps(outcome))
