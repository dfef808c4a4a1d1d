"""The `log` of an operator in Airflow 3, whose methods take any keywords."""

from __future__ import annotations

import logging
from typing import Any

_OF_LOGGING = ("exc_info", "extra", "stack_info", "stacklevel")


class KeywordLog(logging.LoggerAdapter[logging.Logger]):
    """Writes keywords after the message, as `name=value`. In all else it is its logger."""

    def log(self, level: int, msg: object, *args: object, **fields: Any) -> None:
        options = {name: fields.pop(name) for name in _OF_LOGGING if name in fields}
        if fields:
            text = " ".join(f"{name}={value!r}" for name, value in fields.items())
            msg = f"{msg} {text.replace('%', '%%') if args else text}"
        options["stacklevel"] = options.get("stacklevel", 1) + 1
        self.logger.log(level, msg, *args, **options)

    def __getattr__(self, name: str) -> Any:
        if name == "logger" or name.startswith("__"):  # A copy is asked before it has a logger.
            raise AttributeError(name)
        return getattr(self.logger, name)
