"""Operations on API tokens, sign-in links and browser sessions.

They expire by the real time, whatever clock the schedules follow.
"""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING

from msgspec import Struct

from runtime.errors import Conflict, InvalidInput, NotFound, require_name, suggestion
from runtime.operations.about import no_project
from runtime.operations.base import require_choice, require_project
from runtime.operations.declaring import ADMIN, operation
from runtime.principal import LINK_NAME, ROLES, TOKEN_MARK, Principal, Role, highest
from runtime.queries.records import when
from runtime.queries.tokens import PERSON, issue, principal_of, remove_token, valid_tokens
from runtime.stores.tables.tokens import TOKEN, TokenRow

if TYPE_CHECKING:
    from runtime.operations import Operations

DAY = 24 * 3600
LONGEST_DAYS = 36_500
LINK_LIFE = 3600


class TokenView(Struct):
    """A token, sign-in link or browser session, without its secret."""

    name: str
    role: str | None  # For everything or, if it has none, its highest in a project.
    kind: str
    created_at: datetime
    expires_at: datetime | None
    projects: dict[str, Role] = {}


@operation(role=ADMIN, about=no_project)
async def create_token(
    self: Operations,
    name: str,
    role: Role,
    *,
    projects: Sequence[str] = (),
    days: float | None = None,
) -> str:
    """Make a token and return its secret, which cannot be read again.

    With `projects`, it has the role in those alone. They need not have a DAG yet.
    """
    require_choice("role", role, ROLES)
    if days is not None and not 0 < days <= LONGEST_DAYS:
        raise InvalidInput(f"days is {days!r}. Give more than 0 and at most {LONGEST_DAYS:,}.")
    if require_name("token name", name) == LINK_NAME:
        raise InvalidInput(f"The name {name!r} is kept for sign-in links. Choose another.")
    if name.startswith(TOKEN_MARK):
        raise InvalidInput(f"Every token's name is shown after {TOKEN_MARK!r}. Leave that out.")
    names = sorted(set(map(require_project, [projects] if isinstance(projects, str) else projects)))
    for project in tuple(names) or (None,):
        self._principal.require(ADMIN, project)
    db = self.session.db
    holder = Principal(name, None if names else role, dict.fromkeys(names, role))
    # Its actions would pass for those of the other holder, and be revoked with them.
    others = (row for row in await valid_tokens(db) if row.name == name and row.kind != PERSON)
    if not all(_is_under(self, row) for row in others):
        raise Conflict(f"The name {name!r} is in use. Choose another.")
    secret = await issue(db, holder, "token", days and days * DAY)
    where = f" in {', '.join(names)}" if names else ""
    await self._audit("create token", f"{name} ({role}{where})")
    return secret


def _is_under(self: Operations, token: TokenRow) -> bool:
    """Whether the principal could have made it."""
    holder, scope = principal_of(token), self._principal.scope(ADMIN)
    is_by_project = bool(holder.projects) and not (holder.role or holder.groups)
    return scope.is_everything or (is_by_project and all(map(scope.has_project, holder.projects)))


def _view(row: TokenRow) -> TokenView:
    holder, times = principal_of(row), (when(row.created_at), when(row.expires_at))
    role = holder.role or highest(*holder.projects.values())
    return TokenView(row.name, role, row.kind, *times, dict(holder.projects))


@operation(role=ADMIN)
async def create_sign_in_link(self: Operations, base_url: str, role: Role = "admin") -> str:
    """Make an address that signs one browser in, within the next hour."""
    require_choice("role", role, ROLES)
    secret = await issue(self.session.db, Principal(LINK_NAME, role), "link", LINK_LIFE)
    # A browser sends a fragment to no server, so no proxy or access log sees it.
    return f"{base_url.rstrip('/')}/#token={secret}"


@operation(role=ADMIN, about=no_project)
async def list_tokens(self: Operations) -> list[TokenView]:
    """The tokens, unused sign-in links and browser sessions that are valid now."""
    return [_view(row) for row in await valid_tokens(self.session.db) if _is_under(self, row)]


@operation(role=ADMIN, about=no_project, audit="revoke token", detail="{name}")
async def revoke_token(self: Operations, name: str) -> None:
    """End a token and the browser sessions that were opened with it, or a person's sessions.

    If a token and a person have the name, both end. `token:NAME` is the token alone.
    """
    db, name = self.session.db, require_name("token name", name)
    rows = await db.select(TOKEN)
    beyond = {principal_of(row).actor for row in rows if not _is_under(self, row)}
    theirs = [row for row in rows if principal_of(row).actor not in beyond]
    named = {
        (row.name, row.kind == PERSON)
        for row in theirs
        if name in (row.name, principal_of(row).actor)
    }
    if not any([await remove_token(db, each, of_person=is_person) for each, is_person in named]):
        known = {row.name for row in theirs}
        remedy = suggestion(name, known, "See `runtime tokens list`.")
        raise NotFound(f"There is no token {name!r}. {remedy}")


def local_address(host: str, port: int) -> str:
    """Where a browser on the same machine finds a server that listens there."""
    name = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{name}]:{port}" if ":" in name else f"http://{name}:{port}"
