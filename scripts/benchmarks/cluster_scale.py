"""Times merging and analyzing the runs of large jobs, and uploading a large trace to S3 (SeaweedFS on loopback)."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from large_runs import write_first_release_run, write_wider_run
from measure import PROFLAUNCH, cost_of, report

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
from support.nodes import add_rank, made_up_spool
from support.servers import BUCKET, S3Server

# The least that a merge of the ranks' own summaries could do, keeping none of them.
DECODE_EACH = """
import gc, glob, sys, msgspec
gc.disable()
for name in glob.glob(sys.argv[1] + "/rank_*/summary.json"):
    msgspec.json.decode(open(name, "rb").read())
"""


def record_seed(folder):
    """Records a run of the data x tensor parallel example on four ranks, with 32 layers and their structure."""
    example = Path(__file__).parents[1] / "examples" / "tensor_parallel.py"
    command = [PROFLAUNCH, "--nproc-per-node=4", example, "+profile=structure"]
    command += [f"output.dir={folder.parent}", f"output.name={folder.name}", "--", "--layers=32"]
    subprocess.run(command, check=True, capture_output=True)
    return folder


def measure_run(title, run, commands, most_s, most_mb):
    each_kb = (run / "rank_1" / "summary.json").stat().st_size / 1e3
    baseline = cost_of([sys.executable, "-c", DECODE_EACH, run], repeats=1)
    print(f"{title}, {each_kb:.0f} kB each. Only decoding them with msgspec takes {baseline.seconds:.1f} s.")
    for command, *options in commands:
        cost = cost_of([PROFLAUNCH, command, run, *options], repeats=2)
        report(f"  {command}, {baseline.seconds / cost.seconds:.1f}x that speed", cost.seconds, "s", at_most=most_s)
        report("    its peak memory", cost.peak_mb, "MB", at_most=most_mb)
    shutil.rmtree(run)


def merging(seed, ranks, scratch):
    for size, most_s, most_mb in ((ranks, 4, 250), (10 * ranks, 40, 600)):
        run, commands = write_wider_run(seed, size, scratch / "run"), [["collect", "--strict"], ["analyze", "--strict"]]
        measure_run(f"{size:,} recorded ranks", run, commands, most_s, most_mb)
    measure_run(f"{ranks:,} ranks of 0.1.0", write_first_release_run(ranks, scratch / "run"), [["collect"]], 5, 500)


def uploading(megabytes, scratch):
    with S3Server(scratch) as s3:
        os.environ.update(s3.env)
        spool = made_up_spool(scratch / "spool", f"s3://{BUCKET}")
        add_rank(spool, 0, 1)
        with (spool.path / "attempt_0" / "rank_0" / "large.json.gz").open("wb") as file:
            file.writelines(os.urandom(10**6) for _ in range(megabytes))  # random, as compressed data is
        cost = cost_of([PROFLAUNCH, "collect", spool.path, "--strict"], repeats=1)
        assert s3.fs.size(f"{BUCKET}/run/rank_0/large.json.gz") == megabytes * 10**6
    report(f"peak memory in uploading {megabytes:,} MB ({cost.seconds:.0f} s)", cost.peak_mb, "MB", at_most=300)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=Path, help="a run of tensor_parallel.py on four ranks (default: record one)")
parser.add_argument("--ranks", type=int, default=1024, help="a multiple of 8; ten times as many are merged too")
parser.add_argument("--megabytes", type=int, default=1000, help="the size of the upload")
parser.add_argument("--only", choices=("merge", "upload"))
args = parser.parse_args()
with tempfile.TemporaryDirectory() as name:
    if args.only != "upload":
        merging(args.seed or record_seed(Path(name, "seed")), args.ranks, Path(name))
    if args.only != "merge":
        uploading(args.megabytes, Path(name))
