"""Notices that a task changed a setting of the whole process, which later tasks must not meet.

What a module sets as it is imported stays, like the module itself. Otherwise a task that imports
a library in its body would need a new worker, and a new import, every time.
"""

from __future__ import annotations

import gc
import locale
import logging
import os
import resource
import signal
import socket
import sys
import warnings
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_SIGNALS = (signal.SIGHUP, signal.SIGALRM, signal.SIGCHLD, signal.SIGPIPE, signal.SIGUSR1)
_LIMITS = (resource.RLIMIT_AS, resource.RLIMIT_CPU, resource.RLIMIT_FSIZE, resource.RLIMIT_NOFILE)


def _settings_of(logger: logging.Logger) -> list[object]:
    handlers = [(each, each.level, each.formatter, *each.filters) for each in logger.handlers]
    return [logger, logger.level, logger.propagate, logger.disabled, handlers, *logger.filters]


def _present_settings() -> list[object]:
    return [
        [
            _settings_of(each)
            for each in (logging.root, *logging.root.manager.loggerDict.values())
            if isinstance(each, logging.Logger)
            and (each.level or each.handlers or each.filters or each.disabled or not each.propagate)
        ],
        logging.root.manager.disable,
        logging.getLogRecordFactory(),
        logging.getLoggerClass(),
        list(warnings.filters),
        warnings.showwarning,
        [*map(signal.getsignal, _SIGNALS)],
        [*map(resource.getrlimit, _LIMITS)],
        os.getpriority(os.PRIO_PROCESS, 0),
        os.geteuid(),
        socket.getdefaulttimeout(),
        locale.setlocale(locale.LC_ALL),
        gc.isenabled(),
        sys.getrecursionlimit(),
        sys.gettrace(),
        sys.getprofile(),
        sys.excepthook,
        sys.stdin,
        list(sys.argv),
    ]


class GlobalSettings:
    """The settings that a worker's tasks start with. It is also the finder that sees imports."""

    def __init__(self) -> None:
        self._expected: list[object] = []
        self._is_importing = False

    def remember(self) -> None:
        self._expected = _present_settings()
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def are_unchanged(self) -> bool:
        return _present_settings() == self._expected

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if self._is_importing:
            return None
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (f.find_spec(name, path, target) for f in others if hasattr(f, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec and spec.has_location and hasattr(spec.loader, "exec_module"):
            spec.loader = _WatchedLoader(spec.loader, self)  # type: ignore[assignment]
        return spec

    def run_module(self, loader: Any, module: ModuleType) -> None:
        was_unchanged, self._is_importing = self.are_unchanged(), True
        try:
            loader.exec_module(module)
        finally:
            self._is_importing = False
            if was_unchanged:
                self._expected = _present_settings()


class _WatchedLoader:
    """Stands for a module's loader until the module runs."""

    def __init__(self, loader: Any, settings: GlobalSettings) -> None:
        self._loader, self._settings = loader, settings

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._settings.run_module(self._loader, module)
