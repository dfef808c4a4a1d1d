"""Turns the values that Airflow stored into ours. No pickle is loaded, and no class imported."""

from __future__ import annotations

import json
import pickletools
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

PICKLE = b"\x80"
"""Each pickle of Python 3 begins with this, and no JSON does."""


class NotAdoptable(Exception):
    """Its text says what the value is, as in "a pickle"."""


def json_value(stored: Any, decode: Callable[[str], Any] | None = None) -> Any:
    """The value in a column of JSON, with the types that Airflow gives back."""
    if isinstance(stored, memoryview):
        stored = bytes(stored)
    if not isinstance(stored, str | bytes):
        return stored  # SQLite makes a number of a text that is one.
    if stored[:1] == PICKLE:
        raise NotAdoptable("a pickle")
    try:
        return (decode or _decode)(stored if isinstance(stored, str) else stored.decode())
    except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError):
        raise NotAdoptable("not valid JSON") from None


def arguments_value(stored: Any) -> dict[str, Any]:
    """Those of a trigger or of a next method. Airflow 3 wraps one encoding in the other."""
    arguments = json_value(stored, _decode_arguments) or {}
    if not isinstance(arguments, dict):
        raise NotAdoptable("not a dict")
    return arguments


def conf_value(stored: Any) -> dict[str, Any]:
    is_pickle = isinstance(stored, bytes | memoryview) and stored[:1] == PICKLE
    conf = _plain_data(bytes(stored)) if is_pickle else json_value(stored)
    if conf is not None and not isinstance(conf, dict):
        raise NotAdoptable("not a dict")
    return conf or {}


def _typed(value: dict[str, Any]) -> Any:
    if "__classname__" in value and "__version__" in value:
        name = value["__classname__"]
        if (build := _BUILDERS.get(name)) is None:
            raise NotAdoptable(f"an object of the class {name}")
        return build(value.get("__data__"))
    if value.keys() == {"__type", "__var"} and value["__type"] in ("dict", "tuple", "set"):
        return {"dict": dict, "tuple": tuple, "set": set}[value["__type"]](value["__var"])
    return value


def _typed_argument(value: dict[str, Any]) -> Any:
    if value.keys() != {"__type", "__var"}:
        return _typed(value)
    if (build := _ARGUMENTS.get(value["__type"])) is None:
        raise NotAdoptable(f"an object of the type {value['__type']}")
    return build(value["__var"])


def _zone(stored: Any) -> tzinfo | None:
    """Airflow stores a plain offset with an empty name. The moment is all that is left of it."""
    name = stored[0] if isinstance(stored, tuple | list) else stored
    if isinstance(name, int):
        return timezone(timedelta(seconds=name))
    return None if name is None else UTC if name in ("UTC", "") else ZoneInfo(name)


def _datetime(data: dict[str, Any]) -> datetime:
    return datetime.fromtimestamp(data["timestamp"], _zone(data.get("tz")))


def _pendulum(data: dict[str, Any]) -> datetime:
    import pendulum

    value = _datetime(data)
    return pendulum.instance(value) if value.tzinfo else pendulum.naive(*value.timetuple()[:6])


def _pendulum_date(text: str) -> date:
    import pendulum

    return pendulum.Date.fromisoformat(text)


_BUILDERS: dict[str, Callable[[Any], Any]] = {
    "builtins.tuple": tuple,
    "builtins.set": set,
    "builtins.frozenset": frozenset,
    "datetime.datetime": _datetime,
    "datetime.date": date.fromisoformat,
    "datetime.timedelta": lambda seconds: timedelta(seconds=float(seconds)),
    "decimal.Decimal": lambda number: Decimal(str(number)),
    "pendulum.datetime.DateTime": _pendulum,
    "pendulum.date.Date": _pendulum_date,
    "uuid.UUID": UUID,
    "zoneinfo.ZoneInfo": _zone,
    "pendulum.tz.timezone.Timezone": _zone,
    "pendulum.tz.timezone.FixedTimezone": _zone,
    **dict.fromkeys(("numpy.bool", "numpy.bool_"), bool),
    **{f"numpy.{kind}{bits}": int for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"numpy.float{bits}": float for bits in (16, 32, 64)},
}
_ARGUMENTS: dict[str, Callable[[Any], Any]] = {
    "dict": lambda value: value,
    "tuple": tuple,
    "set": set,
    "datetime": lambda timestamp: _pendulum({"timestamp": timestamp, "tz": "UTC"}),
    "timedelta": _BUILDERS["datetime.timedelta"],
    "timezone": _zone,
}
_decode = json.JSONDecoder(object_hook=_typed).decode
_decode_arguments = json.JSONDecoder(object_hook=_typed_argument).decode

_SCALARS = {"BININT", "BININT1", "BININT2", "LONG1", "LONG4", "BINFLOAT", "NONE"}
_SCALARS |= {"BINUNICODE", "BINUNICODE8", "SHORT_BINUNICODE"}
_MADE: dict[str, Callable[[], Any]] = {
    "EMPTY_DICT": dict,
    "EMPTY_LIST": list,
    "EMPTY_TUPLE": tuple,
    "NEWTRUE": lambda: True,
    "NEWFALSE": lambda: False,
}
_TAKEN = {"SETITEM": 2, "APPEND": 1, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}


def _plain_data(pickled: bytes) -> Any:
    """Airflow 2 pickles every conf. This reads texts, numbers, lists and dicts off the listing
    of a pickle, and refuses one that names any class or function.
    """
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}
    try:
        for operation, argument, _ in pickletools.genops(pickled):
            name = operation.name
            if name in _SCALARS or name in _MADE:
                stack.append(_MADE[name]() if name in _MADE else argument)
            elif name == "MARK":
                marks.append(len(stack))
            elif name in ("MEMOIZE", "BINPUT", "LONG_BINPUT"):
                memo[len(memo) if argument is None else argument] = stack[-1]
            elif name in ("BINGET", "LONG_BINGET"):
                stack.append(memo[argument])
            elif name in _TAKEN or name in ("SETITEMS", "APPENDS", "TUPLE"):
                start = len(stack) - _TAKEN[name] if name in _TAKEN else marks.pop()
                items, stack[start:] = stack[start:], []
                if name.startswith("SET"):
                    stack[-1].update(zip(items[::2], items[1::2], strict=True))
                elif name.startswith("APPEND"):
                    stack[-1].extend(items)
                else:
                    stack.append(tuple(items))
            elif name not in ("PROTO", "FRAME", "STOP"):
                raise NotAdoptable("a pickle of more than plain data")
        return stack.pop()
    except (ValueError, TypeError, LookupError, AttributeError):
        raise NotAdoptable("a damaged pickle") from None
