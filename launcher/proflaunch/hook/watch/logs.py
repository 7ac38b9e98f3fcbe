"""Holds the rows of the rank's logs in bounded memory, until the watcher's thread appends them to their files."""

import json
import os
from collections import deque
from pathlib import Path

from proflaunch.runs.watch_files import DEVICE_STEPS, EVENTS_FILE, SAMPLES, STEPS, Event

_MOST_ROWS_HELD = 100_000  # while the disk does not answer; any more are dropped


class AppendedFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._rows: deque[bytes] = deque(maxlen=_MOST_ROWS_HELD)
        self._size = 0
        self.add = self._rows.append

    def flush(self) -> None:
        """Appends the rows. If that fails they are kept, and the next write covers what was half written."""
        if not (rows := [self._rows.popleft() for _ in range(len(self._rows))]):
            return
        content = b"".join(rows)
        try:
            # Opened each time: a script may close every descriptor, and then reuse the number of ours.
            descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT | (0 if self._size else os.O_TRUNC), 0o644)
            try:
                written = os.pwrite(descriptor, content, self._size)
            finally:
                os.close(descriptor)
            if written < len(content):
                raise OSError(f"{self._path}: the disk is full")
        except OSError:
            self._rows.extendleft(reversed(rows))
            raise
        self._size += written


class Logs:
    def __init__(self, folder: Path) -> None:
        self.steps, self.device_steps, self.samples = (
            AppendedFile(folder / log.file) for log in (STEPS, DEVICE_STEPS, SAMPLES)
        )
        self._events = AppendedFile(folder / EVENTS_FILE)

    def add_event(self, event: Event) -> None:
        given = {name: value for name, value in vars(event).items() if value is not None and value is not False}
        self._events.add(json.dumps(given, default=vars).encode() + b"\n")

    def flush(self) -> None:
        for file in (self._events, self.samples, self.device_steps, self.steps):  # what a row refers to comes first
            file.flush()
