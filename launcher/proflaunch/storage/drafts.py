"""A file is written under a draft's name and then renamed. The name says whose it is, as nodes may share a disk."""

import hashlib
import os
import re
import secrets
import socket
import time

DRAFT_SUFFIX = ".proflaunch-draft"
_OWNER = re.compile(r"\.([0-9a-f]{8})-([0-9]{1,9})-")
_LONGEST_PAUSE_S = 3600  # of a live writer, with room for the nodes' clocks to differ


def draft_name() -> str:
    return f".{_this_host()}-{os.getpid()}-{secrets.token_hex(8)}{DRAFT_SUFFIX}"


def is_abandoned(path: str) -> bool:
    """Whether a draft on a disk was left by a writer that has been killed."""
    owner = _OWNER.match(os.path.basename(path))
    if not owner or (owner[1] == _this_host() and not os.path.exists(f"/proc/{owner[2]}")):
        return True
    return time.time() - os.path.getmtime(path) > _LONGEST_PAUSE_S


def _this_host() -> str:
    return hashlib.sha256(os.fsencode(socket.gethostname())).hexdigest()[:8]
