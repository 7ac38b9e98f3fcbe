"""Renders `sweep.html`, a self-contained page with a sweep's ranking."""

from proflaunch.analysis.job.ranking import Ranking
from proflaunch.reports.html.page import load_template
from proflaunch.reports.ranking import HEADINGS, LEGEND, shown_cells, value_names, verdict


def sweep_html(ranking: Ranking, name: str, nd_advice: str) -> bytes:
    page = load_template("sweep.html").render(
        name=name,
        verdict=verdict(ranking),
        headings=HEADINGS,
        names=value_names(ranking),
        rows=[(each, shown_cells(each)) for each in ranking.rows],
        legend=LEGEND,
        warnings=ranking.warnings,
        nd_advice=nd_advice,
    )
    return page.encode(errors="replace")
