"""A DAG's parameters: how they are declared, compiled, and checked against a trigger's conf."""

from __future__ import annotations

import copy
import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, MutableMapping
from contextlib import suppress
from datetime import datetime, time
from functools import lru_cache
from typing import Any

from runtime.sdk.codec import CodecError, decode, encode
from runtime.sdk.exceptions import AirflowException
from runtime.sdk.masking import MASK, looks_secret, mask
from runtime.sdk.spec import ParamSpec
from runtime.sdk.support.checks import suggest

_NO_DEFAULT: Any = ...

_KINDS = {str: "string", bool: "boolean", int: "number", float: "number"}

_URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:[^\s<>\"]*")
_DURATION = re.compile(
    r"P(?!$)(\d+Y)?(\d+M)?(\d+W)?(\d+D)?(T(?!$)(\d+H)?(\d+M)?(\d+([.,]\d+)?S)?)?"
)
# jsonschema passes anything as one of these formats unless further packages are installed.
_FORMATS = {
    "date-time": lambda text: ":" in text and datetime.fromisoformat(text.upper()),
    "time": lambda text: time.fromisoformat(text.upper()) is not None,
    "uri": _URI.fullmatch,
    "duration": _DURATION.fullmatch,
}

# Those that only describe, that another keyword reads, or that are for the trigger form.
_OTHER_KEYWORDS = """title description default examples deprecated readOnly writeOnly definitions
    contentEncoding contentMediaType contentSchema then else minContains maxContains
    section values_display description_md"""


class ParamValidationError(AirflowException, ValueError):
    """A parameter has no value, or one that its schema does not allow."""

    def __init__(self, message: str, problems: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.problems = dict(problems or {})  # By the param's name, in words for beside its field.


class Param:
    """A default, and the JSON Schema keywords that any value must satisfy."""

    def __init__(
        self, default: Any = _NO_DEFAULT, description: str | None = None, **keywords: Any
    ) -> None:
        self.value = default
        self.description = description
        self.schema: dict[str, Any] = keywords.pop("schema", None) or {}
        self.schema = self.schema | keywords

    @property
    def has_value(self) -> bool:
        return self.value is not _NO_DEFAULT

    def resolve(self, value: Any = _NO_DEFAULT, suppress_exception: bool = False) -> Any:
        """Check `value`, or else the default, and keep it as this parameter's value."""
        return self._take("the param", value, suppress_exception)

    def dump(self) -> dict[str, Any]:
        value = self.value if self.has_value else None
        return {"value": value, "description": self.description, "schema": self.schema}

    def _take(self, label: str, value: Any, suppress_exception: bool = False) -> Any:
        value = self.value if value is _NO_DEFAULT else value
        try:
            _validate(label, self.schema, value)
        except ParamValidationError:
            if suppress_exception:
                return None
            raise
        self.value = value
        return value

    def __repr__(self) -> str:
        arguments = [repr(self.value)] if self.has_value else []
        arguments += [f"{name}={value!r}" for name, value in self.schema.items()]
        return f"Param({', '.join(arguments)})"


class ParamsDict(MutableMapping[str, Any]):
    """Parameters by name. Reading gives a checked value, and writing checks the new one."""

    def __init__(
        self, params: Mapping[str, Any] | None = None, suppress_exception: bool = False
    ) -> None:
        self._params = {name: copy.copy(param) for name, param in declared(params).items()}
        self.suppress_exception = suppress_exception

    def __getitem__(self, name: str) -> Any:
        return self._params[name]._take(f"param {name!r}", _NO_DEFAULT, self.suppress_exception)

    def __setitem__(self, name: str, value: Any) -> None:
        if isinstance(value, Param):
            self._params[name] = copy.copy(value)
        else:
            param = self._params.setdefault(name, Param())
            param._take(f"param {name!r}", value, self.suppress_exception)

    def __delitem__(self, name: str) -> None:
        del self._params[name]

    def __contains__(self, name: object) -> bool:
        return name in self._params

    def __iter__(self) -> Iterator[str]:
        return iter(self._params)

    def __len__(self) -> int:
        return len(self._params)

    def __repr__(self) -> str:
        return repr(self.dump())

    def update(self, other: Any = (), /, **named: Any) -> None:
        super().update(other._params if isinstance(other, ParamsDict) else other, **named)

    def get_param(self, name: str) -> Param:
        return self._params[name]

    def dump(self) -> dict[str, Any]:
        """Each value, or None where there is no valid one."""
        return {name: p.resolve(suppress_exception=True) for name, p in self._params.items()}

    def validate(self) -> dict[str, Any]:
        """Each value; raise `ParamValidationError` if one is missing or not valid."""
        return {name: p._take(f"param {name!r}", _NO_DEFAULT) for name, p in self._params.items()}


class TaskParams(ParamsDict):
    """A task's params over its DAG's. What is set here becomes the task's own."""

    def __init__(self, inherited: Mapping[str, Any] | None, task: Any) -> None:
        super().__init__(inherited)
        self._task = task
        for name, value in self._own().items():
            super().__setitem__(name, value)

    def __setitem__(self, name: str, value: Any) -> None:
        super().__setitem__(name, value)
        # A new dict, since tasks often share one from `default_args`.
        self._task.own_params = {**self._own(), name: value}

    def _own(self) -> Mapping[str, Any]:
        own = self._task.own_params
        return declared(own) if isinstance(own, ParamsDict) else own or {}


def declared(params: Mapping[str, Any] | None) -> dict[str, Param]:
    """What an author gave as `params`, with each bare default wrapped. Checks nothing."""
    given = params._params if isinstance(params, ParamsDict) else params or {}
    if not isinstance(given, Mapping):
        raise TypeError(f"params must be a dict of names to defaults, not {type(given).__name__}.")
    return {name: v if isinstance(v, Param) else Param(v) for name, v in given.items()}


def compile_params(params: Mapping[str, Any] | None) -> dict[str, ParamSpec]:
    return {name: _compile(name, param) for name, param in declared(params).items()}


def check_keywords(name: str, schema: Mapping[str, Any]) -> None:
    """JSON Schema ignores a keyword that it does not know, so a mistyped one checks nothing."""
    if not schema:
        return
    from jsonschema import Draft7Validator, Draft202012Validator

    known = {
        *Draft7Validator.VALIDATORS,
        *Draft202012Validator.VALIDATORS,
        *_OTHER_KEYWORDS.split(),
    }
    for keyword in schema:
        if keyword not in known and not keyword.startswith(("$", "x-")):
            remedy = suggest(keyword, known, " Use one of JSON Schema's.")
            raise ParamValidationError(f"Param {name!r} has no keyword {keyword!r}.{remedy}")


def compile_task_params(
    of_tasks: Iterable[Mapping[str, Any]], of_dag: Collection[str]
) -> dict[str, ParamSpec]:
    """The params that only tasks declare, which a conf may set too. Each keeps what all agree on.

    A bare default gives only its kind. It is often computed, and would make each load a version.
    """
    found: dict[str, ParamSpec] = {}
    for params in of_tasks:
        given = params._params if isinstance(params, ParamsDict) else params
        for name in (name for name in given if isinstance(name, str) and name not in of_dag):
            spec = ParamSpec(kind_of(given[name]))
            if isinstance(given[name], Param):
                with suppress(ParamValidationError):  # The task says so, when it reads the param.
                    spec = _compile(name, given[name])
            first = found.setdefault(name, spec)
            if spec != first:
                schema = first.schema if spec.schema == first.schema else {}
                found[name] = ParamSpec(schema, description=first.description)
    return found


def kind_of(default: Any) -> dict[str, str]:
    """A keyword that checks nothing, and tells a form which field suits a default it cannot see."""
    kind = _KINDS.get(type(default))
    return {"x-kind": kind} if kind else {}


def validate_conf(params: Mapping[str, ParamSpec], conf: Mapping[str, Any]) -> None:
    """Check the value that each parameter would have in a run with this conf. Name every fault."""
    messages, problems = [], {}
    for name, param in params.items():
        label = f"param {name!r}"
        try:
            if name in conf or param.default is None:
                _validate(label, param.schema, conf.get(name, _NO_DEFAULT))
            elif param.schema and not param.is_secret:
                _validate(label, param.schema, decode(param.default))
        except ParamValidationError as error:
            messages.append(str(error))
            problems[name] = error.problems.get(label, str(error))
    if problems:
        raise ParamValidationError(" ".join(messages), problems)


def _compile(name: str, param: Param) -> ParamSpec:
    if not isinstance(name, str):
        raise ParamValidationError(f"The name of a param must be a string, not {name!r}.")
    schema: dict[str, Any] = {}
    if param.schema:
        schema = json.loads(text := _schema_text(f"param {name!r}", param.schema))
        _validator(f"param {name!r}", text)
    try:
        default = encode(param.value) if param.has_value else None
    except CodecError as error:
        raise ParamValidationError(f"The default of param {name!r} is refused. {error}") from None
    return ParamSpec(schema, default, param.description)


def _validate(label: str, schema: dict[str, Any], value: Any) -> None:
    if value is _NO_DEFAULT:
        message = f"No value for {label}, which has no default. Give it in conf."
        raise ParamValidationError(message, {label: "Give a value."})
    if not schema:
        return
    from jsonschema.exceptions import best_match
    from referencing.exceptions import Unresolvable

    try:
        error = best_match(_validator(label, _schema_text(label, schema)).iter_errors(value))
    except Unresolvable as cause:
        raise ParamValidationError(
            f"The schema of {label} refers to {cause.ref!r}, which is not part of it. "
            "Put the definition under $defs."
        ) from None
    if error is not None:
        place = "".join(f"[{step!r}]" for step in error.absolute_path)
        message = error.message
        if looks_secret(label + place):
            message = message.replace(repr(error.instance), MASK)
        brief = f"{place}: {message}." if place else f"{message}."
        whole = f"Invalid input for {label}{place}: {message}."
        raise ParamValidationError(mask(whole), {label: mask(brief)})


def _schema_text(label: str, schema: dict[str, Any]) -> str:
    try:
        return json.dumps(schema)
    except (TypeError, ValueError) as error:
        raise ParamValidationError(
            f'The schema of {label} must be JSON, as in type="integer": {error}.'
        ) from None


@lru_cache(maxsize=1024)
def _validator(label: str, schema_text: str) -> Any:
    import jsonschema
    from referencing import Registry

    schema = json.loads(schema_text)
    kind = jsonschema.validators.validator_for(schema)
    try:
        kind.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise ParamValidationError(f"The schema of {label} is wrong: {error.message}.") from None
    formats = jsonschema.FormatChecker()
    for name, accepts in _FORMATS.items():
        formats.checks(name, raises=ValueError)(_for_text(accepts))
    # With an empty registry, a `$ref` is never fetched over the network.
    return kind(schema, format_checker=formats, registry=Registry())


def _for_text(accepts: Any) -> Any:
    return lambda value: not isinstance(value, str) or bool(accepts(value))
