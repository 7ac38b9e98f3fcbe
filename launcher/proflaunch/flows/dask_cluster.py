"""Spreads the reading of traces over a Dask cluster. Only summaries come back."""

from collections.abc import Callable, Sequence
from importlib.util import find_spec

from proflaunch.analysis.options import Options
from proflaunch.errors import ProflaunchError, UsageError
from proflaunch.flows.gather import Outcome
from proflaunch.flows.summarise import reduce_source
from proflaunch.runs.credentials import scrub
from proflaunch.runs.patience import describe
from proflaunch.traces.sources import TraceSource

_CONNECT_TIMEOUT_S = 10
_FIRST_WORKER_TIMEOUT_S = 120


def reduce_on_cluster(
    address: str, sources: Sequence[TraceSource], options: Options, show_progress: Callable[[int], None]
) -> list[Outcome]:
    if find_spec("distributed") is None:
        raise UsageError("--dask needs proflaunch's `dask` extra. Install it with: pip install distributed")
    from distributed import Client, as_completed

    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise UsageError(f"--dask {scrub(address)}: no Dask scheduler answers there ({describe(error)}).") from error
    with client:
        try:
            # One that cannot import us would fail each task with a far less telling error.
            client.wait_for_workers(1, timeout=_FIRST_WORKER_TIMEOUT_S)
            client.run(_import_readers)
            futures = [client.submit(_reduce, _Task(source, options), pure=False) for source in sources]
            sizes, done = {future: source.size for future, source in zip(futures, sources, strict=True)}, 0
            for future in as_completed(futures, loop=client.loop):
                show_progress(done := done + sizes[future])
            return list(client.gather(futures))
        except ProflaunchError:
            raise
        except Exception as error:  # whatever a worker raised, or Dask's word that it died
            raise ProflaunchError(
                f"the Dask cluster at {scrub(address)} failed: {describe(error)}. Its workers need this version of "
                "proflaunch, access to the traces, and memory for the largest."
            ) from error


class _Task:
    """Opaque to Dask, which would take a dataclass apart, and whose logs show a task's arguments."""

    def __init__(self, source: TraceSource, options: Options) -> None:
        self.source = source
        self.options = options


def _import_readers() -> None:
    """Unpickling this function is the test."""


def _reduce(task: _Task) -> Outcome:
    return reduce_source(task.source, task.options)
