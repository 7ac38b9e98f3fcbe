"""Adds up communication by the line that called it, and by Ascend's links."""

from functools import reduce

import numpy as np

from proflaunch.analysis.causes import CALLER, LINK, SMALL, SMALL_IN_FORWARD, SMALL_MESSAGE_BYTES
from proflaunch.analysis.intervals import IntervalSet, cover, length_within
from proflaunch.analysis.parts import Pass
from proflaunch.analysis.rank.causes.lines import innermost_line
from proflaunch.analysis.rank.causes.tally import Tally
from proflaunch.analysis.rank.exchanges import buffer_bytes
from proflaunch.analysis.rank.step_parts import NS_PER_MS, AttributedCalls
from proflaunch.traces.timeline import Interner, Link, Timeline


def add_callers(tally: Tally, timeline: Timeline, attributed: AttributedCalls, hiding: list[IntervalSet]) -> None:
    """Communication counts as a wait within the steps, except during `hiding`."""
    if not attributed:
        return
    sites, ids, sizes = Interner(), [], []
    for call, (column, label, _) in attributed:
        size = buffer_bytes(call, timeline)
        small = (SMALL_IN_FORWARD if call.within == Pass.FORWARD else SMALL) * (0 < size <= SMALL_MESSAGE_BYTES)
        ids.append(sites[column, label, call.caller, () if call.caller else call.frames, small])
        sizes.append(size if call.issued else 0)
    keys = Interner()
    of_site = [
        keys[(column, label, *(caller or innermost_line(frames)), small)]
        for column, label, caller, frames, small in sites
    ]
    spans = np.array([(at, *span) for at, (call, _) in enumerate(attributed) for span in call.spans], np.int64)
    index, start, end = spans.reshape(-1, 3).T
    exposed = reduce(IntervalSet.without, hiding, cover(start, end).intersection(tally.bounds))
    ns = np.bincount(index, length_within(exposed, start, end), len(attributed))
    step = tally.bounds.index_of(np.array([call.time for call, _ in attributed], np.int64))
    calls, nbytes = np.array([call.issued for call, _ in attributed], np.float64), np.array(sizes, np.float64)
    tally.add(CALLER, list(keys).__getitem__, np.array(of_site)[ids], step, ns, calls, nbytes, ns * (nbytes > 0))


def add_links(tally: Tally, links: list[Link]) -> None:
    index: dict[int | None, int] = {number: at for at, number in enumerate(tally.numbers.tolist())}
    keys = Interner()
    ids = np.array([keys[each.group, each.pair, each.transport] for each in links], np.int64)
    step = np.array([index.get(each.step, 0 if each.step is None else -1) for each in links], np.int64)
    ns, nbytes = np.array([each.ms * NS_PER_MS for each in links]), np.array([each.nbytes for each in links])
    tally.add(LINK, list(keys).__getitem__, ids, step, ns, amount=nbytes)
