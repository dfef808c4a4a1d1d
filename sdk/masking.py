"""Remembers this process's secrets, and hides them in whatever is logged, stored or shown."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from runtime.sdk import codec
from runtime.sdk.protocol import Secret, current_channel
from runtime.triggers.host import ConnectionData

MASK = "***"

# A shorter secret is hidden only as a whole word, or it would shred every text.
_SHORT = 5
_NOT_SECRETS = frozenset({"", MASK, "true", "false", "none", "null"})
_SECRET_NAME = re.compile(
    "password|passwd|passphrase|secret|token|authorization|credential|keyfile"
    "|(?:api|access|private|account|signing|encryption)[-_. ]?key"
    "|service[-_. ]?account|connection[-_. ]?string|(?<![a-z])pwd(?![a-z])"
)
_URL_PASSWORD = re.compile(r"(?<=://)[^\s/:@]*:([^\s/]+)@")

_DSN_PASSWORD = re.compile(r"(?i)(?<![^\s;?&])((?:password|pwd)=)([^\s;&]+)")
_OF_A_DSN = re.compile(r"(?i)\b(?:host|server|dsn|driver|dbname|database|user|uid)=|://")
_SECRET_SETTING = re.compile(r"AIRFLOW__\w+(?:PASSWORD|SECRET|TOKEN|(?:SECRET|FERNET)_KEY)")

_added: set[str] = set()
_spellings: set[str] = set()


def looks_secret(name: object) -> bool:
    """Whether a variable, key or field with this name should be taken to hold a secret."""
    return isinstance(name, str) and _SECRET_NAME.search(name.lower()) is not None


def add_secret(value: Any, name: str | None = None) -> None:
    """Hide `value` in this process. With a name, as in a dict, only if the name looks secret."""
    for text in _secrets_in(value, name):
        _add(text)


def mask_secret(secret: Any, name: str | None = None) -> None:
    """Hide a secret from now on in logs, errors and rendered fields, wherever the task runs."""
    channel = current_channel.get(None)
    for text in _secrets_in(secret, name):
        _add(text)
        if channel is not None:
            channel.tell(Secret(text))


def add_connection(connection: ConnectionData) -> None:
    add_secret(connection.password)
    add_secret(connection.host, "host")
    add_variable("extra", connection.extra)


def add_variable(key: str, value: str | None) -> None:
    """Hide the value if its key looks secret and, if it is JSON, the secrets inside it."""
    add_secret(value, key)
    if value and value.lstrip().startswith(("{", "[", '"')):
        with suppress(ValueError, RecursionError):
            add_secret(json.loads(value), key)


def add_environment(environment: Mapping[str, str]) -> None:
    """Hide the settings, connections and variables there, which any task can print.

    An address is hidden whole, since its password alone may be a common word.
    """
    for name, value in environment.items():
        if not name.startswith(("RUNTIME_", "AIRFLOW_")):
            continue
        if name.startswith(("RUNTIME_VAR_", "AIRFLOW_VAR_")) or value.lstrip().startswith("{"):
            add_variable(name, value)
        elif (
            _SECRET_SETTING.fullmatch(name)
            or any(_secrets_in(value, ""))
            or ("_CONN_" in name and looks_secret(value.partition("?")[2]))
        ):
            add_secret(value)


@lru_cache(maxsize=32)
def secrets_of(conf: bytes) -> dict[str, list[str]] | None:
    """All of a run's stored conf that masking needs `beside`; None if it has no secrets."""
    found = list(_secrets_in(codec.readable(conf), ""))
    return {"secrets": found} if found else None


def mask(text: str, beside: Any = None) -> str:
    """Hide known secrets and, for this call only, the secrets in data such as a run's conf."""
    if not _spellings and not beside:
        return text
    known = list(_spellings)  # A copy, since another thread may add a secret meanwhile.
    if beside:
        known += [each for secret in _secrets_in(beside, "") for each in _spell(secret)]
    present = [secret for secret in known if secret in text]
    if not present:
        return text
    # By position, so that two secrets that overlap leave nothing of each other showing.
    pieces, done = [], 0
    for start, end in sorted(span for secret in present for span in _spans(secret, text)):
        if start >= done:
            pieces += [text[done:start], MASK]
        done = max(done, end)
    return "".join([*pieces, text[done:]])


def mask_value(value: Any, name: object = None, beside: Any = None) -> Any:
    """A copy of JSON-like data with known secrets, and whatever has a secret name, hidden."""
    if looks_secret(name) and value is not None and not isinstance(value, bool):
        return MASK
    if isinstance(value, str):
        return mask(_hide_passwords(value), beside)
    if isinstance(value, Mapping):
        return {
            mask(key, beside) if isinstance(key, str) else key: mask_value(item, key, beside)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        items = [mask_value(item, None, beside) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if type(value) is int and value.bit_length() < 128 and str(value) in _added:
        return MASK
    return value


def _hide_passwords(text: str) -> str:
    if "=" in text and _OF_A_DSN.search(text):
        text = _DSN_PASSWORD.sub(rf"\1{MASK}", text)
    if "://" not in text:
        return text
    return _URL_PASSWORD.sub(lambda found: f"{found[0].partition(':')[0]}:{MASK}@", text)


def _secrets_in(value: Any, name: object, is_secret: bool = False) -> Iterator[str]:
    is_secret = is_secret or looks_secret(name)
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _secrets_in(item, str(key), is_secret)
    elif isinstance(value, list | tuple | set | frozenset):
        for item in value:
            yield from _secrets_in(item, name, is_secret)
    elif isinstance(value, str):
        if is_secret or name is None:
            yield value
        if "://" in value:
            for password in _URL_PASSWORD.findall(value):
                yield from (password, unquote(password))
        if "=" in value and _OF_A_DSN.search(value):
            yield from (password for _, password in _DSN_PASSWORD.findall(value))
    elif type(value) is int and (is_secret or name is None) and abs(value) >= 10 ** (_SHORT - 1):
        yield str(value)


def _add(secret: str) -> None:
    if secret not in _added:
        _spellings.update(_spell(secret))
        _added.add(secret)


def _spell(secret: str) -> set[str]:
    """Logs are masked line by line, and programs print values escaped in several ways."""
    if secret.strip().lower() in _NOT_SECRETS:
        return set()
    lines = [line.strip() for line in secret.splitlines() if len(line.strip()) >= _SHORT]
    raw = secret.encode("utf-8", "surrogatepass")
    return set(lines).union(
        (secret, secret.strip(), repr(secret)[1:-1], repr(secret + '"')[1:-2], repr(raw)[2:-1]),
        (json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1]),
        (quote(raw), quote(raw, safe=""), quote_plus(raw)),
        (secret.replace("'", "'\\''"), secret.replace("'", "'\"'\"'"), secret.replace("'", "''")),
    )


def _spans(secret: str, text: str) -> Iterator[tuple[int, int]]:
    pattern = re.escape(secret)
    if len(secret) < _SHORT:
        pattern = rf"(?<![^\W_]){pattern}(?![^\W_])"
    return (found.span() for found in re.finditer(pattern, text))
