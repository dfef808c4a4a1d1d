"""Keeps tokens, sign-in links and browser sessions, as digests of their secrets."""

from __future__ import annotations

import hashlib
import json
import secrets
import time
from typing import cast

from msgspec.structs import astuple

from runtime.errors import Conflict
from runtime.principal import LINK_NAME, Principal, Role
from runtime.stores.database import Database
from runtime.stores.dialect import marks
from runtime.stores.tables.tokens import TOKEN, TokenRow

SESSION_LIFE = 30 * 24 * 3600
PERSON = "person"
"""The kind of a session that a provider vouched for."""
UNEXPIRED = "(expires_at IS NULL OR expires_at > ?)"


async def valid_tokens(db: Database) -> list[TokenRow]:
    return await db.select(TOKEN, f"WHERE {UNEXPIRED} ORDER BY name, created_at", time.time())


async def remove_token(db: Database, name: str, *, of_person: bool) -> bool:
    """With its sessions. `of_person` says whose: a person and a token may have the same name."""
    removal = f"DELETE FROM access_token WHERE name = ? AND kind {'=' if of_person else '<>'} ?"
    return await db.transact([(removal, [name, PERSON])]) != [0]


async def find_token(db: Database, secret: str) -> TokenRow | None:
    return await db.one(TOKEN, f"WHERE digest = ? AND {UNEXPIRED}", _digest(secret), time.time())


def principal_of(token: TokenRow) -> Principal:
    role = cast("Role | None", token.role or None)
    groups = tuple(json.loads(token.member_of or "[]"))
    is_token = token.kind != PERSON and token.name != LINK_NAME
    return Principal(token.name, role, json.loads(token.projects or "{}"), groups, is_token)


async def open_session(db: Database, token: TokenRow) -> str | None:
    """The secret of a new session, or None if the token has gone. A link is used up by it."""
    secret, now = _new_secret(), time.time()
    ends = now + SESSION_LIFE
    if token.kind == "token":
        ends = min(ends, token.expires_at or ends)
        change = (
            "INSERT INTO access_token SELECT ?, name, role, 'session', ?, ?, projects, member_of "
            "FROM access_token WHERE digest = ?"
        )
    else:
        change = (
            "UPDATE access_token SET digest = ?, kind = 'session', created_at = ?, expires_at = ? "
            "WHERE digest = ? AND kind = 'link'"
        )
    [changed] = await db.transact([(change, [_digest(secret), now, ends, token.digest])])
    return secret if changed else None


async def close_session(db: Database, secret: str) -> None:
    removal = "DELETE FROM access_token WHERE digest = ? AND kind IN ('session', ?)"
    await db.transact([(removal, [_digest(secret), PERSON])])


async def issue(db: Database, principal: Principal, kind: str, life: float | None) -> str:
    secret, now = _new_secret(), time.time()
    name = principal.name
    row = TokenRow(_digest(secret), name, principal.role or "", kind, now, life and now + life)
    row.projects = json.dumps(dict(principal.projects)) if principal.projects else None
    row.member_of = json.dumps(list(principal.groups)) if principal.groups else None
    _, added = await db.transact(
        [
            ("DELETE FROM access_token WHERE expires_at <= ?", [now]),
            (
                f"INSERT INTO access_token VALUES ({marks(len(TOKEN.columns))}) "
                "ON CONFLICT DO NOTHING",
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
