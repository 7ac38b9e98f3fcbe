"""Chooses the run's name and token. A job that the scheduler has started again gets a folder of its own."""

import re
import secrets
from collections.abc import Callable
from contextlib import suppress
from itertools import count

from proflaunch.errors import ProflaunchError, UsageError
from proflaunch.launch.requeue import is_same_job_again, restart_count
from proflaunch.launch.schedulers import in_slurm_step
from proflaunch.launch.topology import Topology
from proflaunch.runs.manifest import MANIFEST_FILE
from proflaunch.runs.naming import already_used, fresh_name, is_used, name_of_job, requeued_name
from proflaunch.runs.nodes import RUN_FILE, RunInfo, load
from proflaunch.storage.location import Location

_OF_RANKS_THAT_HAVE_RUN = re.compile(r"rank_\d+/|window_\d+/|nodes/.*\.json$|watch/.*\.msgpack$")


def choose_name(given: str | None, topology: Topology, parent: Location, script: str) -> tuple[str, str]:
    """Returns the name and token that this node proposes. With a job id, every node proposes the same."""
    token = name_of_job("job", topology.job_id) if topology.job_id else secrets.token_hex(8)
    if given:
        # A node that joins a running job finds its folder in use. The token later shows whose it is.
        is_taken = _is_finished if topology.nodes_may_join else is_used
        if not is_taken(parent / given):
            return given, token
        if not _was_requeued(parent / given):
            raise already_used(parent / given)
        return _next_free(parent, given, is_taken), token
    if topology.job_id and not is_used(parent / (derived := name_of_job(script, topology.job_id))):
        return derived, token
    return fresh_name(script), secrets.token_hex(8)


def name_without_rendezvous(given: str | None, topology: Topology, parent: Location, script: str) -> tuple[str, str]:
    """Returns a name and token that wrapped nodes each derive alone, even if another has already begun the folder."""
    name = given or (topology.job_id and name_of_job(script, topology.job_id))
    if not name or topology.get("node_rank") is None:
        raise UsageError(
            "on several nodes wrap needs a scheduler, or else output.name and each node's launch.node_rank."
        )
    token = name_of_job("job", topology.job_id or name)
    # Slurm's job id, and so the token and the derived name, count the restarts already.
    counts_restarts = in_slurm_step() and topology.origins.get("job_id") == "SLURM_JOB_ID" and "." in token
    is_taken = _is_finished if counts_restarts else has_had_ranks
    is_restart = restart_count() > 0 and (bool(given) or not counts_restarts)
    if not is_restart and not is_taken(parent / name):
        return name, token
    if not _was_requeued(parent / name) and _is_finished(parent / name):
        raise already_used(parent / name)
    free = _next_free(parent, name, is_taken)
    return free, token + free.removeprefix(name)


def _was_requeued(folder: Location) -> bool:
    if restart_count():
        return True
    with suppress(OSError, ProflaunchError):  # it is not a run
        return is_same_job_again(load(folder / RUN_FILE, RunInfo).scheduler_job)
    return False


def _next_free(parent: Location, name: str, is_taken: Callable[[Location], bool]) -> str:
    names = (requeued_name(name, number) for number in count(max(1, restart_count())))
    return next(each for each in names if not is_taken(parent / each))


def _is_finished(folder: Location) -> bool:
    return (folder / MANIFEST_FILE).exists()


def has_had_ranks(folder: Location) -> bool:
    """Tells whether an earlier start used the folder. No rank of this one stores anything before all nodes start."""
    return _is_finished(folder) or (folder.exists() and any(map(_OF_RANKS_THAT_HAVE_RUN.match, folder.files())))
