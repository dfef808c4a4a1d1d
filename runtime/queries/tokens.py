"""Keeps tokens, sign-in links and browser sessions, as digests of their secrets."""

from __future__ import annotations

import base64
import hashlib
import json
import secrets
import time
from typing import cast

from msgspec.structs import astuple, replace

from runtime.errors import Conflict
from runtime.principal import LINK_NAME, Principal, Role
from runtime.stores.database import Database
from runtime.stores.dialect import marks
from runtime.stores.keys import Key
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
            "INSERT INTO access_token "
            "SELECT ?, name, role, 'session', ?, ?, projects, member_of, refresh_token, renewed_at "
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


async def claim_renewal(db: Database, secret: str, session: TokenRow) -> str | None:
    """Its refresh token, unless another process has taken this turn."""
    claim = "UPDATE access_token SET renewed_at = ? WHERE digest = ? AND renewed_at = ?"
    [is_ours] = await db.transact([(claim, [time.time(), session.digest, session.renewed_at])])
    found = _key_of(secret).decrypt(session.refresh_token or b"") if is_ours else None
    return found.decode() if found else None


async def renew_session(
    db: Database, secret: str, refresh_token: str, person: Principal | None
) -> None:
    """With no `person`, the provider has said nothing new of them."""
    changes: dict[str, object] = {"refresh_token": _key_of(secret).encrypt(refresh_token.encode())}
    changes |= _grants(person) if person else {}
    change = f"UPDATE access_token SET {', '.join(f'{name} = ?' for name in changes)}"
    await db.transact([(f"{change} WHERE digest = ?", [*changes.values(), _digest(secret)])])


async def issue(
    db: Database,
    principal: Principal,
    kind: str,
    life: float | None,
    refresh_token: str | None = None,
) -> str:
    secret, now = _new_secret(), time.time()
    name = principal.name
    row = TokenRow(_digest(secret), name, "", kind, now, life and now + life)
    row = replace(row, **_grants(principal))
    if refresh_token:
        row.refresh_token, row.renewed_at = _key_of(secret).encrypt(refresh_token.encode()), now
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


def _grants(principal: Principal) -> dict[str, str | None]:
    return {
        "role": principal.role or "",
        "projects": json.dumps(dict(principal.projects)) if principal.projects else None,
        "member_of": json.dumps(list(principal.groups)) if principal.groups else None,
    }


def _key_of(secret: str) -> Key:
    """Only the browser has the secret, so the database alone opens nothing."""
    raw = hashlib.sha256(b"refresh token " + secret.encode()).digest()
    return Key(base64.b64encode(raw).decode(), "A session's key")


def _new_secret() -> str:
    return f"rt_{secrets.token_urlsafe(32)}"


def _digest(secret: str) -> str:
    """A secret of 256 random bits cannot be guessed, so a slow hash would add nothing."""
    return hashlib.sha256(secret.encode()).hexdigest()
