"""The thread on which the launcher polls the spool while the job runs."""

import threading
from collections.abc import Callable


class PollingThread:
    def __init__(self, poll_until: Callable[[threading.Event], None]) -> None:
        """`poll_until` runs on the thread, and returns once the event that it is given is set."""
        self._ended = threading.Event()
        self._thread = threading.Thread(target=poll_until, args=(self._ended,), daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._ended.set()

    def finish(self) -> None:
        """Stops the thread, and waits for the poll that is under way."""
        self.stop()
        if self._thread.is_alive():
            self._thread.join()
