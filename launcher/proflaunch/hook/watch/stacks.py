"""Reads another thread's Python stack, and reduces it to a numbered Place."""

import linecache
import os
import re
import sys
import sysconfig
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch

from proflaunch import hook
from proflaunch.hook.watch.frames import RawFrame, copy_stacks, read_frame
from proflaunch.runs import watch_files as files
from proflaunch.runs.watch_files import LIBRARY, TORCH, USER, Frame, Place

_OURS = "ours"
_HOOK_FOLDER = f"{hook.__path__[0]}/"
_TORCH_FOLDER = f"{os.path.dirname(torch.__file__)}/"
_STANDARD_FOLDER = f"{sysconfig.get_path('stdlib')}/"
_INSTALLED = re.compile(r".*/(?:site|dist)-packages/")
_MOST_PLACES, _MOST_CACHED = 8192, 4096
_NEAR = 12  # frames from the innermost, within which a frame of torch's means that a model is running

_COMPILER = re.compile(
    r"torch/(_dynamo/convert_frame|_inductor/compile_fx|utils/cpp_extension)\.py|triton/(compiler/|runtime/autotuner)"
)
_COMMUNICATION = re.compile(
    r"torch/(distributed/(distributed_c10d|_functional_collectives)|nn/parallel/distributed|futures/__init__)\.py"
)
_WAIT, _SYNC = re.compile(r"\.wait\(\)"), re.compile(r"(\.(item|tolist|cpu)|_?synchronize)\(")
_PYTORCH_MODULES = ("torch", "torch.distributed", "torch.utils.data")  # where users know torch's functions from


class _Code(NamedTuple):
    code: CodeType  # kept, so that its id stays its own
    file: str
    owner: str
    name: str
    activity: str | None  # what the thread is doing if this is anywhere on its stack


class Stacks:
    """Keeps code objects and line numbers, never frames, which would keep tensors alive."""

    def __init__(self) -> None:
        self.places: list[Place] = [Place(())]  # the first stands for any stack past the limit
        self._numbers: dict[Place, int] = {self.places[0]: 0}
        self._codes: dict[int, _Code] = {}
        self._seen: dict[tuple[int, ...], int] = {}
        self._script_folder = f"{os.path.abspath(sys.path[0] if sys.path else '')}/"
        self.signature: tuple[int, ...] = ()  # of the last sample; it changes when torch's code makes progress

    def sample(self, thread: int, is_in_backward: bool) -> int:
        """Returns the number of the thread's place. If the thread has ended, that is 0."""
        frames = next(iter(copy_stacks(thread)), [])[::-1]
        if is_in_backward and frames and frames[-1][0].co_filename.startswith(_HOOK_FOLDER):
            frames += _autograd_frames()
        key = (is_in_backward, *(value for code, instruction, _, _ in frames for value in (id(code), instruction)))
        if (number := self._seen.get(key)) is None:
            if len(self._seen) > _MOST_CACHED:
                self._seen.clear()
                self._codes.clear()
            number = self._seen[key] = self._number(self._place(frames, is_in_backward))
        # A loop in the user's own code may be a wait, and so is no sign of progress.
        self.signature = key if any(self._codes[each].file.startswith("torch/") for each in key[1::2][-_NEAR:]) else ()
        return number

    def frames_from(self, own: list[FrameType]) -> tuple[Frame, ...]:
        """Returns this thread's own frames, which are given innermost first, as a Place has them."""
        return _kept_frames([self._describe(read_frame(frame)) for frame in reversed(own)])

    def _number(self, place: Place) -> int:
        if place not in self._numbers and len(self.places) < _MOST_PLACES:
            self._numbers[place] = len(self.places)
            self.places.append(place)
        return self._numbers.get(place, 0)

    def _place(self, frames: list[RawFrame], is_in_backward: bool) -> Place:
        stack = list(map(self._describe, frames))
        return Place(_kept_frames(stack), _activity(stack, is_in_backward), is_in_backward)

    def _describe(self, frame: RawFrame) -> tuple[_Code, int]:
        code, instruction, line, variables = frame
        if id(code) not in self._codes:
            path = code.co_filename
            owner, file = self._locate(path)
            name = _public_name(code, variables) if owner == TORCH else code.co_name
            is_export = owner == _OURS and path.endswith("/capture/recorder.py")
            activity = files.PROFILING if is_export else files.COMPILING if _COMPILER.search(path) else None
            self._codes[id(code)] = _Code(code, file, owner, name, activity)
        return self._codes[id(code)], line or _line_before(code, instruction)

    def _locate(self, path: str) -> tuple[str, str]:
        """Returns whose file it is, and its name without the folders that differ between machines."""
        if path.startswith(_HOOK_FOLDER):
            return _OURS, path
        if path.startswith(_TORCH_FOLDER):
            return TORCH, f"torch/{path.removeprefix(_TORCH_FOLDER)}"
        if installed := _INSTALLED.match(path):
            file = path[installed.end() :]
            return TORCH if file.startswith("torch_npu/") else LIBRARY, file
        if path.startswith((_STANDARD_FOLDER, "<frozen", "<eval_with_key")) or "/torchinductor_" in path:
            return TORCH, os.path.basename(path)
        if os.path.isabs(path) and not path.startswith(self._script_folder):
            return USER, "/".join(path.split("/")[-2:])
        return USER, os.path.basename(path) if not os.path.isabs(path) else path.removeprefix(self._script_folder)


def _line_before(code: CodeType, instruction: int) -> int:
    """Returns the line of the nearest earlier instruction that has one.

    The jump back to the top of a loop may have none, and it is there that a busy thread lets the sampler run.
    """
    earlier = [line for start, _, line in code.co_lines() if line and start <= instruction]
    return earlier[-1] if earlier else code.co_firstlineno


def _kept_frames(stack: list[tuple[_Code, int]]) -> tuple[Frame, ...]:
    kept: list[Frame] = []
    for code, line in stack:
        if code.owner in (USER, LIBRARY):
            kept.append(Frame(code.file, line, code.name, code.owner))
        elif code.owner == TORCH and kept and kept[-1].owner != TORCH and not _is_decorator(code):
            kept.append(Frame(code.file, 0, code.name, TORCH))
    return tuple(kept)


def _activity(stack: list[tuple[_Code, int]], is_in_backward: bool) -> str:
    if anywhere := next((code.activity for code, _ in stack if code.activity), None):
        return anywhere
    if not stack:
        return files.RUNNING
    code, line = stack[-1]
    if code.owner == _OURS and code.name == "wrapper":  # around the autograd engine, or a process group's method
        if is_in_backward:
            return files.IN_BACKWARD
        code, line = next((each for each in reversed(stack) if each[0].owner != _OURS), stack[-1])
    source = linecache.getline(code.code.co_filename, line)
    is_functional = code.file == "torch/_ops.py" and any(_COMMUNICATION.search(each.file) for each, _ in stack[-4:])
    if _COMMUNICATION.search(code.file) or is_functional or _WAIT.search(source):
        return files.COMMUNICATING
    return files.SYNCHRONIZING if _SYNC.search(source) else files.RUNNING


def _is_decorator(code: _Code) -> bool:
    return code.code.co_name in ("wrapper", "decorate_context", "_fn", "inner", "_wrapped_call_impl", "_call_impl")


def _public_name(code: CodeType, variables: dict[str, Any]) -> str:
    """Returns a name such as `torch.save`, by which a user would know a function of torch or the standard library."""
    name, module = getattr(code, "co_qualname", code.co_name), str(variables.get("__name__"))
    for short in _PYTORCH_MODULES:
        # vars(), since getattr would make torch import a submodule.
        found = vars(sys.modules[short]).get(name.partition(".")[0]) if short in sys.modules else None
        if getattr(found, "__module__", None) == module:
            return f"{short}.{name}"
    return f"{module}.{name}"


def _autograd_frames() -> list[RawFrame]:
    """Returns the frames of a thread that Python did not start. On a device, backward runs on one."""
    for frames in copy_stacks():
        root = frames[-1][0]
        is_pythons = root.co_filename.startswith((_HOOK_FOLDER, _STANDARD_FOLDER)) and not _INSTALLED.match(
            root.co_filename
        )
        if not is_pythons and root.co_name != "<module>":
            return frames[::-1]
    return []
