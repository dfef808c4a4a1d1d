"""Tokens that name one workload. Any leader can check one, and none is stored."""

from __future__ import annotations

import hmac
import re
from typing import NamedTuple

FORM = re.compile(r"([0-9]{1,19})\.([0-9]{1,19})\.[0-9a-f]{64}")


class Named(NamedTuple):
    """The attempt that a token is for."""

    workload_id: int
    term: int  # Of the leader that made the token.


def named_by(token: str) -> Named | None:
    """What a token says, whether or not it is genuine."""
    match = FORM.fullmatch(token)
    return Named(int(match[1]), int(match[2])) if match else None


class Signer:
    """Holds the key that all leaders share, and makes and checks tokens with it."""

    def __init__(self, key: bytes) -> None:
        self._key = key

    def digest(self, text: str) -> str:
        return hmac.digest(self._key, text.encode(), "sha256").hex()

    def token(self, named: Named) -> str:
        text = f"{named.workload_id}.{named.term}"
        return f"{text}.{self.digest(f'token {text}')}"

    def is_genuine(self, token: str, named: Named) -> bool:
        return hmac.compare_digest(token, self.token(named))
