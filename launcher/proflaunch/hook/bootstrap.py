"""The file that torchrun starts for each rank: `bootstrap.py SPOOL (SCRIPT | -m MODULE) [ARG ...]`.

It starts the hook, then runs the script as the interpreter itself would have.
"""

import sys

_PATH_IS_SET = not getattr(sys.flags, "safe_path", False)
if __name__ == "__main__" and _PATH_IS_SET:
    del sys.path[0]  # this folder, whose modules must not shadow the script's

import builtins  # noqa: E402
import os  # noqa: E402
from collections.abc import Callable  # noqa: E402
from contextlib import suppress  # noqa: E402
from importlib.machinery import BuiltinImporter, SourceFileLoader  # noqa: E402
from types import ModuleType, TracebackType  # noqa: E402
from typing import Any  # noqa: E402

# Freeing this module while its functions run would empty their globals.
_THIS_MODULE = sys.modules[__name__]


def main() -> None:
    spool, *command = sys.argv[1:]
    note_exit = _start_hook(spool)
    try:
        _run_as_main(command)
    except BaseException as error:
        note_exit(error)
        _hide_our_frames()
        raise
    note_exit(None)


def _start_hook(spool: str) -> Callable[[BaseException | None], None]:
    # PYTHON_EXEC can name an interpreter in which proflaunch is not installed.
    sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))))
    try:
        try:
            import proflaunch  # noqa: F401
        finally:
            del sys.path[0]
        from proflaunch.hook.start import start_hook

        if session := start_hook(spool):
            return session.note_exit
    except Exception as error:
        with suppress(OSError):
            os.write(2, f"proflaunch: this rank runs without profiling: {error!r}\n".encode())
    return lambda _error: None


def _run_as_main(command: list[str]) -> None:
    # A permanent module, unlike runpy.run_path's: freeing a DDP model early can hang on gloo.
    module = sys.modules["__main__"] = ModuleType("__main__")
    vars(module).update(__builtins__=builtins, __loader__=BuiltinImporter)
    if "__annotations__" in globals():  # before Python 3.14
        module.__annotations__ = {}
    sys.orig_argv[len(sys.orig_argv) - len(sys.argv) :] = command
    if command[0] == "-m":
        sys.argv[:] = ["-m", *command[2:]]
        if _PATH_IS_SET:
            sys.path.insert(0, os.getcwd())
        _run_module(command[1], set_argv=True)
        return
    sys.argv[:] = command
    path = os.path.join(os.getcwd(), command[0])
    if os.path.isdir(path) or path.endswith((".zip", ".pyz")):
        sys.path.insert(0, path)
        _run_module("__main__", set_argv=False)
        return
    if _PATH_IS_SET:
        sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    vars(module).update(__file__=path, __loader__=SourceFileLoader("__main__", path))
    if "__cached__" in globals():  # before Python 3.15
        vars(module)["__cached__"] = None
    with open(path, "rb") as file:
        source = file.read()
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))


def _run_module(name: str, set_argv: bool) -> None:
    runpy: Any = __import__("runpy")
    runpy._run_module_as_main(name, set_argv)  # what `python -m` itself calls


def _hide_our_frames() -> None:
    report = sys.excepthook

    def report_trimmed(kind: type[BaseException], error: BaseException, frames: TracebackType | None) -> None:
        while frames and frames.tb_frame.f_globals is globals():
            frames = frames.tb_next
        report(kind, error.with_traceback(frames), frames)

    sys.excepthook = report_trimmed


if __name__ == "__main__":
    main()
