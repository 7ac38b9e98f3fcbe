"""Summarizes traces on a Dask cluster. Only the summaries are sent back."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib.metadata import version
from importlib.util import find_spec

from proflaunch.analysis.options import Options
from proflaunch.errors import ProflaunchError, UsageError
from proflaunch.flows.analyze.gather import Outcome, summarize_trace
from proflaunch.notices import Notice
from proflaunch.storage.credentials import scrub
from proflaunch.storage.retry import error_text
from proflaunch.traces.sources import TraceSource

_CONNECT_TIMEOUT_S = 10
_FIRST_WORKER_TIMEOUT_S = 120


def summarize_on_cluster(
    address: str, sources: Sequence[TraceSource], options: Options, show_progress: Callable[[int], None]
) -> list[Outcome]:
    if find_spec("distributed") is None:
        raise UsageError("--dask needs proflaunch's `dask` extra. Install it with: pip install distributed")
    from distributed import Client, as_completed

    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise UsageError(f"--dask {scrub(address)}: no Dask scheduler answers there ({error_text(error)}).") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=_FIRST_WORKER_TIMEOUT_S)
            if others := set(client.run(_version).values()) - {_version()}:
                raise ProflaunchError(f"the Dask workers have proflaunch {min(others)}, and this is {_version()}.")
            futures = [client.submit(_summarize, _Task(source, options), pure=False) for source in sources]
            sizes, done = {future: source.size for future, source in zip(futures, sources, strict=True)}, 0
            for future in as_completed(futures, loop=client.loop):
                show_progress(done := done + sizes[future])
            return list(client.gather(futures))
        except ProflaunchError:
            raise
        except Exception as error:  # whatever a worker raised, or Dask's report that one died
            raise ProflaunchError(
                f"the Dask cluster at {scrub(address)} failed: {error_text(error)}. Its workers need this version of "
                "proflaunch, access to the traces, and memory for the largest."
            ) from error


class _Task:
    """A task's arguments. It is not a dataclass, since Dask would unpack one and show its fields in logs."""

    def __init__(self, source: TraceSource, options: Options) -> None:
        self.source = source
        self.options = options
        self.name = str(source.location)


def _version() -> str:
    return version("proflaunch")


def _summarize(task: _Task) -> Outcome:
    outcome = summarize_trace(task.source, task.options)
    # Local paths are shown relative to the working directory, and the worker's differs from the user's.
    if isinstance(outcome, Notice):
        return replace(outcome, message=outcome.message.replace(str(task.source.location), task.name, 1))
    return outcome and replace(outcome, name=task.name)
