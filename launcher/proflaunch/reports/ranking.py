"""Renders a sweep's ranking as text and as `sweep.csv`."""

from proflaunch.analysis.job.ranking import OK, Outcome, Ranking, global_batch, is_batch_inferred
from proflaunch.reports.names import finding_title
from proflaunch.reports.run_text import rate_text
from proflaunch.reports.tables import encode_csv

SWEEP_CSV, SWEEP_PAGE = "sweep.csv", "sweep.html"
LEGEND = (
    "Without start-up and the profiler. +- is the noise within a run, and = marks a tie within it; "
    "runs may differ by more when repeated. ~ marks an inferred batch."
)
HEADINGS = ("", "run", "samples/s", "noise", "of fastest", "ms a step", "batch", "peak MiB", "first finding, or cause")
_CSV_FIGURES = (
    *("status", "step_ms", "samples_per_s", "noise_percent", "tied"),
    *("global_batch", "batch_inferred", "peak_memory_mib", "first_finding", "cause"),
)


def verdict(ranking: Ranking) -> str:
    first = [each for each in ranking.rows if each.place == 1]
    if not first or not (speed := first[0].speed):
        return "no run was measured"
    figure = f"{rate_text(speed.samples_per_s)} samples a second" if speed.samples_per_s else ""
    figure = figure or f"{speed.step_ms:,.1f} ms a step"
    tie = f", and within noise of it: {', '.join(each.name for each in first[1:])}" if first[1:] else ""
    return f"the fastest is {first[0].name}, at {figure}{tie}"


def shown_cells(outcome: Outcome) -> list[str]:
    """Returns a run's cells under HEADINGS."""
    speed, batch, peak = outcome.speed, _batch(outcome), outcome.peak_memory_mib
    return [
        f"{'=' * outcome.is_tied}{outcome.place or '-'}",
        outcome.name,
        rate_text(speed.samples_per_s) if speed and speed.samples_per_s else "",
        f"+-{speed.noise:.1%}" if speed and speed.noise is not None else "",
        f"{outcome.against_fastest:.0%}" if outcome.against_fastest else "",
        f"{speed.step_ms:,.1f}" if speed else "",
        f"{'~' * _is_inferred(outcome)}{batch:,}" if batch else "",
        f"{peak:,.0f}" if peak else "",
        finding_title(_finding(outcome))
        if outcome.status == OK
        else f"{outcome.status.replace('_', ' ')}: {outcome.cause}".rstrip(": "),
    ]


def ranking_text(ranking: Ranking) -> str:
    columns = []
    for index, (heading, *cells) in enumerate(zip(HEADINGS, *map(shown_cells, ranking.rows), strict=True)):
        width, align = max(map(len, [heading, *cells])), "<" if index in (1, len(HEADINGS) - 1) else ">"
        columns += [[f"{cell:{align}{width}}" for cell in (heading, *cells)]] if any(cells) else []
    lines = ["  " + "  ".join(row).rstrip() for row in zip(*columns, strict=True)]
    return "\n".join([verdict(ranking), *lines, *([f"  {LEGEND}"] if ranking.rows[0].place else [])])


def value_names(ranking: Ranking) -> dict[str, str]:
    """Returns each swept key's column name: `tp` for `sweep.tp`, unless one of our columns has that name."""
    keys = dict.fromkeys(key for each in ranking.rows for key in each.values)
    taken = {"place", "run", *_CSV_FIGURES, *keys}
    return {key: key if (short := key.removeprefix("sweep.")) in taken else short for key in keys}


def ranking_csv(ranking: Ranking) -> bytes:
    names = value_names(ranking)
    rows: list[list[object]] = [["place", "run", *names.values(), *_CSV_FIGURES]]
    for each in ranking.rows:
        speed = each.speed
        noise = speed.noise * 100 if speed and speed.noise is not None else None
        figures = (speed.step_ms, speed.samples_per_s, noise) if speed else (None, None, None)
        rows.append(
            [
                each.place or "",
                each.name,
                *(each.values.get(key, "") for key in names),
                each.status,
                *("" if figure is None else f"{figure:.3f}" for figure in figures),
                str(each.is_tied).lower() if each.place else "",
                _batch(each) or "",
                str(_is_inferred(each)).lower() if _batch(each) else "",
                f"{each.peak_memory_mib:.1f}" if each.peak_memory_mib else "",
                _finding(each),
                each.cause,
            ]
        )
    return encode_csv(rows)


def _batch(outcome: Outcome) -> int | None:
    return global_batch(outcome.job) if outcome.job and outcome.status == OK else None


def _is_inferred(outcome: Outcome) -> bool:
    return bool(outcome.job and is_batch_inferred(outcome.job))


def _finding(outcome: Outcome) -> str:
    return outcome.job.findings[0].kind if outcome.job and outcome.job.findings else ""
