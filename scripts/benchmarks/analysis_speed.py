"""Times `proflaunch analyze` against a bare json.load and against HolisticTraceAnalysis, as whole processes."""

import argparse
import sys
import tempfile
from pathlib import Path

from big_traces import construct_device_trace, record_host_trace, repeat_trace
from measure import PROFLAUNCH, cost_of, report

JSON_LOAD = "import json, sys; json.load(open(sys.argv[1]))"
HTA = (
    "import sys; from hta.trace_analysis import TraceAnalysis;"
    "TraceAnalysis(trace_dir=sys.argv[1]).get_temporal_breakdown(visualize=False)"
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--megabytes", type=int, default=300, help="the size of each trace")
parser.add_argument("--repeats", type=int, default=3, help="runs of each command; at most two for eight ranks")
parser.add_argument("--host-seed", type=Path, help="a host trace with stacks to repeat (default: record one)")
parser.add_argument("--device-seed", type=Path, help="a device trace to repeat (default: construct one)")
parser.add_argument("--hta-python", help="a Python that has HolisticTraceAnalysis installed")
args = parser.parse_args()


def write(seed, folder, megabytes, ranks=1):
    folder.mkdir()
    for rank in range(ranks):
        repeat_trace(seed, folder / f"rank{rank}.json", megabytes, rank)
    return folder


def compare(kind, seed, scratch):
    big = write(seed, scratch / kind, args.megabytes)
    ours = cost_of([PROFLAUNCH, "analyze", big], repeats=args.repeats)
    bare = cost_of([sys.executable, "-c", JSON_LOAD, big / "rank0.json"], repeats=args.repeats)
    print(f"{kind} trace, {(big / 'rank0.json').stat().st_size / 1e6:.0f} MB")
    for name, cost in (("proflaunch", ours), ("json.load", bare)):
        print(f"  {name}: {cost.seconds:.2f} s, {cost.peak_mb:.0f} MB")
    report("  faster than json.load", bare.seconds / ours.seconds, "x", at_least=4)
    report("  share of json.load's peak memory", ours.peak_mb / bare.peak_mb, "", at_most=0.2)
    small = write(seed, scratch / f"{kind}-tenth", max(1, args.megabytes // 10))
    tenth = cost_of([PROFLAUNCH, "analyze", small], repeats=args.repeats)
    report("  time for ten times the input", ours.seconds / tenth.seconds, "x", at_most=11)
    if kind == "device" and args.hta_python:
        hta = cost_of([args.hta_python, "-c", HTA, big], repeats=1)
        report(
            f"  faster than HolisticTraceAnalysis ({hta.seconds:.1f} s)", hta.seconds / ours.seconds, "x", at_least=15
        )


with tempfile.TemporaryDirectory() as name:
    scratch = Path(name)
    compare("host", args.host_seed.read_bytes() if args.host_seed else record_host_trace(scratch), scratch)
    device_seed = args.device_seed.read_bytes() if args.device_seed else construct_device_trace()
    compare("device", device_seed, scratch)
    eight = write(device_seed, scratch / "eight", args.megabytes, ranks=8)
    one, two = (cost_of([PROFLAUNCH, "analyze", eight], cores, min(2, args.repeats)).seconds for cores in (1, 2))
    report(f"eight ranks on two cores, over one core's {one:.1f} s", two / one, "", at_most=0.6)
