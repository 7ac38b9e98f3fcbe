"""Starts worker processes safely, and has them decode the pieces of one trace."""

import gc
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple, TypeVar

from proflaunch.errors import ProflaunchError
from proflaunch.storage.frozen import WatchedThread

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

Result = TypeVar("Result")
StartMethod = Literal["fork", "spawn"]

_MOST_DECODERS = 16  # one process cannot read and decompress for more
_WORTH_A_DECODER_BYTES = {"fork": 8 << 20, "spawn": 64 << 20}  # a spawned process first has to import NumPy
_PIECES_PER_DECODER = 3  # so that it has work while the reading process waits for a core


class WorkerKilledError(ProflaunchError):
    def __init__(self, message: str = "the process reading the traces was killed, most likely for memory.") -> None:
        super().__init__(message)


class Cores(NamedTuple):
    """How many cores may read one trace, and how to start the processes for them."""

    number: int = 1
    start_method: StartMethod = "fork"

    def worth_using(self, plain_bytes: int) -> "Cores":
        """Returns as many of these cores as make a trace of this size faster to read."""
        useful = min(_MOST_DECODERS, plain_bytes // _WORTH_A_DECODER_BYTES[self.start_method])
        return self._replace(number=max(1, min(self.number, useful)))


ONE_CORE = Cores()


def all_cores() -> Cores:
    """Returns the cores that this process may run on, or one if it cannot safely start workers."""
    method = _safe_start_method()
    return Cores(len(os.sched_getaffinity(0)), method) if method else ONE_CORE


def _safe_start_method() -> StartMethod | None:
    if (module := sys.modules.get("multiprocessing.process")) and module.current_process().daemon:
        return None  # multiprocessing allows it no children, as in a Pool's or Dask's worker
    # Forking saves each worker its imports, but fsspec's remote file systems have threads that it would break.
    if threading.active_count() == 1 + isinstance(threading.current_thread(), WatchedThread):
        return "fork"
    # A spawned worker runs the main file again, which is known to be safe only for proflaunch's own.
    main = getattr(sys.modules["__main__"], "__file__", None)
    return "spawn" if not main or main.endswith(("/proflaunch", "/proflaunch/__main__.py")) else None


class Decoders(Generic[Result]):
    """Processes that apply one function to pieces of text, and return the results in order.

    The text goes through shared memory, since a pipe would take a fifth as long as decoding. This is not a
    ProcessPoolExecutor, because that hangs when a worker is killed while it sends a large result.
    """

    def __init__(self, decode: Callable[[memoryview], Result], cores: Cores, piece_bytes: int) -> None:
        self._decode, self._cores, self.piece_bytes = decode, cores, piece_bytes
        self.capacity = cores.number * _PIECES_PER_DECODER  # how many pieces may await `next_result`
        self._processes: list[Any] = []
        self._connections: list[Connection] = []
        self._awaited: deque[Connection] = deque()
        self._submitted = 0

    def start(self) -> None:
        """Starts the processes. Call `stop` even if this raises."""
        import multiprocessing

        context: Any = multiprocessing.get_context(self._cores.start_method)
        shared = context.RawArray("B", self.capacity * self.piece_bytes)
        self._memory = memoryview(shared).cast("B")
        for _ in range(self._cores.number):
            ours, theirs = context.Pipe()
            self._connections.append(ours)
            process = context.Process(target=_serve, args=(self._decode, shared, theirs, ours), daemon=True)
            with theirs:
                process.start()
                self._processes.append(process)

    def stop(self) -> None:
        for connection in self._connections:
            connection.close()
        for process in self._processes:
            process.kill()
        for process in self._processes:
            process.join()

    def submit(self, *parts: bytes | memoryview) -> None:
        """Queues the piece that these parts make up. It must fit in `piece_bytes`."""
        start = end = self._submitted % self.capacity * self.piece_bytes
        for part in parts:
            self._memory[end : end + len(part)] = part
            end += len(part)
        self._awaited.append(self._connections[self._submitted % len(self._connections)])
        self._submitted += 1
        with suppress(OSError):  # `next_result` reports a dead process
            self._awaited[-1].send((start, end))

    def next_result(self) -> Result | None:
        """Returns the result of the oldest piece, or None if the function raised."""
        try:
            result: Result | None = self._awaited.popleft().recv()
        except (EOFError, OSError) as error:
            raise WorkerKilledError from error
        return result


def _serve(decode: Callable[[memoryview], object], shared: Any, connection: "Connection", other: "Connection") -> None:
    other.close()  # or else this process would keep its own connection open after the parent's death
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent reports Ctrl-C, and stops this process
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    gc.disable()
    memory = memoryview(shared).cast("B")
    with suppress(EOFError, OSError):
        while True:
            start, end = connection.recv()
            result = None
            with suppress(Exception):  # the parent decodes such a piece again, and repairs it or reports the error
                result = decode(memory[start:end])
            connection.send(result)
