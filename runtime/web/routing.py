"""A route is a method, a path and an operation. All else is read from the operation.

Its first parameter is the `Operations`, the `Run` that the path names, or the `Call`. The others
come from the path if that names them, otherwise from the JSON body of a POST or PUT, otherwise
from the query. Its docstring and annotations make the OpenAPI description.
"""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote_to_bytes

from starlette.requests import Request
from starlette.types import Scope

from runtime.errors import InvalidInput
from runtime.operations import Operations
from runtime.operations.declaring import Need, need_of
from runtime.web.parameters import Signature
from runtime.web.responses import Refusal

if TYPE_CHECKING:
    from runtime.principal import Principal
    from runtime.web.app import App

API = "/api/v1"

# Browsers resolve "." and ".." however they are escaped, so these ids are written "~." and "~..".
GUARDED_DOTS = re.compile(r"~+\.\.?")


class NoRoute(Refusal):
    """No route has this method and path."""


@dataclass(slots=True)
class Call:
    """One request and who made it, for a handler that needs more than the operations."""

    app: App
    request: Request
    need: Need  # Of its route.
    user: Principal | None
    operations: Operations  # Acting as the user.

    async def readmitted(self) -> Operations:
        """For a stream: the operations with the roles that the user has now. It may refuse."""
        user = await self.app.access.admit(self.request, self.need)
        return self.operations.acting_as(user) if user else self.operations

    @property
    def _operations(self) -> Operations:
        """Where `@operation` looks for them."""
        return self.operations


@dataclass
class Route:
    """One address of the API, and how its form differs from the operation's, if it does."""

    method: str
    path: str  # Under `API`, as in "/dags/{dag_id}".
    operation: Callable[..., Any]
    _: KW_ONLY
    via: Callable[..., Awaitable[Any]] | None = None  # Called in its place, with other arguments.
    answer: Callable[[Any], Any] | None = None  # Reshapes the result.
    withheld: str | None = None  # A parameter that a request may not set.
    alias: str | None = None  # The OpenAPI operationId, if not the handler's name.
    media_type: str = "application/json"  # Any other is for a handler that returns a `Response`.
    stops_if_left: bool = False  # A read that may be long, and ends when its client hangs up.
    prefix: str = API

    def __post_init__(self) -> None:
        self.need = need_of(self.operation)
        self.role = self.need.role
        self.handler = self.via or self.operation

    @property
    def address(self) -> str:
        return self.prefix + self.path

    @cached_property
    def names(self) -> list[str]:
        return re.findall(r"{(\w+)}", self.path)

    @cached_property
    def signature(self) -> Signature:
        return Signature(
            self.handler,
            self.names,
            has_body=self.method in ("POST", "PUT"),
            answer=self.answer,
            withheld=self.withheld,
        )


@dataclass
class Router:
    """A tree of path segments. They are matched before `%2F` can be taken for a separator."""

    routes: dict[str, Route] = field(default_factory=dict)
    below: dict[str | None, Router] = field(default_factory=dict)  # None matches any segment.

    def add(self, routes: Iterable[Route]) -> None:
        for route in routes:
            node = self
            for part in route.address.split("/")[1:]:
                node = node.below.setdefault(None if part[0] == "{" else part, Router())
            if node.routes.setdefault(route.method, route) is not route:
                raise ValueError(f"{route.method} {route.address} is routed twice.")

    def find(self, method: str, segments: list[str]) -> tuple[Route, dict[str, str]]:
        """A fixed segment wins, unless only a name in its place leads to such a route."""
        reached: list[tuple[Router, list[str]]] = [(self, [])]
        for segment in segments:
            name = segment[1:] if GUARDED_DOTS.fullmatch(segment) else segment
            reached = [
                (node.below[key], values if key else [*values, name])
                for node, values in reached
                for key in (segment, None)
                if key in node.below
            ]
        for node, values in reached:
            if route := node.routes.get("GET" if method == "HEAD" else method):
                return route, dict(zip(route.names, values, strict=True))
        if allowed := ", ".join(each for node, _ in reached for each in node.routes):
            raise NoRoute(405, f"This address takes {allowed}, not {method}.", {"allow": allowed})
        raise NoRoute(404, f"There is nothing at this address. See {API}/openapi.json.")


def segments_of(scope: Scope) -> list[str]:
    """The decoded parts of the path, after the prefix that the application is mounted under."""
    prefix = scope.get("root_path", "").rstrip("/")
    skipped = 1 + (prefix.count("/") if f"{scope['path']}/".startswith(f"{prefix}/") else 0)
    if not (raw := scope.get("raw_path")):
        return list(scope["path"].split("/")[skipped:])
    try:
        return [unquote_to_bytes(part).decode() for part in raw.split(b"/")[skipped:]]
    except UnicodeDecodeError:
        raise InvalidInput("The path is not UTF-8. Percent-encode each id as UTF-8.") from None
