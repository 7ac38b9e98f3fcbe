"""Reads torch_npu's SQLite export into the same types as the text export."""

import os
import shutil
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import count
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import msgspec
import numpy as np

from proflaunch.errors import TraceError
from proflaunch.storage.location import Location
from proflaunch.traces.ascend.groups import Metadata, communicator_id
from proflaunch.traces.ascend.host import COPY, SYNC, Flows, HostSide, RawSpans
from proflaunch.traces.ascend.kernels import (
    COMMUNICATION_CORE,
    DATA_TYPES,
    INPUT_SHAPES,
    OUTPUT_SHAPES,
    TYPE,
    KernelTable,
    Texts,
    kernel_table,
)
from proflaunch.traces.ascend.links import MatrixRow
from proflaunch.traces.ascend.operators import COUNTED_LINKS, Operator, operator
from proflaunch.traces.ascend.step_totals import StepTotals, validated_totals
from proflaunch.traces.ascend.table import step_number
from proflaunch.traces.timeline import Columns, EpochNs, Interner, Ints, SpanKind, Syncs
from proflaunch.traces.times import MAX_TIME_US

_OPERATOR, _FRAME = 50001, 50003  # PYTORCH_API's types
_DESCRIPTIONS = {
    TYPE: "opType",
    INPUT_SHAPES: "inputShapes",
    OUTPUT_SHAPES: "outputShapes",
    DATA_TYPES: "inputDataTypes",
}
_ROWS_AT_ONCE = 1 << 16
_INSTRUCTIONS_PER_BYTE, _INSTRUCTIONS_PER_TICK = 20, 100_000  # SQLite VM instructions: the budget, and between checks


class Database:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}

    def rows(self, query: str, *tables: str) -> list[Any]:
        """Returns the query's rows, or none if one of `tables` is absent, as at some levels and activities."""
        return self._connection.execute(query).fetchall() if self._tables.issuperset(tables) else []

    def has_columns(self, table: str, names: Iterable[str]) -> bool:
        return {row[1] for row in self.rows(f"PRAGMA table_info({table})")}.issuperset(names)

    def columns(self, width: int, query: str, *tables: str) -> Ints:
        pieces = [np.empty((0, width), np.int64)]
        if self._tables.issuperset(tables):
            cursor = self._connection.execute(query)
            while rows := cursor.fetchmany(_ROWS_AT_ONCE):
                pieces.append(np.array(rows, np.int64))
        return np.concatenate(pieces).T

    def texts(self, ids: Ints) -> Texts:
        strings = dict(self.rows("SELECT id, value FROM STRING_IDS")) | {-1: COMMUNICATION_CORE}
        distinct, index = np.unique(ids, return_inverse=True)
        return Texts([str(strings.get(each, "")) for each in distinct.tolist()], index)


@contextmanager
def open_database(file: Location) -> Iterator[Database]:
    with ExitStack() as stack:
        path = file.path
        if not file.is_local:
            copy = stack.enter_context(NamedTemporaryFile())
            shutil.copyfileobj(stack.enter_context(file.open()), copy)
            copy.flush()
            path = copy.name
        try:
            # Immutable, so that reading leaves no journal beside it.
            with closing(sqlite3.connect(f"{Path(path).as_uri()}?immutable=1", uri=True)) as connection:
                # Limit the work, since damaged keys can make a join quadratic in the size of the file.
                ticks, allowed = count(), 10 + os.path.getsize(path) * _INSTRUCTIONS_PER_BYTE // _INSTRUCTIONS_PER_TICK
                connection.set_progress_handler(lambda: next(ticks) > allowed, _INSTRUCTIONS_PER_TICK)
                yield Database(connection)
        except (sqlite3.Error, TypeError, ValueError, AttributeError, OverflowError) as error:  # cells are untyped
            raise TraceError(f"it is damaged or of an unknown layout ({error}). Copy or export it again") from error


def kernels(database: Database) -> KernelTable:
    described = _DESCRIPTIONS if database.has_columns("COMPUTE_TASK_INFO", _DESCRIPTIONS.values()) else {}
    more, blanks = "".join(f", IFNULL({name}, -1)" for name in described.values()), ", -1" * len(described)
    compute = f"SELECT startNs, endNs, name, i.taskType{more} FROM TASK JOIN COMPUTE_TASK_INFO i USING (globalTaskId)"
    collectives = f"SELECT startNs, endNs, opName, -1{blanks} FROM COMMUNICATION_OP"
    start, end, name, core, *descriptions = np.hstack(
        (
            database.columns(4 + len(described), compute, "TASK", "COMPUTE_TASK_INFO"),
            database.columns(4 + len(described), collectives, "COMMUNICATION_OP"),
        )
    )
    _check_times(start, end)
    table = kernel_table(start, np.maximum(start, end), database.texts(name), database.texts(core))
    columns = dict(zip(described, map(database.texts, descriptions), strict=True))
    table.extra_columns = columns if columns and "N/A" not in columns[TYPE].values else {}  # as at Level0
    return table


def host_side(database: Database) -> HostSide:
    host, threads = HostSide(), Interner()

    def numbered(ids: Ints) -> Ints:
        distinct, index = np.unique(ids, return_inverse=True)
        return np.array([threads[each] for each in distinct.tolist()], np.int32)[index]

    def named(ids: Ints) -> Ints:
        texts = database.texts(ids)
        return np.array([host.names[each] for each in texts.values], np.int32)[texts.index]

    start, end, name, thread, api_type, sequence, forward = database.columns(
        7,
        "SELECT CAST(startNs AS INT), CAST(endNs AS INT), name, globalTid, type, IFNULL(sequenceNumber, -1), "
        f"IFNULL(fwdThreadId, 0) FROM PYTORCH_API WHERE type IN ({_OPERATOR}, {_FRAME})",
        "PYTORCH_API",
    )
    _check_times(start, end)
    kind = np.where(api_type == _FRAME, SpanKind.FRAME, SpanKind.OPERATOR).astype(np.int8)
    host.set_spans(RawSpans(start, end, named(name), numbered(thread), kind, sequence, forward))
    arrival, time, thread = np.hstack([_flows(database, table) for table in ("TASK", "COMMUNICATION_OP")])
    _check_times(arrival, time)
    host.flows = Flows(arrival, time, numbered(thread))
    arrival, time = np.hstack([_submissions(database, table) for table in ("TASK", "COMMUNICATION_OP")])
    _check_times(arrival, time)
    host.submissions = Flows(arrival, time, np.zeros(len(time), np.int32))
    syncs = (
        f"SELECT startNs, endNs, name, globalTid FROM CANN_API JOIN STRING_IDS ON id = name WHERE value LIKE '{SYNC}%'"
    )
    start, end, name, thread = database.columns(4, syncs, "CANN_API")
    _check_times(start, end)
    host.syncs = Syncs(start, end, named(name), numbered(thread))
    copies = f"SELECT startNs, endNs FROM TASK JOIN STRING_IDS ON id = taskType WHERE value = '{COPY}'"
    start, end = database.columns(2, copies, "TASK")
    _check_times(start, end)
    host.copies = Columns(start, end, np.full(len(start), host.names[COPY], np.int32))
    return host


def _check_times(*columns: Ints) -> None:
    if any(len(each) and (each.min() < -1 or each.max() > MAX_TIME_US * 1000) for each in columns):
        raise ValueError("it has a timestamp out of range")


def _flows(database: Database, tasks: str) -> Ints:
    query = (
        f"SELECT task.startNs, CAST(api.startNs AS INT), api.globalTid FROM {tasks} task "
        "JOIN CONNECTION_IDS link ON link.connectionId = task.connectionId "
        f"JOIN PYTORCH_API api ON api.connectionId = link.id WHERE api.type = {_OPERATOR}"
    )
    return database.columns(3, query, tasks, "CONNECTION_IDS", "PYTORCH_API")


def _submissions(database: Database, tasks: str) -> Ints:
    query = f"SELECT task.startNs, api.startNs FROM {tasks} task JOIN CANN_API api USING (connectionId)"
    return database.columns(2, query, tasks, "CANN_API")


def matrix(analysis: Database) -> list[MatrixRow]:
    query = (
        "SELECT CAST(step AS TEXT), CAST(group_name AS TEXT), src_rank || '-' || dst_rank, transport_type, "
        "transit_size, transit_time FROM CommAnalyzerMatrix WHERE hccl_op_name LIKE '%-total'"
    )
    return msgspec.convert(analysis.rows(query, "CommAnalyzerMatrix"), list[MatrixRow])


def metadata(database: Database) -> Metadata:
    rows = database.rows("SELECT name, value FROM META_DATA", "META_DATA")
    known = Metadata.__struct_fields__
    return msgspec.convert({key: msgspec.json.decode(text) for key, text in rows if key in known}, Metadata)


def operators_without_sizes(database: Database) -> list[Operator]:
    """Returns the collectives of the main database, which lists them at every level but without their bytes."""
    query = (
        "SELECT name.value, communicator.value, startNs, endNs FROM COMMUNICATION_OP "
        "JOIN STRING_IDS name ON name.id = opName JOIN STRING_IDS communicator ON communicator.id = groupName"
    )
    rows = msgspec.convert(database.rows(query, "COMMUNICATION_OP"), list[tuple[str, str, EpochNs, EpochNs]])
    return [
        Operator(name, group if group.isdecimal() else communicator_id(group), None, start, max(0, end - start))
        for name, group, start, end in rows
    ]


def operators(analysis: Database) -> list[Operator]:
    # A link has a row for each packet size, and each repeats the link's total.
    sizes = "SELECT DISTINCT hccl_op_name, group_name, step, transport_type, transit_size FROM CommAnalyzerBandwidth"
    moved_mb: dict[tuple[str, ...], float] = {}
    for *key, link, size_mb in analysis.rows(sizes, "CommAnalyzerBandwidth"):
        if link in COUNTED_LINKS:
            moved_mb[tuple(key)] = moved_mb.get(tuple(key), 0) + size_mb
    times = "SELECT hccl_op_name, group_name, step, start_timestamp, elapse_time FROM CommAnalyzerTime"
    return [
        operator(name, str(group), str(step), start_us, elapse_ms, moved_mb.get((name, group, step), 0))
        for name, group, step, start_us, elapse_ms in analysis.rows(times, "CommAnalyzerTime")
        if not name.startswith("Total")
    ]


def step_totals(analysis: Database) -> list[StepTotals]:
    query = "SELECT step, computing, communication_not_overlapped, overlapped, free, stage, bubble FROM StepTraceTime"
    rows = analysis.rows(query, "StepTraceTime")
    steps = [StepTotals(step_number(step), *(round(us * 1e3) for us in times)) for step, *times in rows]
    return validated_totals(steps)
