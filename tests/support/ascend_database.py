"""Adds the host's trace, the memory tables and the SQLite export to a constructed Ascend capture."""

import json
import sqlite3
from contextlib import closing

from support.ascend import EPOCH_US, vendor_id

_EPOCH_NS = EPOCH_US * 1000


def write_host_side(output, kernels):
    events = []
    for number, kernel in enumerate(kernels):
        launch, start = (f"{EPOCH_US + kernel.start - early}.125" for early in (1, 0))
        operator = {"ph": "X", "cat": "cpu_op", "name": "aten::mm", "tid": 1, "ts": launch, "dur": 0.5}
        events += [
            operator | {"args": {"Sequence number": number, "Fwd thread id": number % 2}},
            {"ph": "s", "cat": "async_npu", "id": number, "tid": 1, "ts": launch},
            {"ph": "f", "cat": "async_npu", "id": number, "tid": 2, "ts": start},
        ]
    events.append({"ph": "X", "name": "MEMCPY_ASYNC", "ts": f"{EPOCH_US + 5}", "dur": 3})
    for step, start, end in _steps(kernels):
        name = f"ProfilerStep#{step}"
        events.append(operator | {"name": name, "ts": str(EPOCH_US + start), "dur": end - start})
    (output / "trace_view.json").write_text(json.dumps(events))
    levels = [f"{part},{EPOCH_US + 9 * row}.0,{row}.5,64.0" for row, part in enumerate(("PTA", "APP", "PTA"))]
    header = "Component,Timestamp(us),Total Allocated(MB),Total Reserved(MB)"
    (output / "memory_record.csv").write_text("\n".join([header, *levels]))
    (output / "operator_memory.csv").write_text(f"Name,Allocation Time(us)\naclnnRmsNorm,{EPOCH_US + 9}.0\nother,\n")


def database_tables(kernels, totals, metadata):
    """By file and by table with its columns: the rows. `totals` are step_trace_time.csv's."""
    strings = {}

    def text(value):
        return strings.setdefault(value, len(strings))

    def times(kernel):
        return [_EPOCH_NS + 1000 * kernel.start, _EPOCH_NS + 1000 * (kernel.start + kernel.duration)]

    computing = [(number, each) for number, each in enumerate(kernels) if not each.communicator]
    moving = [(number, each) for number, each in enumerate(kernels) if each.communicator]
    calls = [[times(k)[0] - 900, times(k)[0] - 500, text("aten::mm"), 1, 50001, n, 0, n] for n, k in enumerate(kernels)]
    for step, start, end in _steps(kernels):
        span = [_EPOCH_NS + 1000 * start, _EPOCH_NS + 1000 * end]
        calls.append([*span, text(f"ProfilerStep#{step}"), 1, 50001, None, None, None])
    main = {
        "TASK(startNs, endNs, globalTaskId, taskType, connectionId)": [
            [*times(k), n, text(k.core), n] for n, k in computing
        ],
        "COMPUTE_TASK_INFO(globalTaskId, name, taskType)": [[n, text(k.name), text(k.core)] for n, k in computing],
        "COMMUNICATION_OP(startNs, endNs, opName, groupName, connectionId)": [
            [*times(k), text(k.name), text(k.communicator), n] for n, k in moving
        ],
        "PYTORCH_API(startNs, endNs, name, globalTid, type, sequenceNumber, fwdThreadId, connectionId)": calls,
        "CONNECTION_IDS(id, connectionId)": [[number, number] for number in range(len(kernels))],
        "META_DATA(name, value)": [[key, json.dumps(value)] for key, value in metadata.items()],
        "STRING_IDS(id, value)": [[number, value] for value, number in strings.items()],
    }
    keys = [([each.name, str(vendor_id(each.communicator)), f"step{each.step}"], each) for _, each in moving]
    analysis = {
        "CommAnalyzerBandwidth(hccl_op_name, group_name, step, transport_type, transit_size)": [
            [*key, "SDMA", each.megabytes] for key, each in keys
        ],
        "CommAnalyzerTime(hccl_op_name, group_name, step, start_timestamp, elapse_time)": [
            [*key, EPOCH_US + each.start, each.duration / 1000] for key, each in keys
        ],
        "StepTraceTime(step, computing, communication_not_overlapped, overlapped, free, stage, bubble)": [
            [row[1], *map(float, row[2:5] + row[6:])] for row in totals
        ],
    }
    return {"ascend_pytorch_profiler_0.db": main, "analysis.db": analysis}


def write_database(path, tables):
    with closing(sqlite3.connect(":memory:")) as memory, closing(sqlite3.connect(path)) as file:
        file.execute("PRAGMA synchronous = OFF")
        memory.execute("PRAGMA page_size = 512")
        for table, rows in tables.items():
            memory.execute(f"CREATE TABLE {table}")
            memory.executemany(f"INSERT INTO {table} VALUES ({','.join('?' * (table.count(',') + 1))})", rows)
        memory.commit()
        memory.backup(file)


def _steps(kernels):
    for step in dict.fromkeys(each.step for each in kernels):
        own = [each for each in kernels if each.step == step]
        yield step, own[0].start - 2, max(each.start + each.duration for each in own)
