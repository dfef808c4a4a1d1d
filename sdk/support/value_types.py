"""What an annotation means for a value from outside: a JSON Schema, and a conversion."""

from __future__ import annotations

import inspect
import json
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import PurePath
from types import NoneType, SimpleNamespace, UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    NotRequired,
    Required,
    TypedDict,
    Union,
    cast,
    get_args,
    get_origin,
    get_type_hints,
)

import msgspec

Schema = dict[str, Any]

_UNIONS = (Union, UnionType)
_PLAIN = (str, int, float, bool, NoneType, Any, list, dict)
_CONTAINERS = (list, tuple, set, frozenset, dict, Sequence, Mapping)


class ValueType:
    """Owns the schema of one annotation, and the function that checks and converts by it."""

    def __init__(self, annotation: Any) -> None:
        """Raises `TypeError` or `NameError` for an annotation that neither library can follow."""
        self.is_plain = _is_plain(annotation)
        """JSON has this type, so that the schema says all."""
        library = _by_pydantic if any(map(_is_of_pydantic, _parts(annotation))) else _by_msgspec
        schema, self._convert = library(annotation)
        self.schema: Schema = _inlined(schema, schema.get("$defs", {}))
        self.schema.pop("title", None)  # A form should show the param's name, not the class's.

    def __deepcopy__(self, memo: object) -> ValueType:
        return self

    def convert(self, value: Any) -> Any:
        """Raises `ValueError`, which says what is wrong and where."""
        return self._convert(value)


def type_of(
    function: Callable[..., Any], annotation: Any, names: Mapping[str, Any]
) -> ValueType | None:
    """None if the annotation says nothing, or nothing that can be checked while the program runs.

    `names` are those around the function's definition, for annotations that are text.
    """
    if annotation is inspect.Parameter.empty:
        return None
    holder = SimpleNamespace(__annotations__={"value": annotation})
    scope = getattr(inspect.unwrap(function), "__globals__", {})
    with suppress(NameError, TypeError, AttributeError, SyntaxError, RecursionError):
        found = get_type_hints(holder, scope, dict(names), include_extras=True)["value"]
        return None if found in (Any, object) else ValueType(found)
    return None


def as_json(value: Any) -> Any:
    """The value as it would arrive in a request. Raises `TypeError` if it could not."""
    return msgspec.json.decode(msgspec.json.encode(value, enc_hook=_dumped))


def _dumped(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True, round_trip=True)
    if isinstance(value, PurePath):
        return str(value)
    raise TypeError(f"JSON has no {type(value).__name__}")


def _by_pydantic(annotation: Any) -> tuple[Schema, Callable[[Any], Any]]:
    pydantic = sys.modules["pydantic"]
    adapter = pydantic.TypeAdapter(annotation)

    def convert(value: Any) -> Any:
        try:
            return adapter.validate_python(value, from_attributes=True)
        except pydantic.ValidationError as error:  # Its own text quotes the input, secret or not.
            with suppress(TypeError, ValueError):  # A strict model takes text for a date in JSON.
                return adapter.validate_json(json.dumps(value))
            faults = (_at(each["msg"], each["loc"]) for each in error.errors()[:5])
            raise ValueError("; ".join(faults)) from None

    try:
        return adapter.json_schema(), convert
    except pydantic.PydanticUserError:  # A field has no form in JSON.
        return {}, convert


def _at(message: str, place: tuple[object, ...]) -> str:
    return f"{message} - at `$.{'.'.join(map(str, place))}`" if place else message


def _by_msgspec(annotation: Any) -> tuple[Schema, Callable[[Any], Any]]:
    try:
        schema = msgspec.json.schema(annotation, schema_hook=_schema_of_class)
    except TypeError as error:
        return _in_parts(annotation, error)
    if datetime in (annotation, *get_args(annotation)) and get_origin(annotation) in (
        None,
        *_UNIONS,
    ):
        schema["format"] = "date-time"

    def convert(value: Any) -> Any:
        if annotation not in _PLAIN and annotation in type(value).__mro__:
            return value
        try:
            made = msgspec.convert(
                value, annotation, from_attributes=True, str_keys=True, dec_hook=_instance
            )
        except msgspec.ValidationError as error:
            raise ValueError(str(error)) from None
        return made if is_plain else _with_subclasses(value, made)

    is_plain = _is_plain(annotation)
    return schema, convert


def _with_subclasses(given: Any, made: Any) -> Any:
    """msgspec turns an instance of a subclass into the annotated class, and loses fields."""
    kind = type(made)
    if kind in (list, tuple) and isinstance(given, list | tuple) and len(given) == len(made):
        return kind(map(_with_subclasses, given, made))
    if kind is dict and isinstance(given, Mapping):
        return {key: _with_subclasses(given.get(key), item) for key, item in made.items()}
    if not _has_fields(kind):
        return made
    for name, item in given.items() if isinstance(given, Mapping) else ():
        field = getattr(made, str(name), None)
        if (kept := _with_subclasses(item, field)) is not field and kept != field:
            is_struct = isinstance(made, msgspec.Struct)  # Either kind may be frozen.
            (msgspec.structs.force_setattr if is_struct else object.__setattr__)(made, name, kept)
    return given if isinstance(given, kind) and type(given) is not kind else made


def _has_fields(cls: object) -> bool:
    marks = "__dataclass_fields__", "__struct_fields__", "__attrs_attrs__"
    return any(hasattr(cls, mark) for mark in marks)


def _in_parts(annotation: Any, refusal: TypeError) -> tuple[Schema, Callable[[Any], Any]]:
    """For an annotation with a union in it that msgspec cannot tell apart."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in _UNIONS:
        return _by_member([ValueType(member) for member in arguments])
    if origin is Annotated or hasattr(annotation, "__value__"):  # The latter is an alias.
        return _by_msgspec(arguments[0] if origin is Annotated else annotation.__value__)
    if hasattr(annotation, "__optional_keys__"):
        return _by_msgspec(_dict_of_parts(annotation))
    if origin in _CONTAINERS and (parts := tuple(map(_followable, arguments))) != arguments:
        return _by_msgspec(origin[parts])
    if origin or not _has_fields(annotation):
        raise refusal
    problem = f"Give an instance, as msgspec cannot make a {annotation.__name__}: {refusal}"

    def only_instance(value: Any) -> Any:
        if not isinstance(value, annotation):
            raise ValueError(problem)
        return value

    return {"description": annotation.__name__}, only_instance


class _Part(type):
    """A class that stands for a part which msgspec cannot follow, so that it calls our hooks."""

    value_type: ValueType

    def __instancecheck__(cls, instance: object) -> bool:
        return True


def _followable(annotation: Any) -> Any:
    try:
        if annotation is not ...:
            msgspec.json.schema(annotation, schema_hook=_schema_of_class)
    except TypeError:
        return _Part("Part", (), {"value_type": ValueType(annotation)})
    return annotation


def _dict_of_parts(annotation: Any) -> Any:
    fields: dict[str, Any] = {}
    for name, hint in get_type_hints(annotation, include_extras=True).items():
        mark: Any = NotRequired if name in annotation.__optional_keys__ else Required
        if get_origin(hint) in (Required, NotRequired):  # The keys miss one that was text.
            mark, hint = get_origin(hint), get_args(hint)[0]
        fields[name] = mark[_followable(hint)]
    return cast(Any, TypedDict)(annotation.__name__, fields)


def _by_member(members: list[ValueType]) -> tuple[Schema, Callable[[Any], Any]]:
    """For a union that msgspec cannot tell apart, as of two dataclasses.

    It gives the first that fits, of those that leave out the fewest keys.
    """

    def convert(value: Any) -> Any:
        faults, fitting = [], []
        keys = set(value) if isinstance(value, Mapping) else set()
        for member in sorted(
            members, key=lambda m: len(keys - set(m.schema.get("properties", keys)))
        ):
            try:
                fitting.append(member.convert(value))
            except ValueError as error:
                faults.append(str(error))
        if not fitting:
            raise ValueError("; or ".join(faults))
        return value if any(each is value for each in fitting) else fitting[0]

    return {"anyOf": [member.schema for member in members]}, convert


def _schema_of_class(cls: type) -> Schema:
    if isinstance(cls, _Part):
        return cls.value_type.schema
    if _is_of_pydantic(cls):
        return ValueType(cls).schema
    return {"type": "string"} if issubclass(cls, PurePath) else {"description": cls.__name__}


def _instance(cls: type, value: Any) -> Any:
    """For a class that msgspec does not know. It goes on to check what this gives."""
    if isinstance(cls, _Part):
        return cls.value_type.convert(value)
    if _is_of_pydantic(cls):
        return _by_pydantic(cls)[1](value)
    return cls(value) if issubclass(cls, PurePath) and isinstance(value, str) else value


def _parts(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in get_args(annotation):
        yield from _parts(argument)


def _is_of_pydantic(part: Any) -> bool:
    module = getattr(part, "__module__", None) or ""
    is_marked = hasattr(part, "__pydantic_validator__")
    is_its_own = module.partition(".")[0] in ("pydantic", "pydantic_core", "annotated_types")
    return (is_marked or is_its_own) and "pydantic" in sys.modules


def _is_plain(annotation: Any) -> bool:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return all(type(each) in _PLAIN for each in arguments)
    if origin is Annotated:
        return _is_plain(arguments[0]) and all(type(m) is msgspec.Meta for m in arguments[1:])
    if origin is dict and arguments[:1] != (str,):
        return False
    if origin in (list, dict, *_UNIONS):
        return all(map(_is_plain, arguments))
    return annotation in _PLAIN


def _inlined(schema: Any, definitions: Mapping[str, Any]) -> Any:
    """The schema standing alone, as a form needs it. Where it recurs, anything is allowed."""
    if isinstance(schema, list):
        return [_inlined(each, definitions) for each in schema]
    if not isinstance(schema, dict):
        return schema
    own = {key: _inlined(each, definitions) for key, each in schema.items() if key != "$defs"}
    if isinstance(own.get("$ref"), str):
        name = own.pop("$ref").rpartition("/")[2]
        others = {key: each for key, each in definitions.items() if key != name}
        return _inlined(definitions.get(name, {}), others) | own
    choices = own.get("anyOf")
    if isinstance(choices, list) and len(choices) == 2 and {"type": "null"} in choices:
        other = dict(choices[choices[0] == {"type": "null"}])
        if "enum" in other:
            other["enum"] = [*other["enum"], None]
        if "type" in other:
            other["type"] = [other["type"], "null"]
        if "const" not in other:
            return other | {key: each for key, each in own.items() if key != "anyOf"}
    return own
