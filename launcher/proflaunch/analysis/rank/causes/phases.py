"""Times the user's own ranges, and forward passes without gradients, on the step's clock."""

from collections import Counter

import numpy as np

from proflaunch.analysis.causes import PHASE, WITHOUT_GRADIENTS
from proflaunch.analysis.intervals import IntervalSet, count_within, cover
from proflaunch.analysis.rank.causes.lines import Lines
from proflaunch.analysis.rank.causes.tally import Tally
from proflaunch.analysis.rank.host import Host
from proflaunch.analysis.rank.step_spans import on_device_clock
from proflaunch.runs import marks
from proflaunch.traces.timeline import Ints, SpanKind

_NOT_THE_USERS = (
    rf"^({marks.PREFIX}|ProfilerStep#|Optimizer\.|enumerate\(|(Distributed|FullySharded)DataParallel|FSDP::|Hccl)"
    r"|^(gloo|\wccl|symm_mem):|^(## Call CompiledFxGraph|Torch-Compiled Region|TorchDynamo|CUDAGraph)|dynamo_timed"
)
_TRAINING = rf"^({marks.FORWARD}$|{marks.BACKWARD}|{marks.OPTIMIZER}|{marks.STEP}|Optimizer\.step#)"
_MOST_NAMES = 100
_BETWEEN_TOKENS_NS = 20_000_000


def add_phases(tally: Tally, host: Host, lines: Lines) -> None:
    spans = host.spans
    rows = np.flatnonzero((spans.kind == SpanKind.ANNOTATION) & ~host.named(_NOT_THE_USERS))
    lengths = np.bincount(spans.name[rows], spans.end[rows] - spans.start[rows])
    phases = {
        (host.timeline.names[name], ""): _calls(host, rows[spans.name[rows] == name])
        for name in np.argsort(-lengths, kind="stable")[:_MOST_NAMES].tolist()
        if lengths[name]
    }
    if len((stretches := _without_gradients(host)).start):
        pieces, ids = lines.share(stretches)
        by_line = Counter[int]()
        for line, ns in zip(ids.tolist(), (pieces.end - pieces.start).tolist(), strict=True):
            by_line[line] += ns
        phases[WITHOUT_GRADIENTS, lines.line(by_line.most_common(1)[0][0])[0]] = host.times(stretches)
    if not phases:
        return
    start, end = (np.concatenate(each) for each in zip(*phases.values(), strict=True))
    ids = np.repeat(np.arange(len(phases)), [len(each.start) for each in phases.values()])
    step = tally.issued_in(start)
    if len(host.timeline.device):
        start, end = on_device_clock(host.timeline.device, np.array([start, end]))
    ns = np.minimum(end, tally.bounds.end[-1]) - np.maximum(start, tally.bounds.start[0])
    tally.add(PHASE, list(phases).__getitem__, ids, step, ns.clip(min=0))


def _calls(host: Host, rows: Ints) -> IntervalSet:
    return cover(host.spans.start[rows], host.spans.end[rows])


def _without_gradients(host: Host) -> IntervalSet:
    """Joins calls that follow closely, so that what a generation loop does between tokens counts too."""
    rows = np.flatnonzero(host.named(f"^{marks.FORWARD_WITHOUT_GRADIENTS}"))
    if len(rows):  # within an operator, it is a checkpointed block of the training's own forward pass
        rows = rows[~host.cover(host.spans.kind == SpanKind.OPERATOR).contains(host.start[rows])]
    calls = host.cover(rows)
    if not len(calls.start):
        return calls
    between = count_within(np.sort(host.start[host.named(_TRAINING)]), calls.end[:-1], calls.start[1:])
    lengths = calls.end - calls.start
    is_far = calls.start[1:] - calls.end[:-1] > np.maximum(_BETWEEN_TOKENS_NS, np.minimum(lengths[1:], lengths[:-1]))
    is_apart = (between > 0) | is_far | (host.thread(calls.start[1:]) != host.thread(calls.start[:-1]))
    return IntervalSet(calls.start[np.r_[True, is_apart]], calls.end[np.r_[is_apart, True]])
