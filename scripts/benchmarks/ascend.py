"""Times `proflaunch analyze` on Ascend captures, as ratios to two baselines timed in the same run.

python scripts/benchmarks/ascend.py rows [--narrow]     a million kernels, against csv.DictReader merely reading them
python scripts/benchmarks/ascend.py vendor CAPTURES     against `msprof-analyze cluster`
"""

import argparse
import json
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import PROFLAUNCH, costs_in_turns, report

VENDOR_ENVIRONMENT = Path(__file__).resolve().parents[2] / ".cache" / "msprof-analyze"
READ_ONLY = "import csv, sys\nfor row in csv.DictReader(open(sys.argv[1], newline='')): pass"
EPOCH_NS = 1_764_246_877_000_000_000
STEPS = 4
COLLECTIVE_EVERY = 100
# Level1's 47 columns, or Level0's 8.
WIDE_HEADER = (
    "Step Id,Device_id,Model ID,Task ID,Stream ID,Name,Type,OP State,Accelerator Core,Start Time(us),Duration(us),"
    "Wait Time(us),Block Dim,Mix Block Dim,HF32 Eligible,Input Shapes,Input Data Types,Input Formats,Output Shapes,"
    "Output Data Types,Output Formats,Context ID," + ",".join(f"counter_{number}" for number in range(25))
)
WIDE_ROW = (
    '{step},0,4294967295,{row},2,{name},MatMulV3,dynamic,{core},{start}\t,{duration},1.250,40,0,NO,"""4096,1024;'
    '3072,1024""",DT_BF16;DT_BF16,ND;ND,"""4096,3072""",DT_BF16,ND,N/A,' + ",".join(["0.0", "12.345"] * 12) + ",0.000\n"
)
NARROW_HEADER = "Step Id,Name,Type,Accelerator Core,Start Time(us),Duration(us),Wait Time(us),Block Dim"
NARROW_ROW = "{step},{name},N/A,{core},{start}\t,{duration},1.250,0\n"


def write_capture(capture, rows, narrow):
    """Writes a capture, and returns the mean compute and exposed time of a step, in ms."""
    output = capture / "ASCEND_PROFILER_OUTPUT"
    output.mkdir(parents=True)
    generator, now, operators = random.Random(0), EPOCH_NS, {}
    totals = [[0, 0, 0] for _ in range(STEPS)]
    with open(output / "kernel_details.csv", "w") as file:
        print(NARROW_HEADER if narrow else WIDE_HEADER, file=file)
        for row in range(rows):
            step, duration, communicates = (
                row * STEPS // rows,
                generator.randrange(2000, 90000),
                not row % COLLECTIVE_EVERY,
            )
            name = (
                f"hcom_allGather__612_{row}_1" if communicates else f"aclnnMatmul_MatMulV3Common_MatMulV3_{row % 300}"
            )
            cells = {"step": step, "row": row, "name": name, "core": "COMMUNICATION" if communicates else "AI_CORE"}
            times = {"start": f"{now // 1000}.{now % 1000:03}", "duration": duration / 1000}
            file.write((NARROW_ROW if narrow else WIDE_ROW).format(**cells, **times))
            if communicates:
                operators.setdefault(f"step{step}", {"collective": {}})["collective"][f"{name}@5862276093215481612"] = {
                    "Communication Time Info": {"Start Timestamp(us)": now / 1000, "Elapse Time(ms)": duration / 1e6},
                    "Communication Bandwidth Info": {"SDMA": {"Transit Size(MB)": 8.0}},
                }
            totals[step][communicates] += duration / 1000
            totals[step][2] += 1.25
            now += duration + 1250
    lines = [f"{step},{c},{e},0,{free},{c + e + free},0" for step, (c, e, free) in enumerate(totals)]
    header = "Step,Computing,Communication(Not Overlapped),Overlapped,Free,Stage,Bubble"
    (output / "step_trace_time.csv").write_text("\n".join([header, *lines]))
    if not narrow:
        (output / "communication.json").write_text(json.dumps(operators))
    table = {"parallel_group_info": {"group_name_0": {"group_name": "dp", "global_ranks": [0, 1]}}}
    (capture / "profiler_metadata.json").write_text(json.dumps(table))
    return [sum(step[part] for step in totals) / STEPS / 1000 for part in (0, 1)]


def race(ours, name, theirs, repeats, cores, at_least):
    """Times both commands as whole processes, start-up included, and reports the ratio."""
    mine, other = costs_in_turns([(ours, cores), (theirs, cores)], repeats)
    print(f"proflaunch analyze: {mine.seconds:.2f} s, {mine.peak_mb:.0f} MB; {name}: {other.seconds:.2f} s")
    report(f"speed against {name}", other.seconds / mine.seconds, "x", at_least=at_least)


def against_dict_reader(folder, args):
    planted = write_capture(folder / "capture", args.rows, args.narrow)
    table = next(folder.rglob("kernel_details.csv"))
    print(f"{args.rows:,} rows, {table.stat().st_size / 1e6:.0f} MB")
    ours = [PROFLAUNCH, "analyze", folder / "capture", "--strict", "--out", folder / "ours"]
    race(ours, "csv.DictReader", [sys.executable, "-c", READ_ONLY, table], args.repeats, cores=1, at_least=1.5)
    mean = json.loads((folder / "ours" / "summary.json").read_text())["mean"]
    assert abs(mean["comp"] - planted[0]) + abs(mean["op_wait"] - planted[1]) < 0.001, "the result is wrong"


def against_vendor(folder, args):
    tool = args.tool or VENDOR_ENVIRONMENT / "bin" / "msprof-analyze"
    if not args.tool and not tool.exists():
        subprocess.run([sys.executable, "-m", "venv", VENDOR_ENVIRONMENT], check=True)
        subprocess.run([tool.with_name("pip"), "install", "--quiet", "msprof-analyze"], check=True)
    captures = shutil.copytree(args.captures, folder / "captures", copy_function=shutil.copyfile)
    (folder / "theirs").mkdir()
    theirs = [tool, "cluster", "-d", captures, "-o", folder / "theirs"]
    race(
        [PROFLAUNCH, "analyze", captures, "--out", folder / "ours"],
        "msprof-analyze cluster",
        theirs,
        args.repeats,
        cores=2,
        at_least=5,
    )
    assert any((folder / "theirs").rglob("cluster_*")), "msprof-analyze wrote nothing"


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--repeats", type=int, default=3)
modes = parser.add_subparsers(required=True)
mode = modes.add_parser("rows")
mode.add_argument("--rows", type=int, default=1_000_000)
mode.add_argument("--narrow", action="store_true", help="Level0's 8 columns in place of Level1's 47")
mode.set_defaults(run=against_dict_reader)
mode = modes.add_parser("vendor")
mode.add_argument("captures", type=Path, help="a folder with one capture per rank")
mode.add_argument("--tool", type=Path, help="msprof-analyze; by default it is installed under .cache/")
mode.set_defaults(run=against_vendor)
arguments = parser.parse_args()
with tempfile.TemporaryDirectory() as scratch:
    arguments.run(Path(scratch), arguments)
