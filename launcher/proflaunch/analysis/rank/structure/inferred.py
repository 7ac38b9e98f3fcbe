"""Finds layers and micro-batches in a kernel list with no marks, from the repeating norm and attention kernels."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from proflaunch.analysis.rank.structure.work import (
    BACKWARD,
    ELSEWHERE,
    EMBEDDING,
    FORWARD,
    LAYER,
    LOSS,
    OPTIMIZER,
    RECOMPUTE,
    RowKey,
)

Point = tuple[int, RowKey]  # a kernel's index, and the row that applies from that kernel on

# Each kernel becomes the letter of the first pattern that its type matches, or ".". Capitals are backward kernels.
_LETTERS = (
    ("N", r"(Rms|Layer)Norm(X?Backprop|\w*Grad)"),
    ("n", r"(Rms|Layer)Norm(V\d|Quant|Cast)?$"),
    ("A", r"Attention\w*Grad"),
    ("a", r"Attention"),
    ("E", r"Embedding\w*Grad(?<!PositionEmbeddingGrad)"),
    ("e", r"^(Gather(V\d)?|Embedding)$"),
    ("s", r"^(OnesLike|Fill)"),  # seeds the gradient
    ("m", r"(?i)matmul"),
)
PIPELINE_TRANSFER = "|"
_RUN = re.compile(r"[na](?:[^NA|]*[na])?|[NA](?:[^na|]*[NA])?")


def letter_of(kernel_type: str) -> str:
    return next((letter for letter, pattern in _LETTERS if re.search(pattern, kernel_type)), ".")


@dataclass
class _Run:
    """A run of norm and attention kernels, all forward or all backward, with no pipeline send or receive between."""

    start: int
    end: int
    is_forward: bool
    norms: list[int]
    attentions: list[int]  # one for each layer

    @classmethod
    def of(cls, match: re.Match[str]) -> "_Run":
        def positions(pattern: str) -> list[int]:
            return [match.start() + each.start() for each in re.finditer(pattern, match[0])]

        # Under context parallelism one layer runs several attention kernels, with no norm between them.
        return cls(*match.span(), match[0][0].islower(), positions("[nN]"), positions("[aA][^nN]*"))

    def norms_before(self, position: int) -> int:
        return int(np.searchsorted(self.norms, position))


def infer_points(letters: str, is_last_stage: bool) -> list[Point] | None:
    """Returns where each row starts, given one step's letters in time order. None if they show no transformer."""
    runs = [_Run.of(match) for match in _RUN.finditer(letters)]
    forward = [run for run in runs if run.is_forward and run.attentions]
    if not forward or not forward[0].norms or "A" not in letters:
        return None
    reader = _Reader(letters, forward[0], is_last_stage)
    # Forward attention kernels that have no backward one: these can only be recomputation.
    unpaired = sum(len(run.attentions) * (1 if run.is_forward else -1) for run in runs)
    for run, following in pairwise([*runs, None]):
        assert run
        if not run.is_forward:
            reader.backward(run)
        elif unpaired >= len(run.attentions) and reader.may_be_recomputation(run, following):
            unpaired -= len(run.attentions)
            reader.recompute(run)
        elif run.attentions and not reader.forward(run):
            return None
    return reader.finish()


class _Reader:
    """Reads one step's runs in order, tracking which micro-batch and layer each belongs to."""

    def __init__(self, letters: str, first: _Run, is_last_stage: bool) -> None:
        self._letters = letters
        self._is_last_stage = is_last_stage
        self._layers = len(first.attentions)
        counts = [first.norms_before(position) for position in first.attentions]
        between = Counter(np.diff(counts).tolist()).most_common(1)
        final_norms = 1 if is_last_stage else 0
        self._norms_per_layer = between[0][0] if between else max(1, len(first.norms) - final_norms)
        self._leading_norms = min(counts[0], self._norms_per_layer)
        self._points: list[Point] = [(0, ELSEWHERE)]
        self._position = 0  # just after the last run read
        self._forwards = 0
        self._backward_layers = 0  # done so far, over all micro-batches, which run backward in forward order
        self._norms_left = 0  # backward norms still to come in the layer whose backward attention was just read
        self._in_loss = False

    def may_be_recomputation(self, run: _Run, following: _Run | None) -> bool:
        """Returns whether this forward run leads directly into backward, for a micro-batch whose forward is done."""
        is_pending = self._backward_layers < self._forwards * self._layers
        if following is None or following.is_forward or PIPELINE_TRANSFER in self._letters[run.end : following.start]:
            return False
        return is_pending and len(run.norms) <= max(1, len(run.attentions)) * self._norms_per_layer

    def forward(self, run: _Run) -> bool:
        """Reads one micro-batch's forward pass. Returns False if its number of layers differs from the first's."""
        if len(run.attentions) != self._layers:
            return False
        batch, self._forwards = self._forwards, self._forwards + 1
        starts = self._layer_starts(run)
        lookup = self._letters.rfind("e", self._position, starts[0])
        self._end_forward(lookup if lookup >= 0 else starts[0])
        if lookup >= 0:
            self._add(lookup, batch, EMBEDDING, FORWARD)
        for index, start in enumerate(starts):
            self._add(start, batch, f"{LAYER}{index}", FORWARD)
        final_norm = run.norms_before(run.attentions[-1]) + self._norms_per_layer - self._leading_norms
        self._in_loss = self._is_last_stage and final_norm < len(run.norms)
        if self._in_loss:
            self._add(run.norms[final_norm], batch, LOSS, FORWARD)
        self._position = run.end
        return True

    def recompute(self, run: _Run) -> None:
        self._begin_backward(run.start)
        batch, layer = self._next_backward()
        for offset, start in enumerate(self._layer_starts(run) or [run.start], 1 - max(1, len(run.attentions))):
            self._add(start, batch, f"{LAYER}{max(0, layer + offset)}", RECOMPUTE)
        # The last matmuls of a recomputed layer and the first of its backward cannot be told apart.
        self._add(run.end, batch, f"{LAYER}{layer}", BACKWARD)
        self._position = run.end

    def backward(self, run: _Run) -> None:
        self._begin_backward(run.start)
        for position in sorted(run.norms + run.attentions):
            if self._letters[position] == "A":
                self._norms_left = self._leading_norms
                ends_layer = not self._leading_norms
            else:
                ends_layer = self._norms_left == 1
                self._norms_left = max(0, self._norms_left - 1)
            if ends_layer:
                self._backward_layers += 1
            if ends_layer and self._backward_layers % self._layers == 0:
                self._end_backward(position + 1)
            elif ends_layer or self._in_loss:
                self._add_next_layer(position + 1)
            self._in_loss = False
        self._position = run.end

    def finish(self) -> list[Point]:
        self._points[-1] = (self._points[-1][0], RowKey(None, OPTIMIZER))
        return self._points

    def _layer_starts(self, run: _Run) -> list[int]:
        firsts = [run.norms_before(position) - self._leading_norms for position in run.attentions]
        return [
            run.norms[first] if self._leading_norms and first >= 0 else position
            for first, position in zip(firsts, run.attentions, strict=True)
        ]

    def _begin_backward(self, run_start: int) -> None:
        gap = self._letters[self._position : run_start]
        if self._in_loss:
            # With no seed kernel, backward begins at the first matmul after the output head's.
            turn = re.search("s", gap) or re.search("(?<=m)[^m]*(?P<turn>m)", gap)
            self._add(self._position + (turn.end() - 1 if turn else len(gap)), self._next_backward()[0], LOSS, BACKWARD)
        elif self._points[-1][1].phase in (FORWARD, "") and self._backward_layers % self._layers == 0:
            self._end_forward(run_start)
            self._add_next_layer(self._position + gap.rfind(PIPELINE_TRANSFER) + 1)

    def _end_backward(self, position: int) -> None:
        """Ends a micro-batch's backward pass, after the embedding's backward if there is one."""
        following = re.compile("[nNaA|]|$").search(self._letters, position)
        lookup = self._letters.rfind("E", position, following.start() if following else None)
        if lookup >= 0:
            self._add(position, self._backward_layers // self._layers - 1, EMBEDDING, BACKWARD)
        self._points.append((max(position, lookup + 1), ELSEWHERE))

    def _end_forward(self, limit: int) -> None:
        """Ends the stage's forward pass where it sends its output to the next stage."""
        if (transfer := self._letters.find(PIPELINE_TRANSFER, self._position, limit)) >= 0:
            self._points.append((transfer, ELSEWHERE))

    def _next_backward(self) -> tuple[int, int]:
        batch, finished = divmod(self._backward_layers, self._layers)
        return batch, self._layers - 1 - finished

    def _add_next_layer(self, position: int) -> None:
        batch, layer = self._next_backward()
        self._add(position, batch, f"{LAYER}{layer}", BACKWARD)

    def _add(self, position: int, batch: int, segment: str, phase: str) -> None:
        self._points.append((position, RowKey(batch, segment, phase)))
