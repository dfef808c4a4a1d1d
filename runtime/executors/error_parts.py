"""Takes apart what handlers ask an exception for and the codec refuses, and puts it together."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from runtime.sdk import codec
from runtime.sdk.codec.names import loaded, name_of

LINES, _CLASS = "__lines__", "__class__"  # No attribute with such a name is stored.

Parts = dict[str, Any]


class Headers(Mapping[str, Any]):
    """In place of an HTTP library's own, whose names have no case either."""

    def __init__(self, values: Parts) -> None:
        self._values = {name.lower(): (name, value) for name, value in values.items()}

    def __getitem__(self, name: str) -> Any:
        return self._values[name.lower()][1]

    def __iter__(self) -> Iterator[str]:
        return (name for name, _ in self._values.values())

    def __len__(self) -> int:
        return len(self._values)


def of_attribute(name: str, value: Any) -> Iterator[tuple[str, Parts]]:
    """The parts of an exception's attribute, and of a response's headers, each with its path."""
    if name.endswith("headers"):
        yield name, {str(key): text for key, text in value.items() if key.lower() != "set-cookie"}
    elif _is_response(type(value)):
        yield name, {**vars(value), _CLASS: name_of(type(value))}
        yield from of_attribute(f"{name}.headers", value.headers)
    else:
        yield name, vars(value)


def attributes(objects: Mapping[str, Parts]) -> dict[str, Any]:
    """Undoes `of_attribute`."""
    made: dict[str, Any] = {}
    for path, parts in objects.items():
        owner, _, name = path.rpartition(".")
        value = Headers(parts) if name.endswith("headers") else _object(parts)
        (vars(made[owner]) if owner in made else made)[name] = value
    return made


def _object(parts: Parts) -> Any:
    kind: Any = loaded(parts.pop(_CLASS, ""))
    made = object.__new__(kind) if _is_response(kind) else SimpleNamespace()
    vars(made).update(parts)
    return made


def _is_response(kind: object) -> bool:
    """Only these come back with their methods, such as `json`: no other stored class is trusted."""
    packages = "httpx", "httpx2", "requests", "niquests"
    is_named = isinstance(kind, type) and kind.__name__ == "Response"
    return is_named and kind.__module__.partition(".")[0] in packages


def validation_lines(error: Any) -> list[Parts] | None:
    """Those of pydantic's `ValidationError`, which cannot be made without them."""
    if getattr(sys.modules.get("pydantic_core"), "ValidationError", None) not in type(error).mro():
        return None
    with suppress(Exception):
        return [
            line if _is_storable(line) else as_json
            for line, as_json in zip(error.errors(), json.loads(error.json()), strict=True)
        ]
    return None


def _is_storable(value: Any) -> bool:
    with suppress(codec.CodecError):
        return bool(codec.encode(value))
    return False


def validation_error(title: str, lines: list[Parts], kind: Any) -> BaseException:
    custom = sys.modules["pydantic_core"].PydanticCustomError
    made: BaseException = kind.from_exception_data(
        title,
        [
            # Only pydantic's own types of error have a page.
            {**line, "loc": tuple(line["loc"])}
            | (
                {}
                if "url" in line
                else {"type": custom(line["type"], line["msg"], line.get("ctx"))}
            )
            for line in lines
        ],
    )
    return made
