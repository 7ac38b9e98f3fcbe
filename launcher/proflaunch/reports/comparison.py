"""The sentences and rows of a comparison, which its text and its page both show."""

import math
from collections.abc import Callable, Iterator
from statistics import fmean

from proflaunch.analysis.causes import NO_OPERATOR, REMAINDER
from proflaunch.analysis.job.comparison import WHOLE_RUN, Change, ComparedRun
from proflaunch.analysis.job.ranking import global_batch, speed_of
from proflaunch.analysis.job.work_changes import WorkChange
from proflaunch.analysis.run.wording import ms_text, numbered, some_ranks
from proflaunch.reports.blocks import WIDE_CELLS, Row, Table, count, figure
from proflaunch.reports.causes_text import main_idle_causes
from proflaunch.reports.names import layout_text, part_names
from proflaunch.reports.nd_text import dims_text
from proflaunch.reports.run_text import rate_text

TOTALS = {WHOLE_RUN: "whole run", "time": "profiled step"}
RATES = {"samples_per_s": "samples", "tokens_per_s": "tokens"}
_MIN_CHANGE_SHARE = 0.01  # of the step; a smaller change of a part, a cause or an operator is not shown


def answer_lines(runs: list[ComparedRun]) -> list[str]:
    """Returns the sentences that give the result, for the page."""
    return [line.strip() for line in (*verdicts(runs, shown_decimals(runs)), *throughput_lines(runs)) if line]


def shown_decimals(runs: list[ComparedRun]) -> int:
    step_ms = [run.measures[part].ms for run in runs for part in TOTALS if part in run.measures]
    return 1 if min(step_ms, default=0) >= 10 else 3


def verdicts(runs: list[ComparedRun], decimals: int) -> list[str]:
    """Returns the answer for two runs. Where the batches differ, samples a second are the answer instead."""
    if len(runs) != 2 or throughput_lines(runs):
        return []
    after = runs[1]
    if not (part := next((part for part in TOTALS if part in after.changes), None)):
        return []
    change = after.changes[part]
    if change.is_noise or not change.fraction or not round(change.ms, decimals):
        verdict = "no clear change"
    else:
        verdict = f"{abs(change.fraction):.1%} {'less' if change.ms < 0 else 'more'} time"
    old, new = (f"{run.measures[part].ms:,.{decimals}f} ms" for run in runs)
    basis = "over the whole run" if part == WHOLE_RUN else "in the profiled steps"
    return [f"A step goes from {old} to {new} {basis}: {verdict}.", ""]


def throughput_lines(runs: list[ComparedRun]) -> list[str]:
    """Returns each run's samples a second if the batches differ, since step times then mislead."""
    if len({global_batch(run.job) for run in runs} - {None}) < 2:
        return []
    is_profiled = not all(speed_of(job) for run in runs for job in run.jobs if global_batch(job))
    rates = [_samples_per_s(run, is_profiled) for run in runs]
    which = "in the profiled steps" if is_profiled else "without the profiler"
    lines = ["", f"The global batches differ, so compare samples a second, {which}:"]
    for number, (run, rate) in enumerate(zip(runs, rates, strict=True), 1):
        change = f" ({rate / rates[0] - 1:+.1%})" if number > 1 and rate and rates[0] else ""
        lines.append(
            f"  [{number}] " + (f"{rate_text(rate)}{change} at batch {global_batch(run.job):,}" if rate else "unknown")
        )
    return lines


def _samples_per_s(run: ComparedRun, is_profiled: bool) -> float | None:
    if is_profiled:
        rates = [(global_batch(job) or 0) * 1e3 / (job.mean.get("time") or math.inf) for job in run.jobs]
    else:
        rates = [(speed.samples_per_s or 0) if (speed := speed_of(job)) else 0 for job in run.jobs]
    return fmean(rates) if all(rates) else None


def shown_parts(runs: list[ComparedRun]) -> dict[str, str]:
    """Returns the names of the parts that take any time in any run."""
    names, decimals = part_names(" and ".join({run.job.clock for run in runs if run.job.ranks})), shown_decimals(runs)
    timed = {part for run in runs for part, measure in run.measures.items() if round(measure.ms, decimals)}
    return {part: name for part, name in names.items() if part in timed}


def run_facts(run: ComparedRun, uses_nd: bool = False) -> list[str]:
    job = run.job
    facts = [f"{len(run.jobs)} runs, described by the first"] if len(run.jobs) > 1 else []
    if job.ranks:
        facts.append(f"{numbered('step', job.averaged_steps)} on {some_ranks([rank.rank for rank in job.ranks])}")
    facts += [job.explanation.device_name or "", dims_text(job) if uses_nd else layout_text(job)]
    facts += [f"{rate_text(rate)} {unit} a second" for name, unit in RATES.items() if (rate := run.rate(name))]
    return list(filter(None, facts))


def slow_step_notes(runs: list[ComparedRun]) -> Iterator[str]:
    """Yields a sentence for each run whose profiled step is shown without its slow steps."""
    for number, run in enumerate(runs, 1):
        if not run.has_slow_steps and (
            slow := sorted({n for job in run.jobs if job.usual for n in job.usual.slow_steps})
        ):
            ms = fmean(job.usual.with_slow_ms if job.usual else job.mean.get("time", 0.0) for job in run.jobs)
            is_single = len(run.jobs) == 1 == len(run.job.averaged_steps)
            yield (
                f"The profiled step of [{number}] is without the slow {numbered('step', slow)}, which the whole run's "
                f"findings cover. With slow steps, as in --json and --csv, it takes {ms_text(ms)}."
                + " One step is left, so any change of a part may be noise."
                * is_single
            )


def noise_note(runs: list[ComparedRun], sign: str) -> str:
    between = "runs" if any(len(run.jobs) > 1 for run in runs) else "steps"
    return f"{sign} is the standard deviation between {between}. Noise: they vary too much to tell."


def is_small(runs: list[ComparedRun], change_ms: float) -> bool:
    return abs(change_ms) < _MIN_CHANGE_SHARE * runs[0].job.mean.get("time", 0.0)


def change_word(change: Change, decimals: int) -> str:
    if not round(change.ms, decimals):
        return "same"
    return "noise" if change.is_noise else "new" if change.fraction is None else f"{change.fraction:+,.1%}"


def signed(ms: float, decimals: int) -> str:
    return f"{ms:+,.{decimals}f}" if round(ms, decimals) else figure(0, decimals)


def better_or_worse(change_ms: float) -> str:
    return "" if not round(change_ms, 3) else "good" if change_ms < 0 else "bad"


def change_tables(runs: list[ComparedRun], number: int, most_rows: int, name: Callable[[str], str]) -> list[Table]:
    """Returns what changed most from the first run to this one. `name` cuts an operator's or a kernel's name."""
    run, headings = runs[number - 1], ["[1], ms", f"[{number}], ms", "Change, ms", "Change"]
    idle = [
        Row(cause, _change_cells(before, after, shown_decimals(runs)), style=better_or_worse(after - before))
        for cause, before, after in _idle_changes(runs[0], run)
        if not is_small(runs, after - before)
    ]
    work = [
        Row(
            name(each.name),
            [_calls_text(each), *_change_cells(each.ms_before, each.ms_after, 3)],
            each.level,
            is_code=True,
            style=better_or_worse(each.ms),
        )
        for each in run.work
        if not is_small(runs, each.ms) and each.name not in (REMAINDER, NO_OPERATOR)
    ]
    note = "Changes of over 1% of the profiled step; they are not tested for noise."
    work_note = f"{note} Operators and kernels are two views of the same time. compare --diff FILE writes every row."
    tables = [
        Table(f"idle-{number}", ["Idle time by cause", *headings], idle, note, style=WIDE_CELLS),
        Table(
            f"work-{number}",
            ["Operators and kernels", "Calls", *headings],
            work[:most_rows],
            work_note,
            style=WIDE_CELLS,
        ),
    ]
    return [table for table in tables if table.rows]


def _idle_changes(*runs: ComparedRun) -> list[tuple[str, float, float]]:
    """Returns each cause with its ms in the two runs, the largest change first. Two clocks have no cause in common."""
    jobs = [job for run in runs for job in run.jobs]
    if not all(job.ranks and job.clock == jobs[0].clock for job in jobs):
        return []
    before, after = ([main_idle_causes(job, least_share=0) for job in run.jobs] for run in runs)
    rows = [
        (cause, fmean(each.get(cause, 0) for each in before), fmean(each.get(cause, 0) for each in after))
        for cause in dict.fromkeys(cause for each in before + after for cause in each)
    ]
    return sorted(rows, key=lambda row: -abs(row[2] - row[1]))


def _change_cells(before_ms: float, after_ms: float, decimals: int) -> list[str]:
    word = "new" if not before_ms else "gone" if not after_ms else f"{after_ms / before_ms - 1:+,.1%}"
    return [figure(before_ms, decimals), figure(after_ms, decimals), signed(after_ms - before_ms, decimals), word]


def _calls_text(change: WorkChange) -> str:
    return " to ".join(dict.fromkeys(map(count, (change.calls_before, change.calls_after))))
