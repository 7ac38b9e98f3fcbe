"""What the stand-in GPU and NPU share: how a device treats its host. Tensors stay on the CPU.

- Work is queued and runs later, so the host runs ahead.
- Waiting for the queue holds back Python's signal handlers, as a call into a driver does.
- A collective ends once every rank has reached it, or on an abort. A peer's death goes unnoticed.
- A graph's capture collects work instead of running it, and anything that it forbids spoils it.
- Once a kernel has failed, every call raises.
"""

import itertools
import os
import queue
import runpy
import signal
import sys
import threading
import time
from pathlib import Path

aborted = threading.Event()
_collectives = itertools.count()


class Graph:
    """The compiled half of CUDAGraph and NPUGraph. Only queued work is replayed, not the CPU's arithmetic."""

    capturing = None

    def capture_begin(self, *_args, **_kwargs):
        Graph.capturing, self.captured, self.spoiled_by = self, [], None

    def capture_end(self):
        Graph.capturing = None
        if self.spoiled_by:
            raise RuntimeError(f"the capture was invalidated by {self.spoiled_by}")

    def replay(self):
        for device, work in self.captured:
            device.launch(work)


def forbid_in_capture(what):
    if Graph.capturing:
        Graph.capturing.spoiled_by = what
        raise RuntimeError(f"{what} is not permitted while a stream is capturing")


class Device:
    """It has one queue, which all its streams share."""

    def __init__(self):
        self.has_context = False
        self.error = None
        self._queue = queue.Queue()

    def use(self):
        if not self.has_context:
            self.has_context = True
            threading.Thread(target=self._serve, daemon=True).start()
        if self.error:
            raise RuntimeError(self.error)

    def launch(self, work):
        self.use()
        if Graph.capturing:
            Graph.capturing.captured.append((self, work))
        else:
            self._queue.put(work)

    def launch_collective(self):
        """The ranks meet through files in the working folder, which outlive a rank and its sockets."""
        name, ranks = f"collective{next(_collectives)}", int(os.environ["WORLD_SIZE"])

        def meet():
            Path(f"{name}.{os.environ['RANK']}").touch()
            while len(list(Path().glob(f"{name}.*"))) < ranks and not aborted.is_set():
                time.sleep(0.02)

        self.launch(meet)

    def is_idle(self):
        self.use()
        return not self._queue.unfinished_tasks

    def synchronize(self):
        self.use()
        forbid_in_capture("synchronizing")
        handled = [number for number in signal.valid_signals() if callable(signal.getsignal(number))]
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, handled)
        try:
            self._queue.join()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self.use()

    def _serve(self):
        while True:
            self._queue.get()()
            self._queue.task_done()


def run_script_in_arguments():
    del sys.argv[0]
    sys.path.insert(0, os.path.dirname(sys.argv[0]))
    runpy.run_path(sys.argv[0], run_name="__main__")
