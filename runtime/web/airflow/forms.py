"""How a request to Airflow's API is read, and how its answers and errors are written."""

from __future__ import annotations

import inspect
import re
import typing
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import cached_property
from http import HTTPStatus
from typing import Any, ClassVar

import msgspec
from msgspec import Struct
from starlette.requests import Request
from starlette.responses import Response

from runtime.errors import InvalidInput
from runtime.operations import Operations
from runtime.operations.run import Run
from runtime.sdk.masking import mask_value
from runtime.web.parameters import Signature, read_body
from runtime.web.responses import FREE_TEXT, Refusal, as_json, encode, problem_of
from runtime.web.routing import NoRoute, Route

ROOT = "airflow"
PREFIXES = {2: f"/{ROOT}/api/v1", 3: f"/{ROOT}/api/v2"}

RENAMED = {
    "only_active": "exclude_stale",
    "page_limit": "limit",
    "page_offset": "offset",
    "states": "state",
    "dataset_id": "asset_id",
    "execution_date": "logical_date",
    "execution_date_gte": "logical_date_gte",
    "execution_date_lte": "logical_date_lte",
}
"""Other names that Airflow has for one parameter, in another version or on another route."""

IDLE: dict[str, tuple[Any, ...]] = {
    "only_new": (False,),
    "prevent_running_task": (False,),
    "reset_dag_runs": (True,),
    "include_subdags": (False, True),  # There are none.
    "include_parentdag": (False, True),
}
"""The values, besides null, with which an unsupported field asks for nothing."""

TEXT = FREE_TEXT | {"doc_md", "stack_trace", "owners", "dag_display_name", "task_display_name"}
TEXT |= {"timetable_summary", "timetable_description", "schedule_interval"}
USERS_OWN = ("conf", "value", "extra")  # These come masked, and their keys are not our fields.

_BOUND = re.compile(r"(\w+)_(gte|gt|lte|lt)")
_PATTERN = re.compile(r"(\w+?)_(prefix_)?pattern")
_TESTS = {"gte": ">=", "gt": ">", "lte": "<=", "lt": "<"}


class Malformed(InvalidInput):
    """A value of the wrong type, or a missing one. Airflow 3 answers these with 422."""

    def __init__(self, place: str, error: msgspec.ValidationError) -> None:
        super().__init__(f"The {place} is wrong: {error}.")
        named = re.search(r"`\$\.(\w+)|field `(\w+)`", str(error))
        self.location = [place, *filter(None, named.groups() if named else ())]


class Given(Struct, kw_only=True):
    """A request's query or body. What it has no field for is refused by name."""

    bounded: ClassVar[tuple[str, ...]] = ()
    """What takes `NAME_gte`, `_gt`, `_lte` and `_lt`."""
    searched: ClassVar[tuple[str, ...]] = ()
    """What takes `NAME_pattern` and `NAME_prefix_pattern`."""

    _bounds: list[tuple[str, str, float | str]] = []
    _patterns: list[tuple[str, list[str]]] = []  # With SQL's wildcards. One of the list must fit.


class AirflowSignature(Signature):
    """Beside the path's names, a handler may take `major`, `accept`, a `query` and a `body`."""

    def __init__(self, handler: Callable[..., Any], in_path: list[str], major: int) -> None:
        self._hints = typing.get_type_hints(handler, localns={"Operations": Operations})
        self._major = major
        self.subject = self._hints[next(iter(inspect.signature(handler).parameters))]
        self.result = self._hints["return"]
        self.path = msgspec.defstruct(
            "Path", [(name, _index_or_text(self._hints.get(name))) for name in in_path]
        )

    async def read(self, request: Request, path: dict[str, str], limit: int) -> dict[str, Any]:
        try:
            arguments = msgspec.structs.asdict(msgspec.convert(path, self.path, strict=False))
        except msgspec.ValidationError:  # Such as "links" in the place of a map index.
            raise NoRoute(404, "") from None
        _refuse_nul(path)
        if self.subject is Run and "~" in (path["dag_id"], path["run_id"]):
            raise InvalidInput("`~` for every DAG or run is not supported on this route. Name one.")
        hints, query = self._hints, request.query_params
        given: dict[str, Any] = {name: query.getlist(name) for name in query}
        mask = _listed(given.pop("update_mask", [])) if request.method == "PATCH" else []
        shape = hints.get("query", Given)
        found = {"major": self._major, "query": _convert(given, shape, "query")}
        found["accept"] = request.headers.get("accept", "")
        if "body" in hints:
            body = await read_body(request, limit)
            found["body"] = _convert(_masked_by(mask, body, hints["body"]), hints["body"], "body")
        return arguments | {name: value for name, value in found.items() if name in hints}


class AirflowRoute(Route):
    """A route of Airflow's API, which has the role of the operation that it translates to."""

    def __init__(
        self,
        major: int,
        method: str,
        path: str,
        operation: Callable[..., Any],
        via: Callable[..., Any],
        *,
        status: int = 200,
        prefix: str | None = None,
    ) -> None:
        self.major, self._status = major, status
        where = prefix or PREFIXES[major]
        super().__init__(method, path, operation, via=via, answer=self._written, prefix=where)

    @cached_property
    def signature(self) -> Signature:
        return AirflowSignature(self.handler, self.names, self.major)

    def _written(self, result: Any) -> Response:
        if isinstance(result, Response):
            return result
        return as_json(_shown(result, self.major), self._status)


def as_airflow_error(request: Request, error: Exception, *, is_trusted: bool) -> Response:
    if isinstance(error, NoRoute):
        asked = f"{request.method} {request.url.path:.300}"
        message = f"{asked} is not supported. The manual lists the routes of Airflow that are."
        error = Refusal(error.status_code, message, error.headers)
    status, problem, headers = problem_of(error, is_trusted=is_trusted)
    status = 409 if status == 412 else status  # Only making what exists names a revision.
    if PREFIXES[2] in request.url.path:
        title = HTTPStatus(status).phrase
        body = {"type": "about:blank", "title": title, "status": status, "detail": problem.message}
        return Response(encode(body), status, headers, "application/problem+json")
    if isinstance(error, Malformed):
        fault = {"type": "value_error", "loc": error.location, "msg": problem.message}
        return as_json({"detail": [fault]}, 422)
    return as_json({"detail": problem.message}, status, headers)


def _index_or_text(hint: Any) -> Any:
    return typing.Annotated[int, msgspec.Meta(ge=-1, lt=2**53)] if hint is int else str


def _masked_by(mask: list[str], body: dict[str, Any], shape: type[Given]) -> dict[str, Any]:
    for name in mask:
        if name not in shape.__struct_fields__ or name not in body:
            raise InvalidInput(f"update_mask names {name!r:.80}, which this body cannot change.")
    return {name: body[name] for name in mask} if mask else body


def _convert(given: Mapping[str, Any], shape: type[Given], place: str) -> Given:
    _refuse_nul(given)
    fields = {each.name: each.type for each in msgspec.structs.fields(shape) if each.name[0] != "_"}
    values: dict[str, Any] = {"_bounds": [], "_patterns": []}
    for asked, value in given.items():
        name = asked if asked in fields else RENAMED.get(asked, asked)
        if place == "query":
            value = _listed(value) if "list[" in str(fields.get(name)) else value[-1]
        bound, pattern = _BOUND.fullmatch(name), _PATTERN.fullmatch(name)
        if name in fields:
            values[name] = value
        elif value is None or value in IDLE.get(name, ()):
            continue
        elif bound and bound[1] in shape.bounded:
            values["_bounds"].append((bound[1], _TESTS[bound[2]], value))
        elif pattern and pattern[1] in shape.searched:
            values["_patterns"].append((pattern[1], _likes(str(value), bool(pattern[2]))))
        else:
            kind = "query parameter" if place == "query" else "field"
            known = [*fields, *(f"{each}_gte and the like" for each in shape.bounded)]
            known += [f"{each}_pattern" for each in shape.searched]
            raise InvalidInput(
                f"The {kind} {asked!r:.80} is not supported. Leave it out. "
                f"This route takes {', '.join(known) or 'none'}."
            )
    try:
        return msgspec.convert(values, shape, strict=False)
    except msgspec.ValidationError as error:
        raise Malformed(place, error) from None


def _listed(values: list[str]) -> list[str]:
    return [part for value in values for part in value.split(",") if part]


def _likes(pattern: str, is_prefix: bool) -> list[str]:
    terms = [term.strip() for term in pattern.split("|") if term.strip()]
    if pattern == "~" or not terms:
        return ["%"]
    return [f"{term}%" if is_prefix else f"%{term}%" for term in terms]


def _refuse_nul(given: Mapping[str, Any]) -> None:
    for name, value in given.items():
        if any("\0" in str(each) for each in (value if isinstance(value, list) else [value])):
            raise InvalidInput(f"{name!r:.80} holds a NUL character. Remove it.")


def _shown(value: Any, major: int, name: str = "") -> Any:
    """With free text masked, and times as that version writes them."""
    if name in USERS_OWN:
        return value
    if name in TEXT:
        return mask_value(value)
    if isinstance(value, dict):
        return {key: _shown(each, major, key) for key, each in value.items()}
    if isinstance(value, list):
        return [_shown(each, major) for each in value]
    return value.isoformat() if major == 2 and isinstance(value, datetime) else value
