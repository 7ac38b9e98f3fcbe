"""Packs the runs and logs into one file that is small enough to send."""

import tarfile
import zlib
from pathlib import Path

_BUDGET_BYTES = 15 << 20  # what is promised is 16 MiB
_HEADER_BYTES = 512


def pack(folder: Path, archive: Path, budget_bytes: int = _BUDGET_BYTES) -> list[str]:
    """Leaves out the largest files if not all fit, and returns their names, which `left-out.txt` lists too."""
    sizes = {path: _packed_size(path) for path in folder.rglob("*") if path.is_file()}
    kept, left_out = [], []
    for path in sorted(sizes, key=sizes.__getitem__):
        budget_bytes -= sizes[path]
        (kept if budget_bytes >= 0 else left_out).append(path)
    names = [str(path.relative_to(folder)) for path in left_out]
    if names:
        kept.append(folder / "left-out.txt")
        kept[-1].write_text("".join(f"{name}\n" for name in names))
    with tarfile.open(archive, "w:gz", compresslevel=6) as file:
        for path in sorted(kept):
            file.add(path, path.relative_to(folder.parent))
    return names


def _packed_size(path: Path) -> int:
    compressor, size = zlib.compressobj(1), _HEADER_BYTES
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            size += len(compressor.compress(block))
    return size + len(compressor.flush())
