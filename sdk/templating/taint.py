"""Tracks text that came with a trigger while a shell, SQL or path field is rendered.

Such text, unless it is a plain token, is held in a `Tainted`. That is not a string, and refuses to
become one, so no route through a template can print it. Whatever is computed from it is tainted
in turn. Only the `quote` and `safe` filters take it out, or printing it where it is harmless.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, ItemsView, Iterator, KeysView, Mapping, ValuesView
from contextlib import suppress
from contextvars import ContextVar
from datetime import date, time, timedelta
from numbers import Number
from typing import Any, NoReturn

from jinja2 import Undefined

from runtime.sdk.templating import Language, UnsafeTemplateError
from runtime.sdk.templating.quoting import Printed, Quotes, is_plain

_HARMLESS = (type(None), Number, date, time, timedelta, Undefined)
_SEQUENCES = (list, tuple, set, frozenset)
_VIEWS = (KeysView, ValuesView, ItemsView)
_RUN_ID = "The run id"
_CONF_KEY = "A key of the conf"
_OR_QUOTE = "or write {{ ... | quote }} outside any quotes"
_RISKS_AND_REMEDIES = {
    "shell": (
        "be run as shell code where it lands",
        'Pass it with env={"NAME": "{{ ... }}"} and write "$NAME", ' + _OR_QUOTE,
    ),
    "sql": (
        "be run as SQL where it lands",
        'Bind it with parameters={"name": "{{ ... }}"} and write :name, ' + _OR_QUOTE,
    ),
    "path": (
        "lead to other files",
        "Give a relative path that is not empty and has no . or .. step and no * ? or [",
    ),
    "url": (
        "lead to another address",
        "Pass it in request_params, or write {{ ... | urlencode }} for a relative path",
    ),
}

current_guard: ContextVar[Guard] = ContextVar("current_guard")


class Tainted:
    """Can be compared, tested and looped over, but not printed.

    A carrier is an object, such as the run, that merely shows trigger text when it is printed:
    what is read from it is judged by itself.
    """

    __slots__ = ("is_carrier", "origin", "value")

    def __init__(self, value: Any, origin: str, is_carrier: bool = False) -> None:
        self.value = value
        self.origin = origin
        self.is_carrier = is_carrier

    def __repr__(self) -> str:
        guard = current_guard.get()
        text = str(self.value)
        return text if is_plain(text, guard.language) else guard.refuse(self.origin)

    def __format__(self, spec: str) -> str:
        return format(repr(self), spec)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __len__(self) -> int:
        return len(self.value)

    def __hash__(self) -> int:
        return hash(self.value)

    def __eq__(self, other: object) -> bool:
        return bool(self.value == unwrap(other))

    def __lt__(self, other: object) -> bool:
        return bool(self.value < unwrap(other))

    def __le__(self, other: object) -> bool:
        return bool(self.value <= unwrap(other))

    def __gt__(self, other: object) -> bool:
        return bool(self.value > unwrap(other))

    def __ge__(self, other: object) -> bool:
        return bool(self.value >= unwrap(other))

    def __contains__(self, other: object) -> bool:
        return unwrap(other) in self.value

    def __iter__(self) -> Iterator[Any]:
        return map(self.derive, self.value)

    def __getitem__(self, key: Any) -> Any:
        return self.derive(self.value[key])

    def derive(self, part: Any) -> Any:
        guard = current_guard.get()
        return guard.admit(part, True) if self.is_carrier else guard.taint(part, self.origin)


class _Shaped:
    """A container whose shape the trigger chose. Printed, its own quotes would be syntax."""

    origin: str

    def __repr__(self) -> str:
        return current_guard.get().refuse(self.origin) if self else super().__repr__()


class _Dict(_Shaped, dict[Any, Any]):
    """A dict that came with the trigger."""


class _Tuple(_Shaped, tuple[Any, ...]):
    """A tuple that came with the trigger."""


class _List(_Shaped, list[Any]):
    """A list that came with the trigger."""

    def __getitem__(self, key: Any) -> Any:
        part = super().__getitem__(key)
        return _shaped(_List(part), self.origin) if isinstance(key, slice) else part


def _shaped(container: _Shaped, origin: str) -> Any:
    container.origin = origin
    return container


def _map(value: Any, change: Callable[[Any], Any], unmark: bool = False) -> Any:
    """The value with `change` applied to whatever is not a container; itself if nothing changed."""
    if not isinstance(value, (dict, *_SEQUENCES, *_VIEWS)):
        return change(value)
    before = list(value.items() if isinstance(value, dict) else value)
    after = [_map(item, change, unmark) for item in before]
    if all(map(operator.is_, before, after)) and not (unmark and isinstance(value, _Shaped)):
        return value
    return next((kind for kind in (dict, *_SEQUENCES) if isinstance(value, kind)), list)(after)


def unwrap(value: Any, found: list[Tainted] | None = None) -> Any:
    """The real value. Each `Tainted` that was inside is added to `found`."""

    def take_out(leaf: Any) -> Any:
        if not isinstance(leaf, Tainted):
            return leaf
        if found is not None:
            found.append(leaf)
        return leaf.value

    return _map(value, take_out, unmark=True)


def trigger_texts(context: Mapping[str, Any]) -> dict[str, str]:
    """Every string in the run's conf, keys too, and the run id, each with where it is from."""
    run = context.get("dag_run")
    texts: dict[str, str] = {}

    def note(origin: str, value: Any) -> None:
        _map(value, lambda leaf: isinstance(leaf, str) and texts.setdefault(leaf, origin))

    for key, value in _conf_of(run).items():
        note(_CONF_KEY, key)
        note(_conf_origin(key), value)
    note(_RUN_ID, getattr(run, "run_id", None) or context.get("run_id"))
    return texts


def _conf_of(run: object) -> Mapping[Any, Any]:
    """A test's run may be a mock, of which every attribute exists."""
    conf = getattr(run, "conf", None)
    return conf if isinstance(conf, Mapping) else {}


def refusal(origin: str, language: Language) -> UnsafeTemplateError:
    risk, remedy = _RISKS_AND_REMEDIES[language]
    return UnsafeTemplateError(
        f"{origin} came with the trigger and is not a plain token, so it could {risk}. {remedy}. "
        "To allow that on purpose, write {{ ... | safe }}."
    )


def _conf_origin(key: Any) -> str:
    return f"The value of {str(key)[:60]!r} in the conf"


class Guard:
    """What one rendering of a shell, SQL or path field knows about its run's trigger."""

    def __init__(
        self, context: Mapping[str, Any], language: Language, is_whole: bool = True
    ) -> None:
        self.language = language
        self._knows_places = is_whole and language in ("shell", "sql")
        self.quotes = Quotes(language, getattr(context.get("task"), "has_standard_sql", False))
        self._conf = _conf_of(context.get("dag_run"))
        self._run_objects = [context.get(name) for name in ("task", "ti", "dag_run")]
        self._unsafe = {
            text: origin
            for text, origin in trigger_texts(context).items()
            if not is_plain(text, language)
        }
        self._seen: dict[tuple[int, bool], tuple[Any, Any]] = {}

    def refuse(self, origin: str) -> NoReturn:
        raise refusal(origin, self.language)

    def printed(self, value: Any) -> Any:
        """What stands for a value in the output, until it is known where it lands."""
        if self._knows_places and isinstance(value, Tainted) and isinstance(value.value, str):
            error = refusal(value.origin, self.language)
            return self.quotes.defer_printed(Printed(str(value.value), error))
        return value

    def origin_of(self, text: str) -> str | None:
        """Where it is from, if it is word for word the trigger's and not a plain token."""
        return self._unsafe.get(text)

    def taint(self, value: Any, origin: str) -> Any:
        """Mark all that could be syntax in a value that is, or was computed from, trigger text."""
        if isinstance(value, str):
            return value if is_plain(value, self.language) else Tainted(value, origin)
        if isinstance(value, dict):
            pairs = ((self.taint(k, origin), self.taint(v, origin)) for k, v in value.items())
            return _shaped(_Dict(pairs), origin)
        if isinstance(value, (*_SEQUENCES, *_VIEWS, Iterator)) and not hasattr(value, "_fields"):
            kind = _Tuple if isinstance(value, tuple) else _List
            return _shaped(kind(self.taint(item, origin) for item in value), origin)
        return value if isinstance(value, (*_HARMLESS, Tainted)) else Tainted(value, origin)

    def admit_name(self, name: str, value: Any) -> Any:
        """A value of the context as a template may hold it."""
        if name == "params" and isinstance(value, Mapping):
            return dict(
                self._conf_entry(key, item) if key in self._conf else (key, item)
                for key, item in value.items()
            )
        if name == "templates_dict":
            return self._admit_field(name, value)
        return self.admit(value, in_part=name == "task_instance_key_str")

    def admit_attribute(self, owner: Any, name: Any, value: Any) -> Any:
        """What was read from an object. Any run's conf and id count, not only this one's."""
        if name == "conf" and isinstance(value, Mapping):
            return self._once(value, None, self._taint_conf)
        if isinstance(name, str) and (name == "conf" or name.endswith("run_id")):
            return self.taint(value, "The conf" if name == "conf" else _RUN_ID)
        if owner is self._run_objects[0] and name in getattr(owner, "template_fields", ()):
            return self._admit_field(name, value)
        return self.admit(value, any(owner is known for known in self._run_objects))

    def _admit_field(self, name: str, value: Any) -> Any:
        """Another field of the task may be rendered already, from any of the trigger's text."""
        return self.taint(value, f"Text in the task's {name}") if self._unsafe else value

    def admit(self, value: Any, in_part: bool = False) -> Any:
        """Mark the trigger's own strings in a value from Python, or also those that hold one."""
        if not self._unsafe:
            return value
        return self._once(value, in_part, lambda v: _map(v, lambda x: self._admit(x, in_part)))

    def _admit(self, value: Any, in_part: bool) -> Any:
        if isinstance(value, str):
            origin = self.origin_of(value)
            if origin is None and in_part:
                origin = next((o for text, o in self._unsafe.items() if text in value), None)
            return value if origin is None else self.taint(value, origin)
        if isinstance(value, (*_HARMLESS, Tainted)):
            return value
        with suppress(Exception):  # Then a template cannot print it either.
            shown = repr(value) + str(value)
            is_run_object = any(value is known for known in self._run_objects)
            for text, origin in self._unsafe.items():
                is_bare = text in shown or repr(text)[1:-1] in shown
                if repr(text) in shown or (is_bare and (is_run_object or origin == _RUN_ID)):
                    return Tainted(value, origin, is_carrier=True)
        return value

    def _conf_entry(self, key: Any, value: Any) -> tuple[Any, Any]:
        return self.taint(key, _CONF_KEY), self.taint(value, _conf_origin(key))

    def _taint_conf(self, conf: Mapping[Any, Any]) -> Any:
        return _shaped(_Dict(self._conf_entry(*entry) for entry in conf.items()), "The conf")

    def _once(self, value: Any, variant: Any, mark: Callable[[Any], Any]) -> Any:
        """So that a loop which reads a large value does not walk it every time."""
        key = (id(value), variant)
        if key not in self._seen:
            self._seen[key] = (value, mark(value))
        return self._seen[key][1]
