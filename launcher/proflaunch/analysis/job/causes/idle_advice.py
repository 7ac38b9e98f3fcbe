"""The rules of advice about idle time. advice.py lists them."""

from proflaunch.analysis import causes, parts
from proflaunch.analysis.job.causes.evidence import NEARLY_ALL, Case, Suggestion
from proflaunch.analysis.job.causes.idle import pageable_ms, unexplained_parts
from proflaunch.analysis.job.causes.tables import by_function
from proflaunch.analysis.run.wording import ms_text
from proflaunch.traces.timeline import WHOLE_TRACE

_NOTABLE_SHARE = 0.25  # of the finding's cost
_BLOCKED_SHARE = 0.02  # of the step


def _in_python(case: Case) -> list[tuple[str, float]]:
    return by_function((each.line, each.python_ms) for each in case.evidence.idle_tables.idle_by_line)


def slow_function(case: Case) -> Suggestion:
    if case.kind == "input_bound":
        return _slow_loading_function(case)
    functions = _in_python(case)
    if sum(ms for _, ms in functions) < _NOTABLE_SHARE * case.cost_ms:
        return None
    named = [(line, ms) for line, ms in functions[:3] if ms >= _NOTABLE_SHARE * functions[0][1]]
    listed = " and ".join(f"{ms_text(ms)} at {line}" for line, ms in named)
    text = f"No operator runs for {listed}: speed that code up, cache it, or move it to a DataLoader worker."
    if len(named) == 1:  # the finding has its time
        text = f"Speed up the code at {named[0][0]}, cache its result, or move it to a DataLoader worker."
    return text, _saving(
        case, case.cost_ms - sum(ms for _, ms in functions[len(named) :])
    )  # samples may miss some time


def _slow_loading_function(case: Case) -> Suggestion:
    """With workers, or in a library's dataset, the user's line is only the loop that waits for the batch."""
    lines = [(each.line, each.ms - each.other_ms) for each in case.evidence.tables.idle_by_line if not each.within]
    functions = by_function(lines) if causes.NO_WORKERS in case.evidence.facts else []
    if not functions or functions[0][1] < _NOTABLE_SHARE * case.cost_ms:
        return None
    return f"Speed up the code at {functions[0][0]}, or cache its result.", _saving(case, functions[0][1])


def _saving(case: Case, ms: float) -> float:
    """Samples of the stack cannot tell nearly all of the cost from all of it, so that gets no second figure."""
    return case.cost_ms if ms >= NEARLY_ALL * case.cost_ms else ms


def host_sync(case: Case) -> Suggestion:
    """Suggests removing the longest sync.

    A sync mostly waits for work that would run anyway, so that saves only the time in which the host is late.
    """
    syncs = [each for each in case.evidence.idle_tables.syncs if each.call != causes.REMAINDER]
    if case.evidence.job.ranks[0].steps[0].label == WHOLE_TRACE:  # such a trace ends with the profiler's own sync
        syncs = [each for each in syncs if each.operator != causes.NO_OPERATOR or "DeviceSynchronize" not in each.call]
    if not syncs or (worst := syncs[0]).ms < _BLOCKED_SHARE * case.evidence.step_ms:
        return None
    reads_a_value = worst.operator in ("aten::item", "aten::_local_scalar_dense", "aten::is_nonzero")
    name = ".item()" if reads_a_value else worst.call if worst.operator == causes.NO_OPERATOR else worst.operator
    name += f" at {worst.line}" if worst.line else ""
    text = f"{name} blocks the host for {ms_text(worst.ms)}, so it cannot run ahead:"
    if worst.operator in ("aten::to", "aten::copy_", "aten::_to_copy"):
        return f"{text} copy with pinned memory and non_blocking=True, or less often.", case.cost_ms
    if worst.operator == causes.NO_OPERATOR:
        return f"{text} remove that sync, or time with events.", case.cost_ms
    return f"{text} keep such values on the device, and read them every few steps.", case.cost_ms


def slow_launches(case: Case) -> Suggestion:
    ms = case.evidence.typical_ms(case.evidence.work.idle_cause(parts.LATE_IN_LAUNCH))
    if ms < case.cost_ms / 2:
        return None
    return "The launches themselves are slow, as when kernels are first loaded: profile later steps.", ms


def many_operators(case: Case) -> Suggestion:
    evidence, in_python = case.evidence, sum(ms for _, ms in _in_python(case))
    ms = case.cost_ms - (in_python if in_python >= _NOTABLE_SHARE * case.cost_ms else 0)
    if ms < _NOTABLE_SHARE * case.cost_ms:
        return None
    is_compiled, has_graphs = (fact in evidence.facts for fact in (causes.COMPILED, causes.GRAPHS))
    ways = ["larger micro-batches", *["torch.compile"] * (not is_compiled)]
    ways += ["graph capture"] * (evidence.work.on_device and not has_graphs)
    listed = " or ".join(filter(None, (", ".join(ways[:-1]), ways[-1])))
    return f"Spend less host time on each operator, with {listed}.", ms


def no_loader_workers(case: Case) -> Suggestion:
    if causes.NO_WORKERS not in case.evidence.facts:
        return None
    return "A DataLoader loads in the training process: give it num_workers.", case.cost_ms


def slow_loader(case: Case) -> Suggestion:
    return "Raise num_workers and prefetch_factor, or preprocess the data offline.", case.cost_ms


def pageable_copies(case: Case) -> Suggestion:
    if (ms := pageable_ms(case.evidence)) < _NOTABLE_SHARE * case.cost_ms:
        return None
    return "The memory is pageable: set pin_memory=True, and copy with non_blocking=True.", ms


def other_copies(case: Case) -> Suggestion:
    return "Copy less, or copy the next batch on a stream of its own during compute.", case.cost_ms


def _if_largest(case: Case, cause: str, text: str, saves: bool = False) -> Suggestion:
    largest, ms = next(iter(unexplained_parts(case.evidence).items()))
    return (text, ms * saves) if largest == cause else None


def missing_graph_kernels(case: Case) -> Suggestion:
    text = "A faster host would not help. Profile once without graphs, or with a newer torch, to see those kernels."
    return _if_largest(case, parts.QUEUED_GRAPH, text)


def tiny_kernels(case: Case) -> Suggestion:
    way = "larger micro-batches" if causes.COMPILED in case.evidence.facts else "larger micro-batches or torch.compile"
    return _if_largest(case, parts.QUEUED_SHORT, f"Run fewer and larger kernels, with {way}.", saves=True)


def missing_launches(case: Case) -> Suggestion:
    if any(each.name != causes.NO_OPERATOR for each in case.evidence.tables.kernels if each.level == causes.OPERATOR):
        return _if_largest(case, parts.QUEUED_UNKNOWN, "`proflaunch timeline` shows what the host does before them.")
    keep = ", and keep trace_view.json and kernel_details.csv" * (causes.ASCEND in case.evidence.facts)
    return _if_largest(case, parts.QUEUED_UNKNOWN, f"Record the host's activity too{keep}.")


def outside_wait(case: Case) -> Suggestion:
    if text := _if_largest(case, parts.TAIL, "Profile more steps, so that the end of the trace weighs less."):
        return text
    return "Look for other processes on the device, and for events that its streams wait for.", case.cost_ms
