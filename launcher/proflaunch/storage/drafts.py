"""Drafts: temporary files, renamed once complete. Each is named by host and pid, since nodes may share a disk."""

import hashlib
import os
import re
import secrets
import socket
import time

DRAFT_SUFFIX = ".proflaunch-draft"
_OWNER = re.compile(r"\.([0-9a-f]{8})-([0-9]{1,9})-")
_LONGEST_PAUSE_S = 3600  # how long a live writer may leave its draft unchanged, allowing for clock skew


def draft_name() -> str:
    return f".{_this_host()}-{os.getpid()}-{secrets.token_hex(8)}{DRAFT_SUFFIX}"


def is_abandoned(path: str) -> bool:
    """Returns whether a local draft was left behind by a writer that was killed."""
    owner = _OWNER.match(os.path.basename(path))
    if not owner or (owner[1] == _this_host() and not os.path.exists(f"/proc/{owner[2]}")):
        return True
    return time.time() - os.path.getmtime(path) > _LONGEST_PAUSE_S


def _this_host() -> str:
    return hashlib.sha256(os.fsencode(socket.gethostname())).hexdigest()[:8]
