"""The Ascend parser's processes end on a timeout and on Ctrl-C, and waiting for them does not hide a frozen disk."""

import signal
import threading
from unittest.mock import Mock

import pytest

from proflaunch.flows.collect import ascend_parse
from proflaunch.flows.console import no_progress
from proflaunch.runs.processes import is_alive
from proflaunch.runs.record import Capture, RankRecord
from proflaunch.runs.spool import SpooledRank
from proflaunch.storage.frozen import FrozenError, WatchedThread, unless_frozen

from support.commands import wait_until


@pytest.fixture
def parse(tmp_path, monkeypatch):
    """Parses two ranks' captures, one at a time, with a parser that forks and then hangs."""
    hang = f"import os, time; os.fork(); open('{tmp_path}/%d.pid' % os.getpid(), 'w').close(); time.sleep(100)"
    monkeypatch.setattr(ascend_parse, "_PARSE", hang)
    monkeypatch.setattr(ascend_parse, "_CORES_PER_PARSE", 10**6)
    monkeypatch.setattr("shutil.which", lambda name: name)
    ranks = []
    for rank in range(2):
        (tmp_path / f"rank_{rank}/r_ascend_pt/FRAMEWORK").mkdir(parents=True)
        record = RankRecord(rank, device="npu", captures=[Capture(9, 1, True, path="r_ascend_pt")])
        ranks.append(SpooledRank(tmp_path / f"rank_{rank}", record))
    return lambda: ascend_parse.parse_ascend_captures(ranks, no_progress)


def pids(folder):
    return [int(path.stem) for path in folder.glob("*.pid")]


def assert_nothing_is_left(folder):
    wait_until(lambda: not any(map(is_alive, pids(folder))))
    assert list(folder.glob("*/.parsing-*")) == []


def test_a_parser_that_hangs_is_killed_and_is_not_taken_for_a_frozen_disk(tmp_path, parse, monkeypatch):
    monkeypatch.setattr(ascend_parse, "_TIMEOUT_S", 2)

    (warning,) = unless_frozen(parse, "the disk", 0.1)

    assert (warning.message.startswith("ranks "), "the parser hung" in warning.message) == (True, True)
    assert_nothing_is_left(tmp_path)


def test_ctrl_c_kills_the_parsers_group_and_starts_no_other(tmp_path, parse):
    def interrupt():
        wait_until(lambda: len(pids(tmp_path)) == 2)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            unless_frozen(parse, "the disk", 60)
    finally:
        signal.signal(signal.SIGINT, before)

    assert len(pids(tmp_path)) == 2
    assert_nothing_is_left(tmp_path)


def test_ctrl_c_while_the_threads_are_looked_at_still_reaches_the_work(monkeypatch):
    monkeypatch.setattr(
        "proflaunch.storage.frozen._cpu_times_of_others", Mock(side_effect=[KeyboardInterrupt, *[[]] * 99])
    )
    ended = threading.Event()

    def work():
        try:
            wait_until(lambda: False, 5)
        finally:
            ended.set()

    with pytest.raises(KeyboardInterrupt):
        unless_frozen(work, "the disk", 60)
    assert ended.is_set()


def test_a_disk_that_freezes_during_the_copy_is_noticed(parse, monkeypatch):
    thawed = threading.Event()

    def frozen_copy(*_, **__):
        thawed.wait(30)
        raise OSError

    monkeypatch.setattr("shutil.copytree", frozen_copy)

    with pytest.raises(FrozenError):
        unless_frozen(parse, "the disk", 0.1)
    thawed.set()
    wait_until(lambda: not any(isinstance(thread, WatchedThread) for thread in threading.enumerate()))
