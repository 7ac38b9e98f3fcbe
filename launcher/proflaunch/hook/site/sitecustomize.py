"""Loads the hook under `wrap`. This folder is first on PYTHONPATH, so every Python of the command runs this file."""

import os
import sys
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import module_from_spec

_FOLDER = os.path.dirname(os.path.abspath(__file__))
# torchrun and deepspeed set these. RANK and LOCAL_RANK are not enough: a launcher may inherit them too.
_GIVEN_BY_LAUNCHERS = {"TORCHELASTIC_RUN_ID", "CROSS_RANK"}


def _start_hook() -> None:
    if "PROFLAUNCH_SPOOL" not in os.environ:
        return  # a rank's child, since a rank removes the variable
    if os.environ.pop("PROFLAUNCH_RESTORE_PATH", None):  # a rank has executed itself again
        own_path = os.environ.pop("PYTHONPATH").partition(os.pathsep)[2]
        os.environ.update({"PYTHONPATH": own_path} if own_path else {})
    is_rank = {"RANK", "LOCAL_RANK"} <= os.environ.keys() and os.environ.keys() & _GIVEN_BY_LAUNCHERS
    spool = os.environ.pop("PROFLAUNCH_SPOOL") if is_rank else None
    try:
        # The command may use a Python in which proflaunch is not installed.
        spec = PathFinder.find_spec("proflaunch", [os.path.abspath(f"{_FOLDER}/../../..")])
        assert spec
        sys.modules["proflaunch"] = module_from_spec(spec)
        if spool:
            import_module("proflaunch.hook.start").start_hook(spool)
        else:
            import_module("proflaunch.hook.late_attach").wait_for_training()
    except Exception as error:
        if spool:  # any other process may be a system tool on an old Python, and stays quiet
            with import_module("contextlib").suppress(OSError):
                os.write(2, f"proflaunch: this rank runs without profiling: {error!r}\n".encode())


def _run_the_sites_own() -> None:
    """Imports the sitecustomize that this file shadows, if there is one."""
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _FOLDER]
    ours = sys.modules.pop("sitecustomize")
    try:
        import_module("sitecustomize")
    except ModuleNotFoundError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


if __name__ == "sitecustomize":
    _start_hook()
    _run_the_sites_own()
