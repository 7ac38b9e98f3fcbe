"""Fuzzes one reader, under a cap on memory and on the time of each case. The status is 1 if a case failed.

python scripts/fuzz.py trace --seconds 600
python scripts/fuzz.py trace --seed 1234 --cases 1 --scratch /tmp/case     # one case again, keeping its files
"""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.fuzz.driver import TARGETS, cap_memory, confine, fuzz, load_target


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--seconds", type=float, default=600, help="of CPU time (default: 600)")
    parser.add_argument("--cases", type=int, default=sys.maxsize, help="stop after this many")
    parser.add_argument("--seed", type=int, default=0, help="of the first case")
    parser.add_argument("--scratch", type=Path, help="an empty folder, in which the last case's files are left")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="proflaunch-fuzz-") as temporary:
        scratch = (arguments.scratch or Path(temporary)).resolve()
        target = load_target(arguments.target, scratch)
        confine(scratch)
        cap_memory()
        outcome = fuzz(target, arguments.seed, arguments.cases, arguments.seconds, partial(print, flush=True))
    counts = ", ".join(f"{outcome.cases[kind]} {kind}" for kind in ("read", "refused", "faults"))
    print(f"{arguments.target}: {outcome.cases.total()} cases in {outcome.cpu_s:.0f} s of CPU time: {counts}")
    return bool(outcome.faults)


if __name__ == "__main__":
    sys.exit(main())
