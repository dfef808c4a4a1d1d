"""What becomes of one record of task code: how it is named, masked, and written as a line."""

from __future__ import annotations

import copy
import logging
import sys
import time
from itertools import filterfalse
from typing import Any

from runtime.executors.surroundings import current_workload, fields_of
from runtime.sdk.masking import mask, mask_value, secrets_of
from runtime.sdk.secret_set import SecretSet

_NOT_EXTRA = frozenset(vars(logging.LogRecord("", 0, "", 0, "", None, None)))
_NOT_FIELDS = _NOT_EXTRA | {"message", "asctime"}  # Formatters set these two.
_SAID_BY_THE_LINE = frozenset({"event", "exc_info", "level", "logger", "timestamp"})  # structlog's.


class LineFormat(logging.Formatter):
    """How a record reads in a task's log or on the console."""

    default_time_format = "%Y-%m-%dT%H:%M:%S"
    default_msec_format = "%s.%03dZ"

    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(name)s: %(message)s")
        self.converter = time.gmtime


class TaskLineFormat(LineFormat):
    """Adds `extra` and structlog's fields to the line, and leaves the record as it was."""

    def format(self, record: logging.LogRecord) -> str:
        record = copy.copy(record)
        extra = filterfalse(_NOT_FIELDS.__contains__, vars(record))
        fields = {name: vars(record)[name] for name in extra if name[:1] != "_"}
        if event := _event_of(record):
            record.msg, record.args = event.get("event", ""), None
            record.exc_info = record.exc_info or _exception_in(event)
            fields |= {name: event[name] for name in event if name not in _SAID_BY_THE_LINE}
            if isinstance(fields.get("exception"), str):
                record.exc_text = fields.pop("exception")
        if fields and (text := _listed(fields)):
            record.msg, record.args = f"{record.getMessage()} {text}", None
        return super().format(record)


def name_record(record: logging.LogRecord) -> None:
    """Not through a record factory, after which `extra` would refuse these names."""
    for name, value in fields_of(current_workload.get(None)).items():
        vars(record).setdefault(name, value)


def mask_record(record: logging.LogRecord) -> None:
    """Replace each part that shows a secret by its masked text, and leave the others be."""
    conf = secrets_of_conf()
    if event := _event_of(record):
        record.msg = _masked_event(event, conf)
    else:
        _mask_message(record, conf)
    if record.exc_info:
        text = record.exc_text or _traceback(record.exc_info)
        if (masked := mask(text, conf)) != text:
            record.exc_info, record.exc_text = None, masked
    for name in ["stack_info", *filterfalse(_NOT_EXTRA.__contains__, vars(record))]:
        setattr(record, name, _masked(getattr(record, name), conf))


def _mask_message(record: logging.LogRecord, conf: SecretSet | None) -> None:
    try:
        message = record.getMessage()
    except Exception as error:  # A handler would report this with the arguments in clear.
        message = f"{_shown(record.msg)} cannot be formatted with {_shown(record.args)}: {error!r}"
        record.msg, record.args = message, None
    text = f"{message} {_shown(record.args)}"  # Some handlers send arguments that are not shown.
    if mask(text, conf) != text:
        record.msg, record.args = mask(message, conf), None


def _event_of(record: logging.LogRecord) -> dict[str, Any] | None:
    """structlog's `ProcessorFormatter` is handed a dict as the message, which must stay one."""
    return record.msg if isinstance(record.msg, dict) and "_logger" in vars(record) else None


def _masked_event(event: dict[str, Any], conf: SecretSet | None) -> dict[str, Any]:
    masked = {name: _masked(value, conf) for name, value in event.items()}
    if exception := _exception_in(event):
        text = _traceback(exception)
        if (hidden := mask(text, conf)) != text:
            del masked["exc_info"]
            masked["exception"] = hidden  # What structlog itself would have made of it.
    return masked


def _exception_in(event: dict[str, Any]) -> Any:
    given = event.get("exc_info")
    if isinstance(given, BaseException):
        return type(given), given, given.__traceback__
    found = given if isinstance(given, tuple) else sys.exc_info() if given else None
    return found if found and found[0] else None


def _listed(fields: dict[str, Any]) -> str:
    """Without those that name the task, whose log this is."""
    conf, own = secrets_of_conf(), fields_of(current_workload.get(None))
    return " ".join(
        f"{name}={_quoted(name, value, conf)}"
        for name, value in fields.items()
        if not (name in own and type(value) is type(own[name]) and value == own[name])
    )


def _quoted(name: str, value: object, conf: SecretSet | None) -> str:
    try:
        return repr(mask_value(value, name, conf))
    except Exception:  # It contains itself, or has a broken `__repr__`.
        return object.__repr__(value)


def secrets_of_conf() -> SecretSet | None:
    workload = current_workload.get(None)
    return secrets_of(workload.run.conf) if workload and workload.run else None


def _masked(value: object, conf: SecretSet | None) -> object:
    text = _shown(value)
    return value if value is None or (masked := mask(text, conf)) == text else masked


def _shown(value: object) -> str:
    try:
        return str(value)
    except Exception:
        return object.__repr__(value)


_traceback = logging.Formatter().formatException
