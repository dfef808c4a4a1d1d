"""Operations on API tokens, sign-in links and browser sessions.

They expire by the real time, whatever clock the schedules follow.
"""

from __future__ import annotations

import hashlib
import secrets
import time
from datetime import datetime
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import astuple

from runtime.errors import Conflict, InvalidInput, NotFound, require_name, suggestion
from runtime.operations.base import require_choice
from runtime.operations.declaring import ADMIN, ROLES, Role, operation
from runtime.queries.records import when
from runtime.stores.database import Database
from runtime.stores.tables.tokens import TOKEN, TokenRow

if TYPE_CHECKING:
    from runtime.operations import Operations

DAY = 24 * 3600
LONGEST_DAYS = 36_500
LINK_NAME = "sign-in link"
LINK_LIFE = 3600
SESSION_LIFE = 30 * DAY

UNEXPIRED = "(expires_at IS NULL OR expires_at > ?)"


class TokenView(Struct):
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
    return await _issue(self.session.db, name, role, "token", days and days * DAY)


@operation(role=ADMIN)
async def create_sign_in_link(self: Operations, base_url: str, role: Role = "admin") -> str:
    """Make an address that signs one browser in, within the next hour."""
    require_choice("role", role, ROLES)
    secret = await _issue(self.session.db, LINK_NAME, role, "link", LINK_LIFE)
    # A browser sends a fragment to no server, so no proxy or access log sees it.
    return f"{base_url.rstrip('/')}/#token={secret}"


@operation(role=ADMIN)
async def list_tokens(self: Operations) -> list[TokenView]:
    """The tokens, unused sign-in links and browser sessions that are valid now."""
    clause = f"WHERE {UNEXPIRED} ORDER BY name, created_at"
    return [
        TokenView(row.name, row.role, row.kind, when(row.created_at), when(row.expires_at))
        for row in await self.session.db.select(TOKEN, clause, time.time())
    ]


@operation(role=ADMIN, audit="revoke token", detail="{name}")
async def revoke_token(self: Operations, name: str) -> None:
    """End a token, and the browser sessions that were opened with it."""
    db, name = self.session.db, require_name("token name", name)
    if await db.transact([("DELETE FROM access_token WHERE name = ?", [name])]) == [0]:
        known = {row.name for row in await db.select(TOKEN)}
        remedy = suggestion(name, known, "See `runtime tokens list`.")
        raise NotFound(f"There is no token {name!r}. {remedy}")


def local_address(host: str, port: int) -> str:
    """Where a browser on the same machine finds a server that listens there."""
    name = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{name}]:{port}" if ":" in name else f"http://{name}:{port}"


async def find_token(db: Database, secret: str) -> TokenRow | None:
    return await db.one(TOKEN, f"WHERE digest = ? AND {UNEXPIRED}", _digest(secret), time.time())


async def open_session(db: Database, token: TokenRow) -> str | None:
    """The secret of a new session, or None if the token has gone. A link is used up by it."""
    secret, now = _new_secret(), time.time()
    ends = now + SESSION_LIFE
    if token.kind == "token":
        ends = min(ends, token.expires_at or ends)
        change = (
            "INSERT INTO access_token SELECT ?, name, role, 'session', ?, ? FROM access_token "
            "WHERE digest = ?"
        )
    else:
        change = (
            "UPDATE access_token SET digest = ?, kind = 'session', created_at = ?, expires_at = ? "
            "WHERE digest = ? AND kind = 'link'"
        )
    [changed] = await db.transact([(change, [_digest(secret), now, ends, token.digest])])
    return secret if changed else None


async def close_session(db: Database, secret: str) -> None:
    removal = "DELETE FROM access_token WHERE digest = ? AND kind = 'session'"
    await db.transact([(removal, [_digest(secret)])])


async def _issue(db: Database, name: str, role: str, kind: str, life: float | None) -> str:
    secret, now = _new_secret(), time.time()
    row = TokenRow(_digest(secret), name, role, kind, now, life and now + life)
    _, added = await db.transact(
        [
            ("DELETE FROM access_token WHERE expires_at <= ?", [now]),
            (
                "INSERT INTO access_token VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
                astuple(row),
            ),
        ]
    )
    if not added:
        raise Conflict(f"There is a token {name!r} already. Revoke it, or choose another name.")
    return secret


def _new_secret() -> str:
    return f"rt_{secrets.token_urlsafe(32)}"


def _digest(secret: str) -> str:
    """A secret of 256 random bits cannot be guessed, so a slow hash would add nothing."""
    return hashlib.sha256(secret.encode()).hexdigest()
