"""What templates find under `macros`."""

from __future__ import annotations

import importlib
from datetime import date, datetime, timedelta
from random import random
from typing import Any

__all__ = [
    "datetime",
    "datetime_diff_for_humans",
    "ds_add",
    "ds_format",
    "ds_format_locale",
    "random",
    "timedelta",
]

_MODULES = ("dateutil", "json", "time", "uuid", "yaml")


def ds_add(ds: str, days: int) -> str:
    """The day that is so many days after `ds`, both as YYYY-MM-DD."""
    if not days:
        return str(ds)
    return (datetime.strptime(str(ds), "%Y-%m-%d") + timedelta(days=days)).date().isoformat()


def ds_format(ds: str, input_format: str, output_format: str) -> str:
    """Rewrite a date from one `strftime` format to another."""
    return datetime.strptime(str(ds), input_format).strftime(output_format)


def ds_format_locale(ds: str, input_format: str, output_format: str, locale: Any = None) -> str:
    """Rewrite a date in a Babel format and locale. It needs the `babel` package."""
    babel = importlib.import_module("babel.dates")
    moment = datetime.strptime(str(ds), input_format)
    return str(babel.format_datetime(moment, output_format, locale=locale or "en_US"))


def datetime_diff_for_humans(dt: datetime, since: date | None = None) -> str:
    """Such as "3 days ago" or, with `since`, "3 days before"."""
    import pendulum

    return pendulum.instance(dt).diff_for_humans(since)  # type: ignore[arg-type]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"There is no macro {name!r}.")
    return importlib.import_module(name)


def __dir__() -> list[str]:
    return [*__all__, *_MODULES]
