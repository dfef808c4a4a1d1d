"""The built-in mappers as plain data, so that the leader follows them without the DAG's code."""

from __future__ import annotations

from typing import Any

from runtime.sdk.partitions import mappers, temporal, windows

_PARTS = (mappers.PartitionMapper, windows.Window, windows.WaitPolicy)
_BUILT_IN: dict[str, type[Any]] = {
    name: value
    for module in (mappers, temporal, windows)
    for name, value in vars(module).items()
    if isinstance(value, type) and issubclass(value, _PARTS)
}


class IsCode(Exception):
    """A mapper, or a part of one, is of the author's own class."""


def to_data(value: Any) -> Any:
    if isinstance(value, list):
        return [to_data(each) for each in value]
    if isinstance(value, windows.Window.Direction):
        return value.value
    if not isinstance(value, _PARTS):
        return value
    kind = type(value).__name__
    if _BUILT_IN.get(kind) is not type(value):
        raise IsCode(kind)
    return {"is": kind} | {name: to_data(each) for name, each in vars(value).items()}


def from_data(data: Any) -> Any:
    if isinstance(data, list | tuple):
        return [from_data(each) for each in data]
    if not isinstance(data, dict):
        return data
    value = object.__new__(_BUILT_IN[data["is"]])
    vars(value).update({name: from_data(each) for name, each in data.items() if name != "is"})
    return value
