"""What a task can wait for. Each name is imported on first use."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from runtime.triggers.base import BaseEventTrigger as BaseEventTrigger
    from runtime.triggers.base import BaseTrigger as BaseTrigger
    from runtime.triggers.base import TaskFailedEvent as TaskFailedEvent
    from runtime.triggers.base import TaskSkippedEvent as TaskSkippedEvent
    from runtime.triggers.base import TaskSuccessEvent as TaskSuccessEvent
    from runtime.triggers.base import TriggerEvent as TriggerEvent
    from runtime.triggers.bash import BashTrigger as BashTrigger
    from runtime.triggers.file import FileDeleteTrigger as FileDeleteTrigger
    from runtime.triggers.file import FileTrigger as FileTrigger
    from runtime.triggers.host import current_host as current_host
    from runtime.triggers.http import HttpTrigger as HttpTrigger
    from runtime.triggers.polling import PollingTrigger as PollingTrigger
    from runtime.triggers.python import PythonTrigger as PythonTrigger
    from runtime.triggers.signal import SignalTrigger as SignalTrigger
    from runtime.triggers.sql import PostgresNotifyTrigger as PostgresNotifyTrigger
    from runtime.triggers.sql import SqlTrigger as SqlTrigger
    from runtime.triggers.temporal import DateTimeTrigger as DateTimeTrigger
    from runtime.triggers.temporal import TimeDeltaTrigger as TimeDeltaTrigger

_MODULES = {
    "BaseEventTrigger": "base",
    "BaseTrigger": "base",
    "BashTrigger": "bash",
    "DateTimeTrigger": "temporal",
    "FileDeleteTrigger": "file",
    "FileTrigger": "file",
    "HttpTrigger": "http",
    "PollingTrigger": "polling",
    "PostgresNotifyTrigger": "sql",
    "PythonTrigger": "python",
    "SignalTrigger": "signal",
    "SqlTrigger": "sql",
    "TaskFailedEvent": "base",
    "TaskSkippedEvent": "base",
    "TaskSuccessEvent": "base",
    "TimeDeltaTrigger": "temporal",
    "TriggerEvent": "base",
    "current_host": "host",
}

__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
