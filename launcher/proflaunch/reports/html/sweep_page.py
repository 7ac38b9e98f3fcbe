"""Renders `sweep.html`, a self-contained page with a sweep's ranking."""

from urllib.parse import quote

from proflaunch.analysis.job.ranking import Outcome, Ranking
from proflaunch.analysis.run.wording import upper_first
from proflaunch.reports.blocks import Row, Table
from proflaunch.reports.html.rendering import render
from proflaunch.reports.ranking import HEADINGS, LEGEND, shown_cells, value_names, verdict


def sweep_html(ranking: Ranking, name: str, nd_advice: str) -> bytes:
    rows = [_row(outcome, value_names(ranking)) for outcome in ranking.rows]
    headings = ["Run, and its first finding", *HEADINGS[2:-1]]
    table = Table("runs", headings, rows, LEGEND.replace("+-", "±"), "comp_bw").without_empty_columns()
    uses_nd = any(each.job and each.job.has_given_dims for each in ranking.rows)
    return render(
        "sweep.html",
        name=name,
        verdict=verdict(ranking),
        table=table,
        warnings=ranking.warnings,
        nd_advice=nd_advice * uses_nd,
    )


def _row(outcome: Outcome, names: dict[str, str]) -> Row:
    place, name, *figures, finding = shown_cells(outcome)
    return Row(
        f"{place}. {name}" if outcome.place else name,
        [each.replace("+-", "±") for each in figures],
        note=" ".join(f"{names[key]}={value}" for key, value in outcome.values.items()),
        bar=outcome.against_fastest or 0,
        detail=upper_first(finding),
        link=f"./{quote(outcome.folder, errors='surrogateescape')}/report.html"
        if outcome.job and outcome.folder
        else "",
    )
