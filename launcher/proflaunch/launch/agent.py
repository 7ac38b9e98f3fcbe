"""torchrun itself, run as `agent.py SPOOL TORCHRUN_ARG ...`.

It adds what the launcher cannot do from outside: the nodes agree on the run's name through torchrun's store, and
the ranks' true return codes are written down, since torchrun exits with 1 whatever happened to them.
"""

import sys

if __name__ == "__main__" and not getattr(sys.flags, "safe_path", False):
    del sys.path[0]  # this folder, whose modules must not shadow torch's imports

import json
import os
import secrets
import signal
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from proflaunch.hook.background import SPOOL_TIMEOUT_S, Worker
from proflaunch.launch.signals import PASS_ON_REQUESTS
from proflaunch.runs.ending import process_end
from proflaunch.runs.record import write_json
from proflaunch.runs.spool_files import FAILURES_FILE, RENDEZVOUS_FILE, RendezvousInfo, read_rendezvous

_STORE_KEY = "proflaunch/meeting"
_SHUTDOWN_S = 35  # torchrun gives its ranks 30


def main() -> int:
    spool = Path(sys.argv.pop(1))
    if "PET_MONITOR_INTERVAL" not in os.environ:
        # The default of recent releases. Old ones poll every 5 s, by when a dead rank's peers have failed too.
        sys.argv.insert(1, "--monitor-interval=0.1")
    agents: list[Any] = []
    threading.Thread(target=_end_with_launcher, args=(os.getppid(),), daemon=True).start()
    for warning, request in PASS_ON_REQUESTS.items():
        signal.signal(request, partial(_warn_ranks, agents, warning))
        if signal.getsignal(warning) is signal.SIG_DFL:
            signal.signal(warning, _survive)

    from torch.distributed import run
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    disk = Worker()  # a spool that is full or frozen must not stop torchrun
    _agree_at_each_rendezvous(spool, agents, disk)
    try:
        run.main()
    except ChildFailedError as error:
        failures = [(rank, failure.exitcode) for rank, failure in error.failures.items()]
        disk.submit(lambda: write_json(spool / FAILURES_FILE, failures)).wait(SPOOL_TIMEOUT_S)
        return process_end("a rank", failures[0][1]).status or 1  # for a launcher that cannot read that file
    except SignalException as error:
        return 128 + int(error.sigval)
    return 0


def _agree_at_each_rendezvous(spool: Path, agents: list[Any], disk: Worker) -> None:
    from torch.distributed.elastic.agent.server.api import SimpleElasticAgent

    assign_ranks = getattr(SimpleElasticAgent, "_assign_worker_ranks", None)
    if assign_ranks is None:
        return  # the nodes then rely on the scheduler's job id or output.name

    reading = disk.submit(lambda: read_rendezvous(spool))  # once: a restart must not depend on our files
    if not reading.wait(SPOOL_TIMEOUT_S) or reading.error:
        return
    known: RendezvousInfo = reading.result

    def assign_and_agree(agent: Any, store: Any, node_rank: int, nodes: int, *rest: Any, **options: Any) -> Any:
        nonlocal known
        agents[:] = [agent]
        attempt = 0 if known.attempt is None else known.attempt + 1
        # A new token, since a job id may cover several launches. A single node has already used its own.
        token = known.token if attempt or known.nodes == 1 else secrets.token_hex(8)
        proposal = json.dumps([known.name, token, attempt])
        # The first proposal wins. Assigning ranks waits for all nodes, so after a restart the old nodes propose first.
        if attempt:
            store.compare_set(_STORE_KEY, "", proposal)
        workers = assign_ranks(agent, store, node_rank, nodes, *rest, **options)
        name, token, agreed_attempt = json.loads(store.compare_set(_STORE_KEY, "", proposal))
        # A static rendezvous keeps its store through a restart, and with it the first attempt's number.
        known = RendezvousInfo(name, token, node_rank, nodes, max(attempt, agreed_attempt))
        disk.submit(partial(write_json, spool / RENDEZVOUS_FILE, known)).wait(SPOOL_TIMEOUT_S)
        return workers

    SimpleElasticAgent._assign_worker_ranks = assign_and_agree


def _survive(_number: int, _frame: object) -> None:
    """Does nothing. By default a warning signal would kill torchrun and leave its ranks running."""


def _warn_ranks(agents: list[Any], number: int, _request: int, _frame: object) -> None:
    if signal.getsignal(number) is not _survive:
        signal.raise_signal(number)  # torchrun handles it itself, as with --signals-to-handle
    elif agents:
        for worker in agents[0].get_worker_group().workers:
            if worker.id:
                with suppress(OSError):
                    os.kill(worker.id, number)


def _end_with_launcher(launcher: int) -> None:
    """Ends torchrun and its ranks if the launcher is killed, since SIGKILL cannot be passed on."""
    while os.getppid() == launcher:
        time.sleep(1)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(_SHUTDOWN_S)
    os._exit(128 + signal.SIGTERM)  # torchrun ignores signals while it waits for the other nodes to finish


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
