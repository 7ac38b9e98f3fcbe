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
DATA_LOADING = "data_loading"
COPIES = "copies"
