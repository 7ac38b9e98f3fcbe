"""The parts that a step's time is split into, by their column names."""

from enum import IntEnum


class Pass(IntEnum):
    FORWARD = 0
    BACKWARD = 1
    RECOMPUTE = 2
    OPTIMIZER = 3
    OTHER = 4
    UNSPLIT = 5  # the trace does not show which pass


COMPUTE = ("comp_fw", "comp_bw", "comp_rec", "comp_opt", "comp_other", "comp_unsplit")  # in Pass's order
WAITS = ("dp_wait", "mp_wait", "ep_wait", "cp_wait", "pp_wait", "op_wait", "sp_wait")
UNCLASSIFIED = "unclassified"
IDLE = "idle"
PARTS = (*COMPUTE, *WAITS, UNCLASSIFIED, IDLE)

AXES = tuple(column.removesuffix("_wait") for column in WAITS)

# The causes of idle. On a device the first four add up to it, and the others are parts of those.
LATE, QUEUED, TAIL, COPIES = "late", "queued", "tail", "copies"
LATE_IN_LAUNCH = "late_in_launch"
QUEUED_SHORT, QUEUED_GRAPH, QUEUED_UNKNOWN = "queued_short", "queued_graph", "queued_unknown"
DATA_LOADING, COMPILING, GARBAGE_COLLECTION = PAUSES = "data_loading", "compiling", "garbage_collection"

# Each axis in its users' words. reports/names.py has the other names.
AXIS_NAMES = {
    "dp_wait": "data-parallel",
    "op_wait": "FSDP/ZeRO",
    "mp_wait": "tensor-parallel",
    "sp_wait": "sequence-parallel",
    "pp_wait": "pipeline",
    "cp_wait": "context-parallel",
    "ep_wait": "expert-parallel",
    UNCLASSIFIED: "unclassified",
}
WAIT_NAMES = {column: f"{axis} wait" for column, axis in AXIS_NAMES.items()}
