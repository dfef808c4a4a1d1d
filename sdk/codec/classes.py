"""The forms of users' own classes. The first part of each is the name of the class.

Records get their stored fields back without their constructor, whose checks and conversions
have already been applied once.
"""

from __future__ import annotations

import dataclasses
import enum
import inspect
import sys
from collections.abc import Callable, Collection, Iterable
from functools import cached_property, lru_cache
from operator import itemgetter
from typing import Any, TypeVar

import msgspec

from runtime.sdk.codec import standard, tables, temporal
from runtime.sdk.codec.form import CodecError, Form, Parts, flatten, pair_up, type_name
from runtime.sdk.codec.names import find, name_of

T = TypeVar("T")

_registered: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {}


def register_type(cls: type[T], to_data: Callable[[T], Any], from_data: Callable[[Any], T]) -> None:
    """Let values of exactly this class be stored, as the supported value that `to_data` gives.

    Call it in every process that stores or reads one: the top of the DAG file is such a place.
    """
    if not isinstance(cls, type):
        raise TypeError(f"register_type takes a class first, not {cls!r}.")
    if cls in (list, bool, float, bytes, type(None)) or standard.form_of(cls):
        raise ValueError(f"{cls.__qualname__} is built in and cannot be registered. Leave it out.")
    _registered[cls] = (to_data, from_data)
    form_of.cache_clear()


def _inherits(cls: type, module: str, base: str) -> bool:
    """Whether `cls` derives from a class of a library that may not be loaded."""
    found = getattr(sys.modules.get(module), base, None)
    return found is not None and issubclass(cls, found)


def _is_enum(cls: type) -> bool:
    return issubclass(cls, enum.Enum)


def _is_namedtuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields") and hasattr(cls, "_make")


def _is_struct(cls: type) -> bool:
    return issubclass(cls, msgspec.Struct)


def _is_record(cls: type) -> bool:
    has_fields = dataclasses.is_dataclass(cls) or hasattr(cls, "__attrs_attrs__")
    return has_fields and not issubclass(cls, dict | list | set | tuple | str | int | float)


def _is_model(cls: type) -> bool:
    return _inherits(cls, "pydantic.main", "BaseModel")


def _is_url(cls: type) -> bool:
    return any(_inherits(cls, "pydantic.networks", base) for base in ("AnyUrl", "_BaseUrl"))


@lru_cache(maxsize=1024)
def _is_self_serializing(cls: Any) -> bool:
    """Other libraries have methods of these names too, which could not read what we would store."""
    try:
        inspect.signature(cls.deserialize).bind("data", "version")
    except (AttributeError, TypeError):
        return False
    except ValueError:
        pass  # It is not written in Python, and shows no signature.
    return callable(getattr(cls, "serialize", None))


def _build_namedtuple(parts: Parts) -> Any:
    fields = tuple(parts[1])
    cls = find(parts[0], "the named tuple", lambda c: _has_tuple_fields(c, fields))
    return cls._make(parts[2:])


def _has_tuple_fields(cls: Any, fields: tuple[str, ...]) -> bool:
    return _is_namedtuple(cls) and cls._fields == fields


@lru_cache(maxsize=1024)
def _fields(cls: Any) -> dict[str, Callable[[], Any] | None]:
    """Each field of a record or a Struct, with what makes its default."""
    if _is_struct(cls):
        # Not `msgspec.structs.fields`, which evaluates annotations that may name local classes.
        return dict.fromkeys(cls.__struct_fields__)
    if dataclasses.is_dataclass(cls):
        return {field.name: _dataclass_default(field) for field in dataclasses.fields(cls)}
    return dict.fromkeys(field.name for field in cls.__attrs_attrs__)


def _dataclass_default(field: dataclasses.Field[Any]) -> Callable[[], Any] | None:
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory
    return None if field.default is dataclasses.MISSING else lambda: field.default


def _record_parts(record: Any) -> Parts:
    cls: Any = type(record)
    values = {name: getattr(record, name) for name in _fields(cls)}
    for name, value in getattr(record, "__dict__", {}).items():
        is_derived = name.startswith("__") or isinstance(getattr(cls, name, None), cached_property)
        if not is_derived:
            values.setdefault(name, value)
    return [name_of(cls), *flatten(values.items())]


def _can_take(cls: Any, stored: Collection[str]) -> bool:
    return all(name in stored or default for name, default in _fields(cls).items())


def _build_record(parts: Parts) -> Any:
    values = dict(pair_up(parts[1:]))
    cls = find(parts[0], "the dataclass", lambda c: _is_record(c) and _can_take(c, values))
    record = cls.__new__(cls)
    for name, default in _fields(cls).items():
        if default and name not in values:  # The class has gained a field since.
            values[name] = default()
    for name, value in values.items():
        object.__setattr__(record, name, value)
    return record


def _build_struct(parts: Parts) -> Any:
    values = dict(pair_up(parts[1:]))
    cls = find(parts[0], "the Struct", _is_struct)
    if not hasattr(cls, "__post_init__") and not cls.__struct_config__.dict:
        return cls(**values)
    # A Struct cannot be made without `__post_init__`, so what that changes is put back.
    struct = cls(**{name: values[name] for name in cls.__struct_fields__ if name in values})
    for name, value in values.items():
        if name in cls.__struct_fields__:
            msgspec.structs.force_setattr(struct, name, value)
        else:
            vars(struct)[name] = value
    return struct


def _model_parts(model: Any) -> Parts:
    cls = type(model)
    fields = ((name, value) for name, value in vars(model).items() if name in cls.model_fields)
    hidden = (sorted(model.model_fields_set), model.model_extra, model.__pydantic_private__)
    return [name_of(cls), *hidden, *flatten(fields)]


def _build_model(parts: Parts) -> Any:
    name, given, extra, private = parts[:4]
    cls = find(name, "the pydantic model", _is_model)
    values = dict(pair_up(parts[4:]))
    for field_name, field in cls.model_fields.items():
        if field_name not in values:
            if field.is_required():
                raise CodecError(
                    f"The stored {type_name(cls)} has no value for its field {field_name!r}. "
                    "Give the field a default, or clear the task that stored the value."
                )
            values[field_name] = field.get_default(call_default_factory=True)
    model = cls.__new__(cls)
    model.__setstate__(
        {
            "__dict__": values,
            "__pydantic_fields_set__": set(given),
            "__pydantic_extra__": extra,
            "__pydantic_private__": private,
        }
    )
    return model


def _build_registered(parts: Parts) -> Any:
    cls = find(parts[0], "the registered type", _registered.__contains__)
    return _registered[cls][1](parts[1])


def _build_self_serializing(parts: Parts) -> Any:
    cls = find(parts[0], "the self-serializing class", _is_self_serializing)
    return cls.deserialize(parts[2], parts[1])


def _named(parts: Callable[[Any], Iterable[Any]]) -> Callable[[Any], Parts]:
    return lambda value: [name_of(type(value)), *parts(value)]


_REGISTERED = Form(
    60, _named(lambda v: [_registered[type(v)][0](v)]), _build_registered, "wrapper", header=1
)
_KINDS: dict[Callable[[type], bool], Form] = {
    _is_enum: Form(
        61,
        _named(lambda v: [v.value]),
        lambda p: find(p[0], "the Enum", _is_enum)(p[1]),
        show=itemgetter(1),
    ),
    _is_model: Form(62, _model_parts, _build_model, "fields", header=4),
    _is_url: Form(
        63,
        _named(lambda v: [str(v)]),
        lambda p: find(p[0], "the URL", _is_url)(p[1]),
        show=itemgetter(1),
    ),
    _is_self_serializing: Form(
        64,
        _named(lambda v: [getattr(v, "__version__", 0), v.serialize()]),
        _build_self_serializing,
        "wrapper",
        header=2,
    ),
    _is_namedtuple: Form(
        65,
        _named(lambda v: [list(v._fields), *v]),
        _build_namedtuple,
        "items",
        header=2,
        show=lambda p: dict(zip(map(str, p[1]), p[2:], strict=True)),
    ),
    _is_struct: Form(66, _record_parts, _build_struct, "fields", header=1),
    _is_record: Form(67, _record_parts, _build_record, "fields", header=1),
}
BY_TAG = {
    form.tag: form
    for form in (
        *standard.ALL,
        *temporal.ALL,
        *tables.FORMS.values(),
        _REGISTERED,
        *_KINDS.values(),
    )
}


@lru_cache(maxsize=1024)
def form_of(cls: type) -> Form | None:
    if cls in _registered:
        return _REGISTERED
    known = standard.form_of(cls) or tables.form_of(cls) or temporal.form_of(cls)
    return known or next((form for is_kind, form in _KINDS.items() if is_kind(cls)), None)
