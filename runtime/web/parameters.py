"""Turns a request's path, query and body into a handler's arguments, or refuses it by name."""

from __future__ import annotations

import functools
import inspect
import operator
import typing
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import date, datetime
from types import UnionType
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from starlette.requests import Request

from runtime.errors import InvalidInput, suggestion
from runtime.operations import Operations
from runtime.operations.run import Run
from runtime.web.responses import Refusal

RUN_NAME = ("dag_id", "run_id")
DATE_HELP = (
    "An ISO 8601 date or time. With no offset, it is read in the default time zone or, if it "
    "bounds one DAG's logical dates, in that DAG's."
)

# What both databases can be asked about.
WIRE_TYPES: dict[Any, Any] = {
    int: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)],
    datetime: Annotated[str, Meta(description=DATE_HELP, examples=["2025-01-31T06:30:00Z"])],
}

Field = tuple[str, Any] | tuple[str, Any, Any]


class Signature:
    """What a handler takes and returns, as msgspec types."""

    def __init__(
        self,
        handler: Callable[..., Any],
        in_path: list[str],
        *,
        has_body: bool,
        answer: Callable[[Any], Any] | None,
        withheld: str | None,
    ) -> None:
        hints = typing.get_type_hints(
            handler, localns={"Operations": Operations, "Run": Run}, include_extras=True
        )
        first, *rest = inspect.signature(handler).parameters.values()
        self.subject = hints.get(first.name, Run)  # Only a method leaves it unannotated.
        self.result = (typing.get_type_hints(answer) if answer else hints)["return"]
        fields = {
            each.name: _field(each, hints[each.name]) for each in rest if each.name != withheld
        }
        if self.subject is Run:
            fields |= {name: (name, str) for name in RUN_NAME}
        title = handler.__name__.title().replace("_", "")
        self.path = _struct(f"{title}Path", [fields.pop(name)[:2] for name in in_path])
        self.query = _struct(f"{title}Query", [] if has_body else list(fields.values()))
        self.body = _struct(f"{title}Body", list(fields.values())) if has_body else None

    async def read(self, request: Request, path: dict[str, str], limit: int) -> dict[str, Any]:
        """`limit` bounds the body, in bytes."""
        arguments = _convert(path, self.path, "path parameter")
        arguments |= _convert(_query(request), self.query, "query parameter")
        if self.body:
            arguments |= _convert(await read_body(request, limit), self.body, "field")
        return arguments


def _field(parameter: inspect.Parameter, hint: Any) -> Field:
    is_union = typing.get_origin(hint) in (UnionType, typing.Union)
    kinds = list(typing.get_args(hint)) if is_union else [hint]
    if datetime in kinds:  # The operations read the text, since they know the default time zone.
        kinds = [kind for kind in kinds if kind not in (date, str)]
    if Sequence[str] in kinds:  # One name in place of a list is a convenience of Python's.
        kinds = [kind for kind in kinds if kind is not str]
    wire = functools.reduce(operator.or_, (WIRE_TYPES.get(kind, kind) for kind in kinds))
    if parameter.default is parameter.empty:
        return (parameter.name, wire, None) if type(None) in kinds else (parameter.name, wire)
    return parameter.name, wire, parameter.default


def _struct(name: str, fields: list[Field]) -> type[Struct]:
    return msgspec.defstruct(name, fields, kw_only=True, forbid_unknown_fields=True)


def _query(request: Request) -> dict[str, str]:
    given: dict[str, str] = {}
    for name, value in request.query_params.multi_items() if request.scope["query_string"] else ():
        if name in given:
            raise InvalidInput(f"The query parameter {name!r:.80} is given twice. Give it once.")
        given[name] = value
    return given


async def read_body(request: Request, limit: int) -> dict[str, Any]:
    data = bytearray()
    async for chunk in request.stream():
        data += chunk
        if len(data) > limit:
            remedy = "Send less, or raise the max_conf_size setting."
            raise Refusal(413, f"The body is over the limit of {limit:,} bytes. {remedy}")
    try:
        return msgspec.json.decode(data.decode("utf-8-sig") or "{}", type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InvalidInput(f"The body must be a JSON object in UTF-8: {error}.") from None


def _convert(given: Mapping[str, Any], shape: type[Struct], kind: str) -> dict[str, Any]:
    for name, value in given.items():
        _require_known(name, shape.__struct_fields__, kind)
        if isinstance(value, str) and "\0" in value:
            raise InvalidInput(f"The {kind} {name!r} holds a NUL character. Remove it.")
    try:
        # Only a body has types of its own: all else arrives as text.
        return msgspec.structs.asdict(msgspec.convert(given, shape, strict=kind == "field"))
    except msgspec.ValidationError as error:
        raise InvalidInput(f"A {kind} is wrong: {error}.") from None


def _require_known(name: str, known: Collection[str], kind: str) -> None:
    if name not in known:
        otherwise = f"It takes {', '.join(known) or 'none'}."
        remedy = suggestion(name[:80], known, otherwise)
        raise InvalidInput(f"This request has no {kind} {name!r:.80}. {remedy}")
