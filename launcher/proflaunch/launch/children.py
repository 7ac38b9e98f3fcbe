"""Starts Python processes of our own."""

import sys


def python_command(code: str) -> list[str]:
    """With the working folder off the path, since the job's files must not shadow our imports."""
    return [sys.executable, "-c", f"import sys; sys.path[:] = filter(None, sys.path); {code}"]
