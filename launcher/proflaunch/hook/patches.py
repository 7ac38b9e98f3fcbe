"""Patches torch's functions. A patch can be removed, is hidden from torch.compile, and never raises into the job."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from proflaunch.hook.session import RankSession
from proflaunch.hook.torch_compat import (
    CLOSE_RANGE,
    FRAME_ACTION,
    FRAME_STRATEGY,
    IS_COMPILING,
    OPEN_RANGE,
    SET_EVAL_FRAME,
    SKIP_CODE,
)

T = TypeVar("T")
Before = Callable[[tuple[Any, ...], dict[str, Any]], Any]
"""Gets the call's arguments. What it returns goes to `After`; None skips that."""
After = Callable[[Any, Any], object]
"""Gets what `Before` returned, and the call's result: FAILED if it raised."""

FAILED = object()

_set_eval_frame = SET_EVAL_FRAME.find() or (lambda _callback: None)
_is_compiling = IS_COMPILING.find() or (lambda: False)


class Patches:
    """A set of patches that are removed together."""

    def __init__(self, session: RankSession) -> None:
        self.session = session
        self._undo: list[Callable[[], object]] = []
        self._replacements: list[Any] = []

    def around(
        self,
        owner: Any,
        name: str,
        before: Before | None = None,
        after: After | None = None,
        optional: bool = False,
    ) -> None:
        """Observes calls of `owner.name`. Without `before`, `after` gets the positional arguments."""
        purpose = f"watching {getattr(owner, '__name__', owner)}.{name}"
        if not hasattr(owner, name):
            if not optional:
                self.session.warn("patch_missing", f"{purpose} is not possible in torch {torch.__version__}.")
            return
        self.session.guarded(purpose, self._replace, owner, name, lambda f: self.observed(purpose, f, before, after))

    def is_in_place(self, owner: Any, name: str) -> bool:
        """Tells whether `owner.name` is one of these patches, which it is not once a library has replaced it."""
        current = inspect.getattr_static(owner, name, None)
        while not any(current is each for each in self._replacements):
            if getattr(current, "__globals__", None) is not globals():
                return False
            current = current.__wrapped__  # the window's patch lies over this one
        return True

    def observed(
        self, purpose: str, original: Callable[..., T], before: Before | None, after: After | None
    ) -> Callable[..., T]:
        run = self.run

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> T:
            if _is_compiling():
                return original(*args, **kwargs)
            state = run(purpose, before, args, kwargs) if before else args
            if state is None or after is None:
                return original(*args, **kwargs)
            try:
                result = original(*args, **kwargs)
            except BaseException:
                run(purpose, after, state, FAILED)
                raise
            run(purpose, after, state, result)
            return result

        _never_compile(wrapper)
        return wrapper

    def run(self, purpose: str, action: Callable[..., T], *arguments: Any) -> T | None:
        """Runs our code with torch.compile's frame evaluation off."""
        previous = _set_eval_frame(None)
        try:
            return self.session.guarded(purpose, action, *arguments)
        finally:
            _set_eval_frame(previous)

    def when_imported(self, module: str, patch: Callable[[Any], object]) -> None:
        self.session.imports.when_imported(
            module, lambda: self.session.guarded(f"watching {module}", patch, sys.modules[module])
        )

    def on_removal(self, undo: Callable[[], object]) -> None:
        self._undo.append(undo)

    def remove(self) -> None:
        while self._undo:
            self.session.guarded("removing a patch", self._undo.pop())

    def _replace(self, owner: Any, name: str, wrap: Callable[[Any], Any]) -> None:
        declared = inspect.getattr_static(owner, name)
        inherited = name not in vars(owner)
        if isinstance(declared, staticmethod | classmethod):
            replacement = type(declared)(wrap(declared.__func__))
        else:
            replacement = wrap(getattr(owner, name))
        setattr(owner, name, replacement)
        self._replacements.append(replacement)

        def undo() -> None:
            if vars(owner).get(name) is not replacement:
                return  # someone has wrapped our patch, and removing it would remove theirs too
            if inherited:
                delattr(owner, name)
            else:
                setattr(owner, name, declared)

        self.on_removal(undo)


def _never_compile(function: Any) -> None:
    """Keeps torch.compile from compiling this function's own frame. Its callees are still compiled."""
    skip = SKIP_CODE.find()
    if skip and skip.__name__ == "skip_code":
        skip(function.__code__)
    elif skip and (action := FRAME_ACTION.find()) and (strategy := FRAME_STRATEGY.find()):
        skip(function.__code__, strategy(action.SKIP, action.DEFAULT))


_never_compile(Patches.run)

# Unlike record_function these bypass the dispatcher, where selective checkpointing would see them.
open_range: Callable[[str], Any] = OPEN_RANGE.find()
_close_range = CLOSE_RANGE.find()
CAN_MARK = bool(OPEN_RANGE.find() and _close_range)


def close_range(handle: Any, _result: Any = None) -> None:
    _close_range(handle)
