"""Reduces the events of one piece of a trace to columns. This is the reader's hot path, and may run in a worker."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from decimal import Decimal
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from proflaunch.traces.arrays import numbered, packed
from proflaunch.traces.collective_names import C10D_OPERATOR, COMMUNICATION_KERNEL, kind_of
from proflaunch.traces.kineto.categories import (
    DEVICE_CATEGORIES,
    HOST_CATEGORIES,
    IGNORED_CATEGORIES,
    MEMORY_CATEGORY,
    READ_CATEGORIES,
)
from proflaunch.traces.kineto.events import DetailedEvent, Event, largest_input, type_width
from proflaunch.traces.kineto.flops import COUNTED_OPERATORS
from proflaunch.traces.kineto.table import Rows
from proflaunch.traces.timeline import Ints, SpanKind
from proflaunch.traces.times import nanoseconds

_DESCRIBES_COLLECTIVE = re.compile(
    rf"^({C10D_OPERATOR.pattern}|record_param_comms|gloo:|nccl:|symm_mem::)|{COMMUNICATION_KERNEL.pattern}"
)
_COLLECTIVE, _PRODUCT = 1, 2


class Message(NamedTuple):
    """A collective as one event describes it."""

    kind: str | None = None
    group: str | None = None
    elements: int = 0
    width: int | None = None


@dataclass
class Batch:
    """What is used of one piece. It depends on no other piece."""

    tables: dict[str, Rows] = field(default_factory=dict)  # by category
    values: dict[str, list[Any]] = field(default_factory=dict)  # for each column of indices, what they stand for
    groups: dict[tuple[str, str | None], None] = field(default_factory=dict)  # names and descriptions, in order
    unread_us: dict[tuple[str, str], float] = field(default_factory=dict)  # by category and process
    memory: list[Ints] = field(default_factory=list)  # for each event: time, device type, change, allocated, reserved
    process: str | None = None


def to_batch(events: list[Event], detailed: bool = False) -> Batch:
    by_category = defaultdict(list)
    for event in events:
        by_category[event.cat].append(event)
    maker = _BatchMaker(detailed)
    for category, members in by_category.items():
        if category in READ_CATEGORIES:
            maker.add_table(category, members)
        elif category == MEMORY_CATEGORY and detailed:
            maker.add_memory(members)
        elif category not in IGNORED_CATEGORIES:
            maker.add_unread(category, members)
    return maker.finish()


class _BatchMaker:
    def __init__(self, detailed: bool) -> None:
        self._detailed = detailed
        self._batch = Batch()
        self._numbers: dict[str, dict[Any, int]] = defaultdict(lambda: defaultdict(count().__next__))

    def finish(self) -> Batch:
        self._batch.values = {column: list(numbers) for column, numbers in self._numbers.items()}
        return self._batch

    def add_table(self, category: str, events: list[Event]) -> None:
        """With no duration an event ends before it starts. With no time it is at 0."""
        start = _nanoseconds([event.ts for event in events])
        columns = {
            "start": start,
            "end": start + _nanoseconds([event.dur for event in events]),
            "thread": self._interned("thread", [event.tid for event in events]),
            "name": self._interned("name", [event.name for event in events]),
        }
        self._batch.tables[category] = rows = Rows(columns)
        kind = HOST_CATEGORIES.get(category)
        if kind is None:
            columns["correlation"] = packed("q", [event.args.correlation for event in events])
        elif not self._batch.process:
            self._batch.process = str(events[0].pid)
        if category in DEVICE_CATEGORIES:
            columns["device"] = self._interned("device", [event.pid for event in events])
        if kind is SpanKind.FRAME:
            return
        roles = np.fromiter(map(_role, self._numbers["name"]), np.int8)[columns["name"]]
        if kind is SpanKind.OPERATOR:
            self._add_operator_columns(rows, events, np.flatnonzero(roles == _PRODUCT).tolist())
        if len(which := np.flatnonzero(roles == _COLLECTIVE)):
            messages = [self._message(events[row]) for row in which.tolist()]
            rows.sparse["collective"] = which, self._interned("collective", messages)

    def add_memory(self, events: list[Event]) -> None:
        chosen = [event for event in events if event.name == "[memory]" and isinstance(event, DetailedEvent)]
        arguments = [event.args for event in chosen]
        values = np.array(
            [(0, each.device_type, each.change, each.allocated, each.reserved) for each in arguments], np.int64
        )
        if chosen:
            values[:, 0] = nanoseconds(packed("d", [event.ts for event in chosen]))
            self._batch.memory.append(values.ravel())

    def add_unread(self, category: str, events: list[Event]) -> None:
        unread_us = self._batch.unread_us
        for event in events:
            if event.dur > 0:
                key = category, str(event.pid)
                unread_us[key] = unread_us.get(key, 0.0) + event.dur

    def _add_operator_columns(self, rows: Rows, events: list[Event], products: list[int]) -> None:
        sequence = packed("q", [event.args.sequence for event in events])
        marked = np.flatnonzero(sequence >= 0)
        forward_thread = packed("q", [events[row].args.forward_thread for row in marked.tolist()])
        rows.sparse["sequence"] = marked, sequence[marked]
        rows.sparse["is_node"] = marked, (forward_thread != 0).astype(np.int8)
        if self._detailed:
            rows.columns["shapes"] = self._interned("shapes", [bytes(event.args.input_dims) for event in events])
        if products := [row for row in products if len(events[row].args.input_dims) > len(b"null")]:
            inputs = [_name_and_inputs(events[row]) for row in products]
            rows.sparse["product"] = np.array(products), self._interned("product", inputs)

    def _interned(self, column: str, values: list[Any]) -> Ints:
        return numbered(values, self._numbers[column])

    def _message(self, event: Event) -> Message:
        args = event.args
        group = None if args.group in (None, "") else str(args.group)
        if group:
            self._batch.groups[group, args.group_description] = None
        if args.collective:
            elements = max(args.elements_in, args.elements_out)
            return Message(kind_of(args.collective), group, elements, type_width(args.dtype))
        # A kernel's name is not used here, only as a last resort later: NCCL runs several collectives as SendRecv.
        return Message(None if event.cat in DEVICE_CATEGORIES else kind_of(event.name), group, *largest_input(args))


@lru_cache(1 << 16)
def _role(name: str) -> int:
    """Tells whether events of this name describe a collective, a counted product or neither."""
    return _COLLECTIVE if _DESCRIBES_COLLECTIVE.search(name) else _PRODUCT * (name in COUNTED_OPERATORS)


def _name_and_inputs(event: Event) -> tuple[str, bytes, bytes, bytes]:
    return event.name, bytes(event.args.input_dims), bytes(event.args.input_types), bytes(event.args.input_values)


def _nanoseconds(microseconds: list[Any]) -> Ints:
    is_exact = isinstance(microseconds[0], Decimal) or isinstance(microseconds[-1], Decimal)
    return nanoseconds(microseconds if is_exact else packed("d", microseconds))
