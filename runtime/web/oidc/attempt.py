"""A sign-in that is under way. Only its browser holds it, so any process can finish it."""

from __future__ import annotations

import hmac
import secrets
from base64 import urlsafe_b64encode
from typing import NamedTuple
from urllib.parse import quote, unquote

from starlette.requests import Request

COOKIE = "runtime_sign_in_"
LONGEST_PAGE = 2000  # A cookie holds 4,096 bytes.


class Attempt(NamedTuple):
    """The state, the nonce and PKCE's verifier follow from its secret, and none from another."""

    secret: str
    page: str  # The one that was asked for, relative to the address of the pages.

    @classmethod
    def begin(cls, page: str) -> Attempt:
        return cls(secrets.token_urlsafe(32), page if len(quote(page)) <= LONGEST_PAGE else "")

    @classmethod
    def answered_by(cls, request: Request) -> Attempt | None:
        """This browser's attempt with the state that the callback names."""
        state = request.query_params.get("state", "")
        secret, _, page = request.cookies.get(_cookie_name(state), "").partition(".")
        attempt = cls(secret, unquote(page))
        is_same = secret and hmac.compare_digest(attempt.state.encode(), state.encode())
        return attempt if is_same else None

    @property
    def cookie_name(self) -> str:
        return _cookie_name(self.state)

    @property
    def cookie_value(self) -> str:
        return f"{self.secret}.{quote(self.page, safe='')}"

    @property
    def state(self) -> str:
        return self._derived(b"state")

    @property
    def nonce(self) -> str:
        return self._derived(b"nonce")

    @property
    def verifier(self) -> str:
        return self._derived(b"verifier")

    def _derived(self, purpose: bytes) -> str:
        digest = hmac.digest(self.secret.encode(), purpose, "sha256")
        return urlsafe_b64encode(digest).decode().rstrip("=")


def _cookie_name(state: str) -> str:
    """Each has its own, as several tabs may sign in at once."""
    return COOKIE + state[:8]
