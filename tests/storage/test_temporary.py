"""Contents come back whole from memory, from the temporary file, and when that cannot be written."""

import random

import pytest

from proflaunch.storage import temporary


@pytest.mark.parametrize("is_full", [False, True])
def test_contents_come_back_whole(monkeypatch, is_full):
    monkeypatch.setattr(temporary, "_IN_MEMORY_BYTES", 1000)
    if is_full:
        monkeypatch.setattr("tempfile.TemporaryFile", lambda buffering: open("/dev/full", "r+b", buffering))  # noqa: SIM115
    expected, contents = {n: random.Random(n).randbytes(100 * n) for n in range(20)}, temporary.TemporaryContents()

    for number, content in expected.items():
        contents[number] = content

    assert dict(contents) == expected
