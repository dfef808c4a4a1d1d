"""Exceptions as plain data, and back again for callbacks."""

from __future__ import annotations

import linecache
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from inspect import isbuiltin
from types import TracebackType
from typing import Any

from msgspec.structs import replace

from runtime.loading.failures import OWN_LINES
from runtime.processes.lines import LONGEST_LINE
from runtime.sdk.codec.names import loaded
from runtime.sdk.masking import mask, mask_and_cut
from runtime.sdk.workloads import Error
from runtime.stores.dialect import storable_text

_quoting = threading.RLock()


def describe(error: BaseException) -> Error:
    """With secrets masked, and without our own frames above the author's."""
    return replace(name_and_text(error), traceback=_storable(_format(error, authors_frames(error))))


def authors_frames(error: BaseException) -> TracebackType | None:
    frames = error.__traceback__
    while frames and frames.tb_next and _is_ours(frames.tb_frame.f_globals):
        frames = frames.tb_next
    return frames


def name_and_text(error: BaseException) -> Error:
    try:
        message = str(error)
    except Exception:
        message = "(the exception cannot be printed)"
    return Error(class_path(type(error)), _storable(message))


def class_path(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _format(error: BaseException, frames: TracebackType | None) -> str:
    """With the lines that ran. Another version of the same path may have been imported since."""
    own = {}
    for frame, _ in traceback.walk_tb(frames):
        if lines := frame.f_globals.get(OWN_LINES):
            own[lines[-1]] = lines
    with _quoting:
        latest = {path: linecache.cache[path] for path in own if path in linecache.cache}
        linecache.cache.update(own)
        try:
            return "".join(traceback.format_exception(type(error), error, frames))
        finally:
            linecache.cache.update(latest)


def _is_ours(names: dict[str, Any]) -> bool:
    return str(names.get("__name__")).startswith(("runtime.", "asyncio."))


def _storable(text: str) -> str:
    """Masked, and with nothing that UTF-8 or a database refuses.

    It is cut only beyond what a log keeps: the leader knows more secrets, and cuts last.
    """
    return mask_and_cut(storable_text(mask(text)), LONGEST_LINE, LONGEST_LINE)


def rebuild(
    error: Error,
    attributes: Mapping[str, Any] | None = None,
    bases: Sequence[str] = (),
    make: Callable[[Any], BaseException] | None = None,
) -> BaseException:
    """An exception with the recorded text, of the recorded class or of its bases that are loaded.

    `make` gives an instance of a class that cannot have an empty one.
    """
    for kind in _classes_for(error, bases):
        try:
            exception = _instance(kind, make)
            object.__setattr__(exception, "args", (error.message,))  # Its class may be frozen.
            for name, value in (attributes or {}).items():
                # A property may be read-only, and OSError prints a None that it is given.
                with suppress(Exception):
                    if value is not None or not hasattr(exception, name):
                        object.__setattr__(exception, name, value)
            if str(exception) == error.message:
                break
        except Exception:
            continue  # The class cannot do without its own arguments.
    if error.traceback:
        vars(exception).setdefault("__notes__", []).append(error.traceback)
    return exception


def _instance(kind: Any, make: Callable[[Any], BaseException] | None) -> BaseException:
    if make:
        with suppress(Exception):
            return make(kind)
    # A class's own `__new__` may want arguments.
    new = next(base.__new__ for base in kind.__mro__ if isbuiltin(base.__new__))
    empty: BaseException = new(kind)
    return empty


def _classes_for(error: Error, bases: Sequence[str]) -> Iterator[type[BaseException]]:
    """The best first. A stand-in has the name and the text, where the class itself has not."""
    if known := _loaded_class(error.type):
        yield known
    line = [kind for kind in (known, *map(_loaded_class, bases)) if kind]
    for start in range(len(line)):
        with suppress(Exception):  # A class may refuse subclasses.
            yield _lookalike(error, *line[start:])
    yield _lookalike(error, Exception)


def _lookalike(error: Error, *bases: type[BaseException]) -> type[BaseException]:
    module, _, name = error.type.rpartition(".")
    members = {"__module__": module, "__str__": lambda _: error.message, "_is_lookalike": True}
    return type(name, bases, members)


def _loaded_class(path: str) -> type[BaseException] | None:
    module, _, name = path.rpartition(".")
    found = loaded(f"{module}:{name}")
    if isinstance(found, type) and issubclass(found, BaseException):
        return found
    classes, latest = [BaseException], None  # It may be defined in a class or a function.
    for kind in classes:
        classes += type.__subclasses__(kind)
        if class_path(kind) == path and not hasattr(kind, "_is_lookalike"):
            latest = kind
    return latest
