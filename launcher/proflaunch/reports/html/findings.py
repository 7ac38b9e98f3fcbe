"""Prepares the findings for the page, each with a link to the chart or table that shows its evidence."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from proflaunch.analysis.run.wording import numbered
from proflaunch.analysis.summaries import Finding, JobSummary
from proflaunch.reports.html.rank_charts import ALL_COMPUTE, OWN_WORK
from proflaunch.reports.html.run_chart import lane_id
from proflaunch.reports.names import finding_title
from proflaunch.reports.run_text import advice_lines, cost_text, in_shown_order

# The places on the page that can hold evidence, by their ids, with the text of a link to each.
_PLACES = {
    "hang": "each rank's stack",
    "ranks": "the ranks side by side",
    "idle-lines": "idle time by line",
    "idle": "idle time by cause",
    "bandwidth": "the bandwidths",
    "links": "the slowest links",
    "communication": "communication by caller",
    "compute": "the kernels and operators",
    "step": "the step's parts",
    "run": "the step times",
}
# Of a kind's places, the first that the page has is used.
_EVIDENCE = {
    "hang": ("hang",),
    **dict.fromkeys(("slow_rank", "stage_imbalance", "uneven_work"), ("ranks",)),
    **dict.fromkeys(("host_bound", "input_bound"), ("idle-lines", "idle")),
    **dict.fromkeys(("exposed_copies", "unexplained_idle", "gc_pauses", "recompiling"), ("idle",)),
    **dict.fromkeys(("exposed_communication", "small_collectives", "unclassified_wait"), ("communication",)),
    "slow_link": ("bandwidth", "communication"),
    "compute_bound": ("compute",),
    "cpu_starved": ("run",),
}


class Link(NamedTuple):
    target: str
    text: str
    view: dict[str, object] | None = None  # what the menus of the ranks' charts are set to


class ShownFinding(NamedTuple):
    finding: Finding
    title: str
    ranks: str
    cost: tuple[str, str]  # the figure, and what it means
    message: str
    advice: list[str]
    link: Link | None


def shown_findings(job: JobSummary, places: Collection[str]) -> Iterator[ShownFinding]:
    """`places` has the id of each section and table on the page."""
    for number, finding in enumerate(in_shown_order(job), 1):
        message = finding.message
        for group in job.hang:  # the section on the hang has these
            message = message.replace(f" {group.text}", "")
        ranks = numbered("rank", finding.ranks) if finding.ranks else ""
        title, link = finding_title(finding.kind), _link(number, finding, places)
        cost = ("stopped", "") if finding.kind == "hang" else cost_text(finding, bool(job.run))
        yield ShownFinding(finding, title, ranks, cost, message, advice_lines(finding), link)


def _link(number: int, finding: Finding, places: Collection[str]) -> Link | None:
    if finding.steps and finding.kind != "hang" and "run" in places:
        return Link(lane_id(number), _PLACES["run"])
    is_of_one_link = finding.kind == "slow_link" and len(finding.ranks) == 1
    wanted = (*["links"] * is_of_one_link, *_EVIDENCE.get(finding.kind, ()), "step", "run")
    target = next((place for place in wanted if place in places), None)
    if target == "ranks":
        measure = ALL_COMPUTE if finding.kind == "stage_imbalance" else OWN_WORK
        return Link(target, _PLACES[target], {"measure": measure, "rank": next(iter(finding.ranks), "")})
    return Link(target, _PLACES[target]) if target else None
