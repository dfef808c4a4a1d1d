"""The table of what opens the API: tokens, sign-in links and browser sessions."""

from __future__ import annotations

from runtime.stores.table import Index, Row, Table


class TokenRow(Row):
    """An access token's digest and role. The token itself is not kept."""

    digest: str  # Of the secret, which is never stored.
    name: str  # A session has the name of what it was opened with.
    role: str  # For everything. Empty if it has none.
    kind: str  # token, link, session, or person for a session from single sign-on
    created_at: float
    expires_at: float | None = None
    projects: str | None = None  # A JSON object, with the role in each.
    member_of: str | None = None  # A JSON array of groups.
    refresh_token: bytes | None = None  # The provider's, encrypted under the session's secret.
    renewed_at: float | None = None  # When the provider was last asked about the person.


TOKEN = Table(
    "access_token", TokenRow, ("digest",), (Index("token_name", ("name",), "kind = 'token'", True),)
)

TABLES = (TOKEN,)
