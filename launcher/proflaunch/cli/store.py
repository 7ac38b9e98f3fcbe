"""`proflaunch _store (window | run) SPOOL`: an internal command, which a launcher starts in the background."""

from pathlib import Path

from proflaunch.cli.console import Terminal
from proflaunch.flows.run.background import store_when_ranks_end, store_window
from proflaunch.runs.spool import Spool


def main(arguments: list[str]) -> int:
    what, path = arguments
    return (store_window if what == "window" else store_when_ranks_end)(Spool(Path(path)), Terminal())
