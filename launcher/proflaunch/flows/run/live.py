"""While the job runs: publishes this node's state for `status`, tells of hangs and slowdowns, and asks for windows."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec

from proflaunch.config.schema import WatchConfig
from proflaunch.flows.collect.node_watch import node_status, node_watch
from proflaunch.flows.run.on_demand import OnDemandCollector
from proflaunch.runs.node_status import STATUS_SUFFIX, STEPS_SUFFIX, NodeStatus, watch_file
from proflaunch.runs.nodes import RunInfo, encode, load
from proflaunch.runs.polling import PollingThread
from proflaunch.runs.spool import Spool, SpooledRank
from proflaunch.runs.spool_files import Aim
from proflaunch.storage.location import Location

if TYPE_CHECKING:
    from proflaunch.analysis.options import Options
    from proflaunch.analysis.run.stored import NodeWatch
    from proflaunch.analysis.summaries import Finding

_POLL_INTERVAL_S = 1.0
_LOCAL_INTERVAL_S, _REMOTE_INTERVAL_S = 2.0, 5.0  # of node 0; the others together publish as often as four nodes would
_OTHER_NODES_S = 4.0  # how long they are given to publish their stuck ranks
_PAUSE_PER_CPU_S = 400  # so that judging the run takes a quarter of a percent of one core
_UPLOAD_BYTES_PER_S = 100_000
_FEWEST_STEPS = 12
_PAUSE_AFTER_FAILURE_S, _PAUSE_BETWEEN_WINDOWS_S = 15.0, 20.0
_CAPTURED_KINDS = ("slowdown_over_time", "periodic_steps")


class LiveWatcher(PollingThread):
    """Whatever fails here is done again, and reported, when the run is stored."""

    def __init__(self, spool: Spool, config: WatchConfig, collector: OnDemandCollector, say: Callable[[str], None]):
        self.run: Location | None = None  # set once the nodes have agreed on it
        self._spool, self._config, self._collector, self._say = spool, config, collector, say
        self._captured: set[tuple[str, int | None]] = set()
        self._next_capture = 0.0
        self._node: _Node | None = None
        super().__init__(self._watch)

    def _watch(self, ended: threading.Event) -> None:
        while not ended.wait(_POLL_INTERVAL_S):
            try:
                if self.run and self._config.enabled and (ranks := self._spool.current_ranks()):
                    self._look(self.run, ranks)
            except Exception:
                ended.wait(_PAUSE_AFTER_FAILURE_S)
        with suppress(Exception):
            if self._node:
                self._node.take_back_hang(self._spool.current_ranks())

    def _look(self, run: Location, ranks: list[SpooledRank]) -> None:
        record = ranks[0].record
        if self._node is None or (self._node.node_rank, self._node.attempt) != (record.node_rank, record.attempt):
            info, nodes = self._spool.destination().info, self._spool.rendezvous().nodes
            self._node = _Node(run, info, record.node_rank, record.attempt, nodes, self._say)
        status = node_status(ranks)
        self._node.follow_hang(status)  # first, as the storage may be its cause
        self._node.publish_status(status)
        for finding in self._node.judge(ranks, status):
            self._capture(finding)

    def _capture(self, finding: "Finding") -> None:
        config, cause = self._config, (finding.kind, finding.period)
        is_allowed = len(self._captured) < config.max_captures and time.monotonic() >= self._next_capture
        if config.auto_capture and is_allowed and cause not in self._captured:
            self._captured.add(cause)
            self._next_capture = time.monotonic() + _PAUSE_BETWEEN_WINDOWS_S
            self._collector.ask(Aim(finding.steps[-1], finding.period) if finding.period else None)
            what = f"the next long step that comes every {finding.period:,}" if finding.period else "the slow steps"
            self._say(f"watch.auto_capture: profiling {what}")


class _Node:
    """The state of one attempt on this node."""

    def __init__(
        self, run: Location, info: RunInfo, node_rank: int, attempt: int, nodes: int, say: Callable[[str], None]
    ):
        self.node_rank, self.attempt = node_rank, attempt
        self._run, self._info, self._nodes, self._say = run, info, nodes, say
        self._interval_s = _LOCAL_INTERVAL_S if run.is_local else _REMOTE_INTERVAL_S
        self._interval_s *= max(1, nodes / 4) if node_rank else 1
        self._next_status = self._next_judging = self._next_steps = 0.0
        self._published_stuck: object = None
        self._next_verdict: float | None = None
        self._hung: tuple[int, float] | None = None  # the step of a hang that was told, and when that step began
        self._judged_step, self._began = 0, time.monotonic()
        self._seen: set[tuple[str, int | None]] = set()
        self._slowdown_told_at = -1

    def publish_status(self, status: NodeStatus) -> None:
        now = time.monotonic()
        is_hang_length = any(report.is_past_limit for report in status.stuck)
        stuck = is_hang_length, [report.rank for report in status.stuck if report.waited_s >= report.limit_s / 2]
        if now >= self._next_status or stuck != self._published_stuck:
            self._next_status, self._published_stuck = now + self._interval_s - _POLL_INTERVAL_S / 2, stuck
            status.time_ns, status.interval_s = time.time_ns(), self._interval_s
            with suppress(Exception):
                self._file(self.node_rank, STATUS_SUFFIX).publish(encode(status))

    def take_back_hang(self, ranks: list[SpooledRank]) -> None:
        if self._hung and all(rank.record.exit_status == 0 for rank in ranks):
            self._say("the job has ended by itself, so that was a long wait, and no hang")

    def follow_hang(self, status: NodeStatus) -> None:
        now = time.monotonic()
        is_hang_length = any(report.is_past_limit for report in status.stuck)
        if self._hung and status.step > self._hung[0]:
            self._say(f"step {self._hung[0]} has ended after about {now - self._hung[1]:,.0f} s: a stall, and no hang")
            self._hung = None
        if not is_hang_length:
            self._next_verdict = None
        elif self._next_verdict is None and self._nodes > 1:
            self._next_verdict = now + _OTHER_NODES_S * (2 if self.node_rank else 1)
        elif not self._hung and now >= (self._next_verdict or 0):
            waited_s = max(report.waited_s for report in status.stuck)
            self._next_verdict = now + min(waited_s / 4, 60)
            if finding := self._hang(status):
                self._hung = max(report.step for report in status.stuck), now - waited_s
                self._say(f"hang: {finding.message} {finding.advice} The job is left running.")

    def _hang(self, own: NodeStatus) -> "Finding | None":
        """Returns the verdict, if this node is the one to tell it: the first that has a stuck rank."""
        from proflaunch.analysis.run.hang import hang_of_running_job

        statuses = [own]
        for node in (node for node in range(self._nodes) if node != self.node_rank):
            with suppress(Exception):  # the verdict says whose word is missing
                statuses.append(other := load(self._file(node, STATUS_SUFFIX), NodeStatus))
                if node < self.node_rank and any(report.is_past_limit for report in other.stuck):
                    return None
        reports = [report for status in statuses for report in status.stuck]
        hang = hang_of_running_job(reports, [each for status in statuses for each in status.exits], own.world_size)
        return hang.finding if hang else None

    def judge(self, ranks: list[SpooledRank], status: NodeStatus) -> list["Finding"]:
        """Publishes the record of steps. Node 0 returns the slowdowns and periods that it has seen twice running."""
        now = time.monotonic()
        if now < self._next_judging or status.step < _FEWEST_STEPS or status.step == self._judged_step:
            return []
        from proflaunch.analysis.options import Options
        from proflaunch.analysis.run.series import merge_nodes
        from proflaunch.analysis.run.summary import judge_run

        self._judged_step, self._next_judging, cpu_s = status.step, now + _LOCAL_INTERVAL_S, time.thread_time()
        options = msgspec.convert(self._info.analysis, Options)
        if not (node := node_watch(ranks)) or not (series := merge_nodes([node])):
            return []
        findings = [each for each in judge_run(series, options).findings if each.kind in _CAPTURED_KINDS]
        seen, self._seen = self._seen, {(each.kind, each.period) for each in findings}
        # A young job is judged more often, or a short one would end first.
        pause_s = min((time.thread_time() - cpu_s) * _PAUSE_PER_CPU_S, max(_LOCAL_INTERVAL_S, (now - self._began) / 8))
        self._next_judging = now + (min(pause_s, _OTHER_NODES_S) if self._seen - seen else pause_s)
        if now >= self._next_steps or self._seen - seen:
            content = msgspec.msgpack.encode(node)
            self._next_steps = now + self._interval_s * max(1, len(content) / _UPLOAD_BYTES_PER_S / _REMOTE_INTERVAL_S)
            with suppress(Exception):
                self._file(self.node_rank, STEPS_SUFFIX).publish(content)
        confirmed = [each for each in findings if (each.kind, each.period) in seen and not self.node_rank]
        for finding in confirmed:
            if finding.kind == "slowdown_over_time" and finding.steps[0] > self._slowdown_told_at:
                self._slowdown_told_at = status.step
                self._tell_slowdown(finding, node, options)
        return confirmed

    def _tell_slowdown(self, finding: "Finding", node: "NodeWatch", options: "Options") -> None:
        if self._nodes > 1:  # the slow rank may be on any of them
            from proflaunch.analysis.run.summary import judge_run
            from proflaunch.flows.analyze.watched import read_watched

            self._file(self.node_rank, STEPS_SUFFIX).publish(msgspec.msgpack.encode(node))
            series = read_watched(self._run, self._info, self.attempt, None).series
            of_all = judge_run(series, options).findings if series else []
            alike = [each for each in of_all if each.kind == finding.kind]
            finding = min(alike, key=lambda each: abs(each.steps[0] - finding.steps[0]), default=finding)
        self._say(f"slowdown: {finding.message} {finding.advice}")

    def _file(self, node_rank: int, suffix: str) -> Location:
        return self._run / watch_file(node_rank, self.attempt, suffix)
