"""Asks the provider now and then whether a session's person may still be here."""

from __future__ import annotations

import logging
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from runtime.operations import Operations
from runtime.queries import tokens
from runtime.stores.tables.tokens import TokenRow
from runtime.web.oidc.people import person_from
from runtime.web.responses import Refusal

if TYPE_CHECKING:
    from runtime.web.oidc.provider import Provider

ASK_EVERY = 300.0

log = logging.getLogger("runtime")


async def renewed(
    operations: Operations,
    provider: Callable[[], Awaitable[Provider]],
    secret: str,
    session: TokenRow,
) -> TokenRow | None:
    """The session as it now is, or None if it has ended. It outlasts a provider that is away."""
    db = operations.session.db
    is_due = session.refresh_token and time.time() - (session.renewed_at or 0) >= ASK_EVERY
    # A refresh token may be good for one use, so of several processes only one must ask.
    if not (is_due and (refresh_token := await tokens.claim_renewal(db, secret, session))):
        return session
    try:
        claims, refresh_token = await (await provider()).renew(refresh_token)
        person = claims and person_from(claims, operations.settings)
        if person and person.name != session.name:
            raise Refusal(403, "The provider now knows them by another name.")
    except Refusal as refusal:
        if refusal.status_code != 403:
            return session
        log.warning("The session of %r has ended: %r", session.name, refusal.detail)
        await tokens.close_session(db, secret)
        return None
    await tokens.renew_session(db, secret, refresh_token, person or None)
    return await tokens.find_token(db, secret)
