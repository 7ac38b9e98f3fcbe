"""Lists the members of an archive, and refuses one that would unpack past the limits or outside its folder."""

import posixpath
import re
from typing import NamedTuple

from proflaunch.errors import TraceError
from proflaunch.limits import check_archive
from proflaunch.storage.location import stays_inside

_DRIVE = re.compile(r"[A-Za-z]:/")
_MOST_LINKS_IN_A_ROW = 8


class Member(NamedTuple):
    size: int
    packed_size: int  # about what it takes in the archive
    place: int  # in a zip its number; in a tar the offset of its data
    copy_place: int | None = None  # its offset in the scratch file of a compressed tar


class Listing:
    """An archive's regular files by name. Nothing is ever written under these names."""

    def __init__(self, archive_bytes: int) -> None:
        self.members: dict[str, Member] = {}
        self.broken_links: list[str] = []
        self.is_cut_off = False
        self._archive_bytes = archive_bytes
        self._entries = self._total_bytes = 0
        self._links: dict[str, tuple[str, bool]] = {}

    def admit(self, stored_name: str, size: int) -> str:
        """Checks an entry before its data is read, and returns its name within the archive's folder."""
        self._entries += 1
        self._total_bytes += size
        check_archive(self._entries, self._total_bytes, self._archive_bytes)
        name = stored_name.replace("\\", "/")  # as PowerShell's Compress-Archive writes
        if not stays_inside(name) or _DRIVE.match(name):
            problem = f"the archive's member {stored_name[:80]!r} would unpack outside its folder"
            raise TraceError(f"{problem}. Pack it again with relative names")
        return posixpath.normpath(name)

    def add_link(self, name: str, target: str, is_hard: bool = False) -> None:
        target = target if is_hard else posixpath.join(posixpath.dirname(name), target)
        self._links[name] = posixpath.normpath(target), is_hard

    def resolve_links(self) -> None:
        """Follows links among the members. One to anything else is never followed."""
        folders = {name[: slash.start()] for name in self.members for slash in re.finditer("/", name)} | {"."}
        for name, (target, is_hard) in self._links.items():
            if name in folders:
                problem = f"the archive has files below its link {name[:80]!r}, which could unpack outside its folder"
                raise TraceError(f"{problem}. Pack it again without links, as `tar -h` does")
            for _ in range(_MOST_LINKS_IN_A_ROW):
                target = self._links[target][0] if target in self._links else target
            if target not in self.members and target not in folders:
                self.broken_links.append(name)
            # A second name such as latest.json would be read as a second trace of the same rank.
            elif target in self.members and (is_hard or posixpath.splitext(name)[1] != posixpath.splitext(target)[1]):
                self.members[name] = self.members[target]
