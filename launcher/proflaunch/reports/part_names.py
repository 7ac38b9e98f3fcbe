"""The labels of a step's parts in the terminal, the HTML page and timelines."""

PART_NAMES = {
    "comp_fw": "forward",
    "comp_bw": "backward",
    "comp_rec": "recomputation",
    "comp_opt": "optimizer",
    "comp_other": "other compute",
    "comp_unsplit": "compute, pass unknown",
    "dp_wait": "wait: data (dp)",
    "op_wait": "wait: sharding (op)",
    "mp_wait": "wait: tensor (mp)",
    "sp_wait": "wait: sequence (sp)",
    "pp_wait": "wait: pipeline (pp)",
    "cp_wait": "wait: context (cp)",
    "ep_wait": "wait: expert (ep)",
    "unclassified": "wait: unclassified",
    "idle": "idle",
}
