"""A rank's compute as two tables, Pieces and Operators, with each entry assigned to a row of `structure.csv`."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from proflaunch.analysis.parts import Pass
from proflaunch.traces.timeline import Columns, Interner, Ints, column

EMBEDDING, LOSS, OPTIMIZER, OTHER = "embedding", "loss", "optimizer", "other"
LAYER = "layer."
FORWARD, RECOMPUTE, BACKWARD = "forward", "recompute", "backward"

_PHASES = {Pass.FORWARD: FORWARD, Pass.RECOMPUTE: RECOMPUTE, Pass.BACKWARD: BACKWARD}


class RowKey(NamedTuple):
    """Identifies a row within a step. ELSEWHERE is the row for work outside the model and the optimizer."""

    micro_batch: int | None
    segment: str
    phase: str = ""


ELSEWHERE = RowKey(None, OTHER)


@dataclass
class Pieces(Columns):
    """Intervals of compute on the step's clock. `row` indexes `Work.keys`."""

    row: Ints = column()
    host_time: Ints = column()  # when the host issued the work and allocated its memory; empty if unknown


@dataclass
class Operators(Columns):
    """Kernels, or on the host's clock the outermost operators. `type` and `shapes` index `Timeline.texts`."""

    row: Ints = column()
    type: Ints = column()
    shapes: Ints = column()
    length: Ints = column()


@dataclass
class Work:
    keys: list[RowKey]
    pieces: Pieces
    operators: Operators
    inferred: bool = False


def with_passes(keys: Interner, locations: list[RowKey], location: Ints, passes: Ints) -> Ints:
    """Returns each entry's row, from its location in the model (an index into `locations`) and its pass."""
    distinct, which = np.unique(location.astype(np.int64) * len(Pass) + passes, return_inverse=True)
    rows = []
    for index, its_pass in (divmod(each, len(Pass)) for each in distinct.tolist()):
        if its_pass in _PHASES:
            rows.append(keys[locations[index]._replace(phase=_PHASES[its_pass])])
        else:
            rows.append(keys[RowKey(None, OPTIMIZER) if its_pass == Pass.OPTIMIZER else ELSEWHERE])
    return np.array(rows, np.int64)[which]
