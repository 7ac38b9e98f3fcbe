"""The files that options such as --csv name. `-` is the standard output."""

import sys
from collections.abc import Mapping, Sequence

from proflaunch.errors import UsageError
from proflaunch.flows.analyze.outputs import check_replaceable, save
from proflaunch.storage.location import Location

_STDOUT = "-"


class OutputFiles:
    """The output files of a command. All are checked first, so that a mistake is found before any trace is read."""

    def __init__(self, paths_by_flag: Mapping[str, str | None], inputs: Sequence[str]) -> None:
        self.paths = {flag: path for flag, path in paths_by_flag.items() if path}
        self.saved = [path for path in self.paths.values() if path != _STDOUT]
        self.take_stdout = _STDOUT in self.paths.values()
        flag_of_file: dict[str, str] = {}
        for flag, path in self.paths.items():
            if path != _STDOUT:
                check_replaceable(flag, Location.of(path), inputs)
            if path != "/dev/null" and (other := flag_of_file.setdefault(path, flag)) != flag:
                raise UsageError(f"{other} and {flag} are both {path}. Give each its own file.")

    def write(self, flag: str, content: bytes) -> None:
        if self.paths[flag] == _STDOUT:
            sys.stdout.buffer.write(content)
        else:
            save(Location.of(self.paths[flag]), content)
