"""Times `proflaunch analyze` against a bare json.load, a bare decode and HolisticTraceAnalysis, as whole processes."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from big_traces import construct_device_trace, record_host_trace, repeat_trace
from isal import igzip
from measure import PROFLAUNCH, cost_of, costs_in_turns, peak_with_workers_mb, report

JSON_LOAD = "import json, sys; json.load(open(sys.argv[1]))"
BARE_DECODE = Path(__file__).with_name("bare_decode.py")
HTA = (
    "import sys; from hta.trace_analysis import TraceAnalysis;"
    "TraceAnalysis(trace_dir=sys.argv[1]).get_temporal_breakdown(visualize=False)"
)


def write(seed, folder, megabytes, ranks=1):
    folder.mkdir()
    for rank in range(ranks):
        repeat_trace(seed, folder / f"rank{rank}.json", megabytes, rank)
    return folder


def analyze(path):
    return [PROFLAUNCH, "analyze", path]


def device_seed():
    return args.device_seed.read_bytes() if args.device_seed else construct_device_trace()


def on_one_core(kind, seed, scratch, times_json_load):
    """Reports against the baselines, and returns proflaunch's cost and the limit's."""
    trace = write(seed, scratch / kind, args.megabytes) / "rank0.json"
    commands = {
        "proflaunch": analyze(trace),
        "bare decode": [sys.executable, BARE_DECODE, trace],
        "json.load": [sys.executable, "-c", JSON_LOAD, trace],
    }
    ours, limit, bare = costs = costs_in_turns([(command, 1) for command in commands.values()], args.repeats)
    print(f"{kind} trace, {trace.stat().st_size / 1e6:.0f} MB, one core")
    for name, cost in zip(commands, costs, strict=True):
        # Linux starts a child's peak at this script's own memory, which is more than the bare decode needs.
        print(f"  {name}: {cost.seconds:.2f} s" + ("" if cost is limit else f", {cost.peak_mb:.0f} MB"))
    report("  faster than json.load", bare.seconds / ours.seconds, "x", at_least=times_json_load)
    report("  share of json.load's peak memory", ours.peak_mb / bare.peak_mb, "", at_most=0.2)
    return ours, limit


def host(scratch):
    on_one_core("host", args.host_seed.read_bytes() if args.host_seed else record_host_trace(scratch), scratch, 4)


def device(scratch):
    ours, limit = on_one_core("device", device_seed(), scratch, 7)
    report("  time over the bare decode's", ours.seconds / limit.seconds, "x", at_most=1.5)
    if args.hta_python:
        hta = cost_of([args.hta_python, "-c", HTA, scratch / "device"], repeats=1).seconds
        report(f"  faster than HolisticTraceAnalysis ({hta:.1f} s)", hta / ours.seconds, "x", at_least=15)


def two_over_one(what, path, repeats, at_most):
    one, two = costs_in_turns([(analyze(path), 1), (analyze(path), 2)], repeats)
    report(f"{what} on two cores, over one core's {one.seconds:.2f} s", two.seconds / one.seconds, "", at_most=at_most)


def cores(scratch):
    plain, packed = write(device_seed(), scratch / "plain", args.megabytes) / "rank0.json", scratch / "rank0.json.gz"
    with open(plain, "rb") as source, igzip.open(packed, "wb") as target:
        shutil.copyfileobj(source, target)
    two_over_one("one trace", plain, args.repeats, at_most=0.62)
    two_over_one("one gzipped trace", packed, args.repeats, at_most=0.62)


def ranks(scratch):
    eight = write(device_seed(), scratch / "eight", args.megabytes, ranks=8)
    two_over_one("eight ranks", eight, min(2, args.repeats), at_most=0.6)


def large(scratch):
    usual, huge = (write(device_seed(), scratch / str(times), times * args.megabytes) for times in (1, 10))
    short, long = costs_in_turns([(analyze(usual), 1), (analyze(huge), 1)], 1)
    print(f"device trace, {(huge / 'rank0.json').stat().st_size / 1e6:.0f} MB: {long.seconds:.1f} s on one core")
    report("  time for ten times the input", long.seconds / short.seconds, "x", at_most=11)
    report("  peak memory on one core", long.peak_mb, "MB", at_most=500)
    report("  peak memory on all cores, with the workers'", peak_with_workers_mb(analyze(huge)), "MB", at_most=500)


MEASUREMENTS = {each.__name__: each for each in (host, device, cores, ranks, large)}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--megabytes", type=int, default=340, help="the size of each trace; `large` has ten times that")
parser.add_argument("--repeats", type=int, default=3, help="runs of each command; fewer for `ranks` and `large`")
parser.add_argument("--host-seed", type=Path, help="a host trace with stacks to repeat (default: record one)")
parser.add_argument("--device-seed", type=Path, help="a device trace to repeat (default: construct one)")
parser.add_argument("--hta-python", help="a Python that has HolisticTraceAnalysis installed")
parser.add_argument("--only", nargs="+", choices=MEASUREMENTS, default=list(MEASUREMENTS))
args = parser.parse_args()
for measurement in args.only:
    with tempfile.TemporaryDirectory() as folder:
        MEASUREMENTS[measurement](Path(folder))
