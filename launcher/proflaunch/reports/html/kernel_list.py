"""Builds the data for the table of kernels, operators and copies, which `kernels.js` sorts and filters."""

from typing import Any

from proflaunch.analysis.causes import COPY, KERNEL, NO_OPERATOR, OPERATOR, REMAINDER
from proflaunch.analysis.summaries import JobSummary
from proflaunch.reports.blocks import brief_name, shown_name

_LEVELS = {OPERATOR: "operators", KERNEL: "kernels", COPY: "memory copies"}
_MOST_ROWS, _MOST_CHARACTERS = 5000, 400_000  # kernels.csv has all


def kernel_data(job: JobSummary) -> dict[str, Any] | None:
    """Returns the longest rows of kernels.csv. Each name is stored once, as stages share most of theirs."""
    work = job.explanation.kernels
    # Without the host's trace no kernel has an operator, and a list of operators would say nothing.
    levels = {each.level for each in work if each.name not in (NO_OPERATOR, REMAINDER)}
    work = [each for each in work if each.level in levels]
    index_of: dict[str, int] = {}
    names: list[list[str]] = []
    rows, characters = [], 0
    for each in work[:_MOST_ROWS]:
        if each.name not in index_of:
            name = "(kernels with no operator)" if each.name == NO_OPERATOR else each.name
            if (characters := characters + len(shown_name(name))) > _MOST_CHARACTERS:
                break
            index_of[each.name] = len(names)
            names.append([brief_name(name), shown_name(name)])
        figures = round(each.calls, 2), round(each.ms, 3), each.tflops and round(each.tflops, 3)
        rows.append([each.level, index_of[each.name], each.family, each.stage, *figures])
    if not rows:
        return None
    return {
        "levels": [[level, name] for level, name in _LEVELS.items() if level in levels],
        "names": names,
        "rows": rows,
        "leftOut": len(work) - len(rows),
        "stepMs": job.mean["time"],
    }
