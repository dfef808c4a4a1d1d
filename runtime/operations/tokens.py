"""Operations on API tokens, sign-in links and browser sessions.

They expire by the real time, whatever clock the schedules follow.
"""

from __future__ import annotations

from datetime import datetime
from typing import TYPE_CHECKING

from msgspec import Struct

from runtime.errors import InvalidInput, NotFound, require_name, suggestion
from runtime.operations.base import require_choice
from runtime.operations.declaring import ADMIN, operation
from runtime.principal import ROLES, Principal, Role
from runtime.queries.records import when
from runtime.queries.tokens import issue, remove_token, valid_tokens
from runtime.stores.tables.tokens import TOKEN

if TYPE_CHECKING:
    from runtime.operations import Operations

DAY = 24 * 3600
LONGEST_DAYS = 36_500
LINK_NAME = "sign-in link"
LINK_LIFE = 3600


class TokenView(Struct):
    """A token, sign-in link or browser session, without its secret."""

    name: str
    role: str
    kind: str
    created_at: datetime
    expires_at: datetime | None


@operation(role=ADMIN, audit="create token", detail="{name} ({role})")
async def create_token(
    self: Operations, name: str, role: Role, *, days: float | None = None
) -> str:
    """Make a token and return its secret, which cannot be read again."""
    require_choice("role", role, ROLES)
    if days is not None and not 0 < days <= LONGEST_DAYS:
        raise InvalidInput(f"days is {days!r}. Give more than 0 and at most {LONGEST_DAYS:,}.")
    if require_name("token name", name) == LINK_NAME:
        raise InvalidInput(f"The name {name!r} is kept for sign-in links. Choose another.")
    return await issue(self.session.db, Principal(name, role), "token", days and days * DAY)


@operation(role=ADMIN)
async def create_sign_in_link(self: Operations, base_url: str, role: Role = "admin") -> str:
    """Make an address that signs one browser in, within the next hour."""
    require_choice("role", role, ROLES)
    secret = await issue(self.session.db, Principal(LINK_NAME, role), "link", LINK_LIFE)
    # A browser sends a fragment to no server, so no proxy or access log sees it.
    return f"{base_url.rstrip('/')}/#token={secret}"


@operation(role=ADMIN)
async def list_tokens(self: Operations) -> list[TokenView]:
    """The tokens, unused sign-in links and browser sessions that are valid now."""
    return [
        TokenView(row.name, row.role, row.kind, when(row.created_at), when(row.expires_at))
        for row in await valid_tokens(self.session.db)
    ]


@operation(role=ADMIN, audit="revoke token", detail="{name}")
async def revoke_token(self: Operations, name: str) -> None:
    """End a token, and the browser sessions that were opened with it."""
    db, name = self.session.db, require_name("token name", name)
    if not await remove_token(db, name):
        known = {row.name for row in await db.select(TOKEN)}
        remedy = suggestion(name, known, "See `runtime tokens list`.")
        raise NotFound(f"There is no token {name!r}. {remedy}")


def local_address(host: str, port: int) -> str:
    """Where a browser on the same machine finds a server that listens there."""
    name = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{name}]:{port}" if ":" in name else f"http://{name}:{port}"
