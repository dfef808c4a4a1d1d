"""The table of what opens the API: tokens, sign-in links and browser sessions."""

from __future__ import annotations

from runtime.stores.table import Index, Row, Table


class TokenRow(Row):
    """An access token's digest and role. The token itself is not kept."""

    digest: str  # Of the secret, which is never stored.
    name: str  # A session has the name of what it was opened with.
    role: str
    kind: str  # token, link or session
    created_at: float
    expires_at: float | None = None


TOKEN = Table(
    "access_token", TokenRow, ("digest",), (Index("token_name", ("name",), "kind = 'token'", True),)
)

TABLES = (TOKEN,)
