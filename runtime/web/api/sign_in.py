"""Handlers for signing in and out, and for making tokens."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated

from msgspec import Struct
from starlette.responses import Response

from runtime.errors import Conflict
from runtime.operations import Operations
from runtime.operations.about import no_project
from runtime.operations.declaring import ANYONE, VIEWER, operation
from runtime.principal import Principal, Role
from runtime.queries.tokens import close_session, find_token, open_session, principal_of
from runtime.web.responses import as_json
from runtime.web.routing import Call


class Me(Struct):
    """Who is asking, and what the pages must know to act for them."""

    name: str
    role: str | None  # For everything.
    projects: dict[str, str]  # The role in each.
    groups: list[str]
    uses_tokens: bool  # Otherwise the host application signs people in and out.
    timezone: str  # In which a date without an offset is read.


class NewToken(Struct):
    """A token that was just made, with its secret."""

    name: str
    role: str
    token: str


@operation(role=VIEWER, about=no_project)
async def me(call: Call) -> Me:
    """Who is asking."""
    assert call.user
    return _me(call, call.user)


@operation(role=ANYONE)
async def sign_in(call: Call, token: str) -> Annotated[Response, Me]:
    """Exchange a token, or the secret of a sign-in link, for a session cookie."""
    access, db = call.app.access, call.operations.session.db
    if not access.uses_tokens:
        raise Conflict("Tokens are not used here. Sign in to the application that this is part of.")
    found = await find_token(db, token.strip())
    secret = found and await open_session(db, found)
    if not (found and secret):
        raise access.stranger()
    response = as_json(_me(call, principal_of(found)))
    access.keep_session(call.request, response, secret)
    return response


@operation(role=VIEWER, about=no_project)
async def sign_out(call: Call) -> Annotated[Response, None]:
    """End this browser's session."""
    if secret := call.app.access.runtime_of(call.request):
        await close_session(call.operations.session.db, secret)
    response = Response(status_code=204)
    call.app.access.keep_session(call.request, response, None)
    return response


async def create_token(
    operations: Operations,
    name: str,
    role: Role,
    projects: Sequence[str] = (),
    days: float | None = None,
) -> NewToken:
    """Make a token. Its secret is in this answer and nowhere else.

    With `projects`, it has the role in those alone.
    """
    secret = await operations.create_token(name, role, projects=projects, days=days)
    return NewToken(name, role, secret)


def _me(call: Call, user: Principal) -> Me:
    timezone = call.app.operations.settings.default_timezone
    roles = dict[str, str](user.projects)
    return Me(user.name, user.role, roles, list(user.groups), call.app.access.uses_tokens, timezone)
