"""The keys that encrypt secrets: supplied, or kept in a file beside a SQLite database."""

from __future__ import annotations

import base64
import fcntl
import hashlib
import os
from pathlib import Path

from runtime.stores.errors import NoSecretKey, StoreError
from runtime.stores.files import create_private, sync

HOW_TO_MAKE = "Make one with `openssl rand -base64 32`."


class Key:
    """Owns one secret key, and encrypts and decrypts with it."""

    def __init__(self, text: str, source: str) -> None:
        try:
            raw = base64.b64decode(text.strip(), altchars=b"-_", validate=True)
        except ValueError:
            raw = b""
        if len(raw) != 32:
            raise StoreError(f"{source} must hold 32 random bytes in base64. {HOW_TO_MAKE}")
        self.fingerprint = hashlib.sha256(b"runtime key fingerprint" + raw).hexdigest()[:16]
        self._encoded = base64.urlsafe_b64encode(raw)

    def encrypt(self, data: bytes) -> bytes:
        from cryptography.fernet import Fernet

        return Fernet(self._encoded).encrypt(data)

    def decrypt(self, token: bytes) -> bytes | None:
        """None if the token was altered."""
        from cryptography.fernet import Fernet, InvalidToken

        try:
            return Fernet(self._encoded).decrypt(token)
        except InvalidToken:
            return None


def key_needed(purpose: str, database: str) -> NoSecretKey:
    return NoSecretKey(
        f"{purpose} in {database} needs a key that all its processes share. "
        f"Set RUNTIME_SECRET_KEY. {HOW_TO_MAKE}"
    )


def parse_keys(text: str, source: str) -> dict[str, Key]:
    """Keys by fingerprint. The first encrypts, and the others only read."""
    keys = [Key(part, source) for part in text.split(",")]
    return {key.fingerprint: key for key in keys}


def keys_in_file(path: Path, *, create: bool) -> dict[str, Key]:
    """Blocks. Processes that make the key at the same moment all get the same one."""
    if create:
        create_private(path)
    try:
        with open(path, "r+" if create else "r", encoding="utf-8-sig") as file:
            fcntl.flock(file, fcntl.LOCK_EX if create else fcntl.LOCK_SH)
            try:
                text = file.read()
                if create and not text:
                    text = base64.urlsafe_b64encode(os.urandom(32)).decode()
                    path.write_text(text + "\n")
                    sync(path)
                    sync(path.parent)
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)  # A fork meanwhile would keep it past closing.
    except FileNotFoundError:
        return {}
    except (OSError, UnicodeError) as error:
        raise StoreError(f"The key file {path} cannot be used: {error}.") from None
    return parse_keys(text, f"The key file {path}") if text else {}
