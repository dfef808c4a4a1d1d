"""The `log` of an operator in Airflow 3, whose methods take any keywords."""

from __future__ import annotations

import logging
from typing import Any

_OF_LOGGING = ("exc_info", "extra", "stack_info", "stacklevel")


class KeywordLog(logging.Logger):
    """Writes keywords after the message, as `name=value`."""

    def _log(self, level: int, msg: object, args: Any, **fields: Any) -> None:  # type: ignore[override]
        options = {name: fields.pop(name) for name in _OF_LOGGING if name in fields}
        if fields:
            text = " ".join(f"{name}={value!r}" for name, value in fields.items())
            msg = f"{msg} {text.replace('%', '%%') if args else text}"
        options["stacklevel"] = options.get("stacklevel", 1) + 1
        super()._log(level, msg, args, **options)


def taking_keywords(logger: logging.Logger) -> logging.Logger:
    """The very logger and no adapter, since tests patch it and give it to `assertLogs`."""
    if type(logger) is logging.Logger:
        logger.__class__ = KeywordLog
    return logger
