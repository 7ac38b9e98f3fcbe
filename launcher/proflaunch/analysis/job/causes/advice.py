"""The table of advice. A rule looks at the evidence, and suggests a change with the most that it can save, or nothing.

To add one, write its function, list it in RULES, and add it to tests/analysis/test_advice.py and docs/findings.md.
"""

from collections.abc import Callable
from typing import NamedTuple

from proflaunch.analysis.job.causes import compute_advice as compute
from proflaunch.analysis.job.causes import idle_advice as idle
from proflaunch.analysis.job.causes import wait_advice as waits
from proflaunch.analysis.job.causes.evidence import Case, Evidence, Suggestion
from proflaunch.analysis.run.wording import ms_text
from proflaunch.analysis.summaries import Finding, Fix

_FIXES_TOLD = 3
_WITHOUT_A_BOUND = ("hang", "profiler_overhead")


class Rule(NamedTuple):
    kind: str
    suggest: Callable[[Case], Suggestion]
    is_fallback: bool = False  # used only if no other rule of its kind has a suggestion

    @property
    def name(self) -> str:
        return self.suggest.__name__


RULES = (
    Rule("host_bound", idle.slow_function),
    Rule("host_bound", idle.host_sync),
    Rule("host_bound", idle.slow_launches),
    Rule("host_bound", idle.many_operators),
    Rule("input_bound", idle.no_loader_workers),
    Rule("input_bound", idle.slow_function),
    Rule("input_bound", idle.slow_loader, is_fallback=True),
    Rule("exposed_copies", idle.pageable_copies),
    Rule("exposed_copies", idle.other_copies, is_fallback=True),
    Rule("unexplained_idle", idle.missing_graph_kernels),
    Rule("unexplained_idle", idle.tiny_kernels),
    Rule("unexplained_idle", idle.missing_launches),
    Rule("unexplained_idle", idle.outside_wait, is_fallback=True),
    Rule("compute_bound", compute.generation),
    Rule("compute_bound", compute.fp32_products),
    Rule("compute_bound", compute.channels_last),
    Rule("compute_bound", compute.unfused_optimizer),
    Rule("compute_bound", compute.unfused_kernels),
    Rule("compute_bound", compute.recomputation),
    Rule("compute_bound", compute.largest_operator, is_fallback=True),
    Rule("small_collectives", waits.join_calls),
    Rule("exposed_communication", waits.late_peers),
    Rule("exposed_communication", waits.overlap),
    Rule("exposed_communication", waits.less_traffic),
    Rule("exposed_communication", waits.unprofiled_peers),
    Rule("unclassified_wait", waits.name_the_axis),
    Rule("unclassified_wait", waits.late_peers),
)


def suggest(evidence: Evidence, finding: Finding, column: str = "", with_fallback: bool = True) -> list[Fix]:
    """Returns the fixes for the finding's kind, in the table's order."""
    case, fixes = Case(evidence, finding.cost_ms, column, finding.kind), list[Fix]()
    for rule in RULES:
        is_wanted = rule.kind == finding.kind and not (rule.is_fallback and (fixes or not with_fallback))
        if is_wanted and (suggestion := rule.suggest(case)):
            fixes.append(Fix(rule.name, *suggestion))
    return fixes


def write_advice(finding: Finding) -> None:
    """Writes the finding's first fixes into its `advice`.

    Advice that it came with becomes a fix that saves its cost at most.
    """
    if finding.advice and finding.kind not in _WITHOUT_A_BOUND:
        finding.fixes = [Fix(finding.kind, finding.advice, finding.cost_ms), *finding.fixes]
    told = [
        each.text + (f" That saves at most {ms_text(each.saves_at_most_ms)} a step." if each.saves_at_most_ms else "")
        for each in finding.fixes[:_FIXES_TOLD]
    ]
    finding.advice = " ".join(told) or finding.advice
