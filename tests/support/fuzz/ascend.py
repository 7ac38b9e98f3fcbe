"""Ascend captures, as tables and JSON or as databases, with any of their files damaged or missing."""

import copy
import json
import shutil

from support.ascend import TOTALS_HEADER, Kernel, collective, write_capture
from support.ascend_database import database_tables, write_database, write_host_side
from support.fuzz.damage import damage_bytes, damage_json, damage_table, odd_value
from support.fuzz.results import read_through
from support.stored_run import contents

_OUTPUT = "ASCEND_PROFILER_OUTPUT"
_GROUPS = {1: ("dp", [0, 1]), 2: ("pp", [0, 2]), 3: ("default_group", [0, 1, 2, 3])}
_NAMES = ["ProfilerStep#5", "ProfilerStep#9", "proflaunch::layer.0", "MEMCPY_ASYNC", "hcom_send__123_0_1", "Level0"]


def prepare(scratch):
    kernels = [kernel for step in (5, 6) for kernel in _step(step)]
    capture = write_capture(scratch / "sample", kernels, _GROUPS, {"pipeline_model_parallel_size": 2, "world_size": 4})
    write_host_side(capture / _OUTPUT, kernels)
    files = contents(capture)
    totals = [line.split(",") for line in files[f"{_OUTPUT}/step_trace_time.csv"].decode().splitlines()[1:]]
    databases = database_tables(kernels, totals, json.loads(files["profiler_metadata.json"]))
    cluster = [f"{TOTALS_HEADER},Type,Index", *(f"{','.join(row)},rank,{rank}" for row in totals for rank in (0, 1))]

    def case(random):
        folder = scratch / "capture"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        if (form := random.random()) < 0.05:
            _write(random, folder, {"cluster_step_trace_time.csv": "\n".join(cluster).encode()})
        elif form < 0.65:
            _write(random, folder, {name: content for name, content in files.items() if random.random() < 0.8})
        else:
            _write_databases(random, folder, copy.deepcopy(databases))
        read_through(random, folder)

    return case


def _step(step):
    at = 400 * (step - 5) + 10
    names = ("aclnnEmbedding_GatherV2", *("aclnnRmsNorm_RmsNorm", "aclnnMatmul_MatMul") * 4)
    names += ("aclnnRmsNormGrad_RmsNormGrad", "aclnnMatmul_MatMul") * 4 + ("aclnnApplyAdamW_ApplyAdamW",)
    computing = [Kernel(at + 10 * index, 8, name, step=step) for index, name in enumerate(names)]
    moving = [("allGather", 1, 175), ("receive", 2, 230), ("allReduce", 1, 280)]
    return computing + [collective(kind, group, at + start, 40, step, step=step) for kind, group, start in moving]


def _write(random, folder, files):
    for name in random.sample(sorted(files), min(len(files), random.choice((1, 1, 2, 3)))):
        if random.random() < 0.25:
            files[name] = damage_bytes(random, files[name])
        elif name.endswith(".csv"):
            files[name] = damage_table(random, files[name])
        else:
            files[name] = damage_json(random, files[name], _NAMES)
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)


def _write_databases(random, folder, databases):
    for name, tables in databases.items():
        for _ in range(random.choice((0, 1, 1, 3))):
            _damage_rows(random, tables)
        if random.random() < 0.8:
            write_database(folder / name, tables)
            if random.random() < 0.15:
                content = bytearray((folder / name).read_bytes())
                for _ in range(random.choice((1, 5, 50))):
                    content[random.randrange(len(content))] = random.randrange(256)
                (folder / name).write_bytes(content)


def _damage_rows(random, tables):
    name = random.choice(list(tables))
    rows, how = tables[name], random.random()
    if how < 0.1 or not rows:
        del tables[name]
    elif how < 0.2:
        tables[name] = [list(row) for row in random.choice(([], rows[:1], rows[1:], rows * 2, rows[::-1]))]
    else:
        row = random.choice(rows)
        column = random.randrange(len(row))
        value = _storable(odd_value(random, row[column], _NAMES))
        for each in rows if how < 0.35 else [row]:
            each[column] = value


def _storable(value):
    if isinstance(value, list | dict):
        return json.dumps(value).encode()
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    return float(value) if isinstance(value, int) and not -(2**63) <= value < 2**63 else value
