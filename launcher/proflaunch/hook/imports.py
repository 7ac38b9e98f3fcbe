"""Calls back when the script has imported a module, so that the hook never imports it first."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# The hook starts once torch is imported, when a package that imports torch is only half run. So follow these early.
_MAY_IMPORT_TORCH = ("hyper_parallel",)


class ImportWatcher:
    """A `sys.meta_path` entry that leaves the finding to the others, and wraps the loader that they return."""

    def __init__(self) -> None:
        self._callbacks: dict[str, list[Callable[[], object]]] = {name: [] for name in _MAY_IMPORT_TORCH}
        self._executing: set[str] = set()
        sys.meta_path.insert(0, self)

    def when_imported(self, name: str, callback: Callable[[], object]) -> None:
        if name in sys.modules and name not in self._executing:
            callback()
        else:
            self._callbacks.setdefault(name, []).append(callback)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._callbacks:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec: ModuleSpec | None = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec:
                if hasattr(spec.loader, "exec_module"):
                    self._follow(spec.loader)
                return spec
        return None

    def _follow(self, loader: Any) -> None:
        # find_spec may be called without an import, so the callbacks are kept until the module has run.
        execute = loader.exec_module

        def execute_and_call_back(module: ModuleType) -> None:
            self._executing.add(module.__name__)
            try:
                execute(module)
            finally:
                self._executing.discard(module.__name__)
            for callback in self._callbacks.pop(module.__name__, ()):
                callback()

        loader.exec_module = execute_and_call_back
