"""The small functions of `airflow.utils`."""

from __future__ import annotations

import hashlib
import os
import re
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from runtime.sdk.exceptions import AirflowException, AirflowTaskTimeout

T = TypeVar("T")


def exactly_one(*values: object) -> bool:
    return sum(map(bool, values)) == 1


def is_container(value: object) -> bool:
    return hasattr(value, "__iter__") and not isinstance(value, str)


def chunks(items: Sequence[T], chunk_size: int) -> Iterator[Sequence[T]]:
    if chunk_size <= 0:
        raise ValueError(f"chunk_size must be 1 or more, not {chunk_size}.")
    return (items[start : start + chunk_size] for start in range(0, len(items), chunk_size))


def merge_dicts(dict1: Mapping[Any, Any], dict2: Mapping[Any, Any]) -> dict[Any, Any]:
    """The second over the first, at every depth."""
    merged = dict(dict1)
    for key, value in dict2.items():
        are_dicts = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merge_dicts(merged[key], value) if are_dicts else value
    return merged


def prune_dict(val: Any, mode: str = "strict") -> Any:
    """Without None or, in the mode "truthy", anything false, at every depth."""
    if mode not in ("strict", "truthy"):
        raise ValueError(f"mode must be 'strict' or 'truthy', not {mode!r}.")

    def is_kept(item: object) -> bool:
        return item is not None if mode == "strict" else bool(item)

    if isinstance(val, dict):
        pruned = {key: prune_dict(item, mode) for key, item in val.items()}
        return {key: item for key, item in pruned.items() if is_kept(item)}
    if isinstance(val, list):
        return list(filter(is_kept, (prune_dict(item, mode) for item in val)))
    return val


def convert_camel_to_snake(camel_str: str) -> str:
    return re.sub(r"(?<!^)([A-Z]+)", r"_\1", camel_str).lower()


def validate_key(k: str, max_length: int = 250) -> None:
    if not re.fullmatch(rf"[\w.-]{{1,{max_length}}}", k):
        raise AirflowException(
            f"{k!r} must be 1 to {max_length} letters, digits, dashes, dots and underscores."
        )


def to_boolean(astring: str | None) -> bool:
    return (astring or "").strip().lower() in ("true", "t", "yes", "y", "on", "1")


def md5(string: bytes = b"", /) -> Any:
    return hashlib.md5(string, usedforsecurity=False)


def qualname(o: Any) -> str:
    named = o if hasattr(o, "__qualname__") else type(o)
    return f"{named.__module__}.{named.__qualname__}"


def iter_namespace(ns: Any) -> Iterator[Any]:
    import pkgutil

    return pkgutil.iter_modules(ns.__path__, f"{ns.__name__}.")


def import_string(dotted_path: str) -> Any:
    import pkgutil

    try:
        return pkgutil.resolve_name(dotted_path)
    except (AttributeError, ValueError) as error:
        raise ImportError(f"{dotted_path!r} cannot be imported: {error}") from None


@contextmanager
def patch_environ(new_env_variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in new_env_variables if name in os.environ}
    os.environ.update(new_env_variables)
    try:
        yield
    finally:
        for name in new_env_variables:
            os.environ.pop(name, None)
        os.environ.update(before)


@contextmanager
def timeout(seconds: float = 1, error_message: str = "Timeout") -> Iterator[None]:
    """Interrupts the block by a signal, so it works only on a process's main thread."""

    def interrupt(*_: object) -> None:
        raise AirflowTaskTimeout(error_message)

    before = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
