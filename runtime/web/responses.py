"""The form of every answer: JSON, errors, and the headers that confine a browser."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from operator import is_not
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response

from runtime.errors import (
    Changed,
    Conflict,
    InvalidInput,
    NotAllowed,
    NotFound,
    NotRunning,
    OperationError,
)
from runtime.sdk.masking import mask
from runtime.stores.errors import BatchRefused, StoreError

POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "font-src 'self'; connect-src 'self'; base-uri 'self'; form-action 'self'; "
    "frame-ancestors 'none'"
)
GUARDS = [
    (b"content-security-policy", POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"cross-origin-resource-policy", b"same-origin"),
]

CODES = {
    400: "invalid_input",
    401: "unauthenticated",
    403: "forbidden",
    404: "not_found",
    405: "method_not_allowed",
    409: "conflict",
    412: "changed",
    413: "too_large",
    500: "internal",
    503: "unavailable",
}

# The first that fits decides.
STATUSES: tuple[tuple[type[Exception], int], ...] = (
    (InvalidInput, 400),
    (NotAllowed, 403),
    (NotFound, 404),
    (Changed, 412),
    (Conflict, 409),
    (NotRunning, 503),
    (OperationError, 409),
    (BatchRefused, 400),
    (StoreError, 503),
    (ClientDisconnect, 400),
)

FREE_TEXT = frozenset(
    {"error", "traceback", "message", "note", "reason", "text", "detail", "rendered_map_index"}
    | {"description", "display_name", "label", "labels", "owner", "schedule", "tags", "tooltip"}
)

log = logging.getLogger("runtime")
encode = msgspec.json.Encoder().encode


class Refusal(HTTPException):
    """An error that exists only in HTTP."""


class Problem(Struct, omit_defaults=True):
    """What is wrong with a request."""

    code: str
    message: str
    fields: dict[str, str] = {}  # What is wrong with each param, by its name.


class ErrorBody(Struct):
    """The body of every answer that is an error."""

    error: Problem


def as_json(value: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(encode(value), status, headers, "application/json")


def hide_secrets(result: Any) -> Any:
    """The result with its free text masked. Ids stay whole, even if spelled like a password."""
    if isinstance(result, list | tuple) and result and isinstance(result[0], Struct):
        items = [hide_secrets(item) for item in result]
        return items if any(map(is_not, items, result)) else result
    if not isinstance(result, Struct):
        return result
    changed = {}
    for name in result.__struct_fields__:
        if (value := getattr(result, name)) and isinstance(value, str | list | tuple | Struct):
            shown = _masked(value) if name in FREE_TEXT else hide_secrets(value)
            if shown is not value:
                changed[name] = shown
    return replace(result, **changed) if changed else result


def _masked(value: Any) -> Any:
    if isinstance(value, str):
        return mask(value)
    return [*map(_masked, value)] if isinstance(value, list | tuple) else hide_secrets(value)


def as_error(error: Exception, *, is_trusted: bool) -> Response:
    status, problem, headers = problem_of(error, is_trusted=is_trusted)
    return as_json(ErrorBody(problem), status, headers)


def problem_of(
    error: Exception, *, is_trusted: bool
) -> tuple[int, Problem, Mapping[str, str] | None]:
    """What is wrong with the server itself is told only to one who is signed in."""
    headers, message = None, str(error)
    if isinstance(error, HTTPException):  # Ours, or one from the host's `auth` function.
        status, headers, message = error.status_code, error.headers, str(error.detail)
    else:
        status = next((status for kind, status in STATUSES if isinstance(error, kind)), 500)
    if status == 500:
        log.error("A request failed.", exc_info=error)
        message = "The request failed on an error in the server. Its log has the cause."
    elif status == 503 and not is_trusted:
        message = "The runtime or its database is unavailable. See /health."
    fields = error.fields if isinstance(error, InvalidInput) else {}
    return status, Problem(CODES.get(status, "error"), mask(message), fields), headers
