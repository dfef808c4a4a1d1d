"""Params that have an annotation in a `@dag` function, which binds what a conf gives them."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from runtime.sdk.codec import CodecError, encode, readable
from runtime.sdk.masking import MASK, looks_secret, mask
from runtime.sdk.params import Param, ParamsDict, ParamValidationError, compile_params
from runtime.sdk.spec import ParamSpec
from runtime.sdk.support.value_types import ValueType, as_json


class TypedParam(Param):
    """Converts each value that it is given. Its default stays as the author wrote it."""

    def __init__(self, declared: Param, annotation: ValueType) -> None:
        super().__init__(declared.value, declared.description)
        self.annotation = annotation

    def converted(self, label: str, value: Any) -> Any:
        if value is None and self.value is None:
            return None
        try:
            return self.annotation.convert(value)
        except Exception as error:  # A class's validators may raise anything.
            cause = str(error) if isinstance(error, ValueError) else repr(error)
            if looks_secret(label) and isinstance(value, str) and value:
                cause = cause.replace(value, MASK)
            raise ParamValidationError(mask(f"Invalid input for {label}: {cause}.")) from None

    def takes_as(self, given: Any, value: Any) -> bool:
        """Whether what is given is converted to that value."""
        try:
            converted = self.annotation.convert(given)
            return converted is value or bool(converted == value)
        except Exception:  # A validator's, or that of a class which cannot be compared.
            return False

    def as_input(self, stored: Any) -> Any:
        """JSON that means a default or a stored value. Raises `ValueError` if none does.

        How a value is shown may not: it has no aliases and no tags.
        """
        if stored is None:
            return None
        with suppress(ParamValidationError, TypeError, CodecError):
            value = self.converted("the param", stored)
            if self.takes_as(shown := readable(encode(stored)), value):
                return shown
            if self.takes_as(written := as_json(stored), value):
                return written
        raise ValueError("JSON cannot give this value.")

    def _take(self, label: str, value: Any, suppress_exception: bool = False) -> Any:
        given = value if value is ... else self.converted(label, value)
        return super()._take(label, given, suppress_exception)


def compile_typed(params: ParamsDict) -> dict[str, ParamSpec]:
    specs = compile_params(params)
    for name, spec in specs.items():
        if isinstance(param := params.get_param(name), TypedParam):
            schema, is_plain = as_json(param.annotation.schema), param.annotation.is_plain
            specs[name] = replace(spec, annotation=schema, needs_code=not is_plain)
    return specs


def convert_conf(params: ParamsDict, conf: Mapping[str, Any]) -> dict[str, Any]:
    """The conf with each value as its annotation has it. Name every fault."""
    converted, messages, problems = dict(conf), [], {}
    for name in filter(params.__contains__, conf):
        if isinstance(param := params.get_param(name), TypedParam):
            try:
                value = param.converted(label := f"param {name!r}", conf[name])
            except ParamValidationError as error:
                messages.append(str(error))
                problems[name] = str(error).removeprefix(f"Invalid input for {label}: ")
                continue
            # Each task converts what is stored, so a value that would change again stays as given.
            if param.takes_as(value, value):
                with suppress(CodecError):  # So does one that cannot be stored.
                    encode(value)
                    converted[name] = value
    if problems:
        raise ParamValidationError(" ".join(messages), problems)
    return converted


def unmasked_secret(schema: Any, value: Any, name: str) -> str | None:
    """The name of a value that its annotation calls secret, while masking would pass it over."""
    if not isinstance(schema, dict) or not value or looks_secret(name):
        return None
    if schema.get("format") == "password" and isinstance(value, str):
        return name
    parts = [(each, value, name) for each in (*schema.get("anyOf", ()), *schema.get("oneOf", ()))]
    if isinstance(value, list):
        parts += [(schema.get("items"), item, name) for item in value]
    elif isinstance(value, dict):
        fields, others = schema.get("properties", {}), schema.get("additionalProperties")
        parts += [(fields.get(key, others), item, key) for key, item in value.items()]
    return next(filter(None, (unmasked_secret(*part) for part in parts)), None)


def by_schema(
    params: Mapping[str, ParamSpec], conf: Mapping[str, Any]
) -> tuple[dict[str, ParamSpec], dict[str, Any]]:
    """The params and the conf with which `validate_conf` judges annotations without their code."""
    specs, values = dict(params), dict(conf)
    for name, param in params.items():
        if name not in conf or not param.annotation:
            continue
        if conf[name] is not None or param.default != encode(None):
            with suppress(TypeError):  # JSON has no such value, so only the code can judge it.
                values[name] = _exact(as_json(conf[name]) if param.needs_code else conf[name])
                specs[name] = replace(param, schema=param.annotation)
    return specs, values


class _Float(float):
    """JSON Schema takes 5.0 for an integer, and the conversion does not."""

    def is_integer(self) -> bool:
        return False


def _exact(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_exact(item) for item in value]
    if isinstance(value, dict):
        return {key: _exact(item) for key, item in value.items()}
    return _Float(value) if isinstance(value, float) else value
