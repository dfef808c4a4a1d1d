"""Says what counts as a secret, and hides those that this process knows of in text and data."""

from __future__ import annotations

import json
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from msgspec import msgpack

from runtime.sdk import codec
from runtime.sdk.protocol import GetConnection, GetVariable, Secret, SetVariable, current_channel
from runtime.sdk.secret_set import MASK as MASK
from runtime.sdk.secret_set import SHORT, Span
from runtime.sdk.secret_set import SecretSet as SecretSet
from runtime.triggers.host import ConnectionData

MARGIN = 8 * 1024
"""What a task's process leaves beyond a limit. The leader knows more secrets, and cuts last."""

_SECRET_NAME = re.compile(
    "password|passwd|passphrase|secret|token|authorization|credential|keyfile"
    "|(?:api|access|private|account|signing|encryption)[-_. ]?key"
    "|service[-_. ]?account|connection[-_. ]?string|(?<![a-z])pwd(?![a-z])"
)
_COUNT_OF_TOKENS = re.compile("tokens|token[-_. ]?(?:count|limit|budget|ttl|expir|life)")
_URL_PASSWORD = re.compile(r"(?<=://)[^\s/:@]*:([^\s/]+)@")

_DSN_PASSWORD = re.compile(r"(?i)(?<![^\s;?&])((?:password|pwd)=)([^\s;&]+)")
_OF_A_DSN = re.compile(r"(?i)\b(?:host|server|dsn|driver|dbname|database|user|uid)=|://")
_PIECE = 1024 * 1024
_SECRET_SETTING = re.compile(
    r"\w*(?:PASSWORD|PASSWD|PASSPHRASE|_PASS|_PWD|SECRET|TOKEN"
    r"|(?:SECRET|FERNET|API|ACCESS|PRIVATE)_KEY)"
)

# Stars in the place of one of these, in a host's name or a module's, would spell the password out.
_DEFAULT_PASSWORDS = frozenset(
    {"admin", "airflow", "guest", "mysql", "password", "postgres", "redis", "root", "runtime"}
)
_LONGEST_WORD = 12

known = SecretSet()
"""The secrets that this process has met, and those that it has learned from the store."""


def looks_secret(name: object) -> bool:
    """Whether a variable, key or field with this name should be taken to hold a secret."""
    return isinstance(name, str) and _SECRET_NAME.search(name.lower()) is not None


def _names_a_secret(name: object, value: object) -> bool:
    """A number under a name such as `max_tokens` is an amount."""
    if isinstance(name, str) and isinstance(value, int | float):
        name = _COUNT_OF_TOKENS.sub("", name.lower())
    return looks_secret(name)


def add_secret(value: Any, name: str | None = None) -> None:
    """Hide `value` in this process. With a name, as in a dict, only if the name looks secret."""
    for text in secrets_in(value, name):
        _add(known, text)


def mask_secret(secret: Any, name: str | None = None) -> None:
    """Hide a secret from now on in logs, errors and rendered fields, wherever the task runs."""
    channel = current_channel.get(None)
    for text in secrets_in(secret, name):
        _add(known, text)
        if channel is not None:
            channel.tell(Secret(text))


def conf_of_another_run(data: bytes) -> Any:
    """Decoded. Its secrets are hidden in that run's logs, and must now be in the reader's too."""
    if secrets_of(data):
        mask_secret(codec.readable(data), "")
    return codec.decode(data)


def add_connection(connection: ConnectionData) -> None:
    add_secret(secrets_of_connection(connection))
    if connection.password and _repeats_a_name(connection):
        known.add_word(connection.password)


def add_variable(key: str, value: str | None, *, is_secret: bool = False) -> None:
    add_secret(secrets_of_variable(key, value, is_secret=is_secret))


def add_environment(environment: Mapping[str, str]) -> None:
    """Hide the passwords, keys, connections and variables there, which any task can print.

    An address is hidden whole, since its password alone may be a common word.
    """
    for name, value in environment.items():
        is_ours = name.startswith(("RUNTIME_", "AIRFLOW_"))
        if name.startswith(("RUNTIME_VAR_", "AIRFLOW_VAR_")) or value.lstrip().startswith("{"):
            add_variable(name if is_ours else "", value)
        elif (
            (_SECRET_SETTING.fullmatch(name) and (is_ours or len(value) >= SHORT))
            or any(secrets_in(value, ""))
            or (is_ours and "_CONN_" in name and looks_secret(value.partition("?")[2]))
        ):
            add_secret(value)


def secrets_of_connection(connection: ConnectionData) -> list[str]:
    password = None if _repeats_a_name(connection) else connection.password
    return [
        *secrets_in(password),
        *secrets_in(connection.host, "host"),
        *secrets_of_variable("extra", connection.extra),
    ]


def secrets_of_variable(key: str, value: str | None, *, is_secret: bool = False) -> list[str]:
    """The value if it is secret or its key looks so and, if it is JSON, the secrets inside it."""
    found = [*secrets_in(value, key, is_secret)]
    if value and value.lstrip().startswith(("{", "[", '"')):
        with suppress(ValueError, RecursionError):
            found += secrets_in(json.loads(value), key, is_secret)
    return found


@lru_cache(maxsize=32)
def secrets_of(conf: bytes) -> SecretSet | None:
    """The secrets in a run's stored conf, for masking `beside` the known ones."""
    found = SecretSet()
    for text in secrets_in(codec.readable(conf), ""):
        _add(found, text)
    return found or None


def stored_in(data: bytes, secrets: SecretSet) -> set[str]:
    """The secrets in encoded values, where texts stand as they are between bytes of any kind."""
    found, whole_words = set[str](), set[str]()
    # A piece at a time, since binary data takes four times the memory as text.
    overlap = 4 * (secrets.longest + 1)
    for at in range(0, len(data), _PIECE) if secrets else ():
        text = data[at : at + _PIECE + overlap].decode(errors="replace")
        found |= (here := {text[start:end] for start, end in secrets.candidates(text)})
        if any(len(each) < SHORT for each in here):
            whole_words |= secrets.found_in(text)
    if short := {each for each in found if len(each) < SHORT} - whole_words:
        found -= short - secrets.found_in(str(codec.readable(data)))
    return {each for each in found if not secrets.is_word(each)}


def secrets_in_answer(request: object, value: object) -> tuple[str, ...]:
    """What another process must learn with a variable or a connection: it cannot see a mark."""
    if isinstance(request, SetVariable):
        value = request.value
    is_asked = isinstance(request, SetVariable | GetVariable | GetConnection)
    return tuple(stored_in(msgpack.encode(value), known)) if is_asked else ()


def keep_secret(conf: bytes, data: bytes) -> None:
    """Hide everywhere those of a conf's secrets that leave its run in this encoded value."""
    if secrets := secrets_of(conf):
        add_secret(stored_in(data, secrets))


def secrets_in(value: Any, name: object = None, is_secret: bool = False) -> Iterator[str]:
    """What is under a secret name, and passwords in addresses. With no name, the value itself."""
    is_secret = is_secret or _names_a_secret(name, value)
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from secrets_in(item, str(key), is_secret)
    elif isinstance(value, list | tuple | set | frozenset):
        for item in value:
            yield from secrets_in(item, name, is_secret)
    elif isinstance(value, str):
        if is_secret or name is None:
            yield value
        if "://" in value:
            for password in _URL_PASSWORD.findall(value):
                yield from (password, unquote(password))
        if "=" in value and _OF_A_DSN.search(value):
            yield from (password for _, password in _DSN_PASSWORD.findall(value))
    elif type(value) is int and (is_secret or name is None) and abs(value) >= 10 ** (SHORT - 1):
        yield str(value)


def mask(text: str, beside: SecretSet | None = None) -> str:
    """Hide known secrets and, for this call only, others such as those of a run's conf."""
    if not known and not beside:
        return text
    spans = _spans(text, beside)
    return _covered(text, spans, 0, len(text)) if spans else text


def mask_parts(text: str, ends: Iterable[int], beside: SecretSet | None = None) -> Iterator[str]:
    """The text in parts that end at these places. A secret that a cut goes through is hidden."""
    spans, start, first = _spans(text, beside), 0, 0
    for end in ends:
        while first < len(spans) and spans[first][1] <= start:
            first += 1
        yield _covered(text, spans[first : bisect_left(spans, (end, 0))], start, end)
        start = end


def mask_and_cut(text: str, head: int, tail: int = 0, beside: SecretSet | None = None) -> str:
    """The start of a long text, and perhaps its end. A secret that a cut goes through is hidden."""
    if len(text) <= head + tail:
        return mask(text, beside)
    spans, size = _spans(text, beside), len(text)
    start = _covered(text, spans, 0, head)
    return f"{start}\n[...]\n{_covered(text, spans, size - tail, size)}" if tail else f"{start}…"


def masked_repr(value: object, longest: int = 80) -> str:
    """A value as an error's message may quote it."""
    return mask_and_cut(repr(mask_value(value)), longest)


def mask_value(value: Any, name: object = None, beside: SecretSet | None = None) -> Any:
    """A copy of JSON-like data with known secrets, and whatever has a secret name, hidden."""
    if _names_a_secret(name, value) and value is not None and not isinstance(value, bool):
        return MASK
    if isinstance(value, str):
        return hide_passwords(mask(value, beside))
    if isinstance(value, Mapping):
        return {
            mask(key, beside) if isinstance(key, str) else key: mask_value(item, key, beside)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        items = [mask_value(item, None, beside) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if type(value) is int and value.bit_length() < 128:
        return MASK if str(value) in known or (beside and str(value) in beside) else value
    return value


def hide_passwords(text: str) -> str:
    """Hide what stands in the place of a password in a URL or a connection string."""
    if "=" in text and _OF_A_DSN.search(text):
        text = _DSN_PASSWORD.sub(rf"\1{MASK}", text)
    if "://" not in text:
        return text
    return _URL_PASSWORD.sub(lambda found: f"{found[0].partition(':')[0]}:{MASK}@", text)


def _add(secrets: SecretSet, text: str) -> None:
    (secrets.add_word if text in _DEFAULT_PASSWORDS else secrets.add)(text)


def _repeats_a_name(connection: ConnectionData) -> bool:
    """Whether the password is a word from the fields that are shown, as the login often is."""
    password, host = connection.password or "", hide_passwords(connection.host or "")
    names = connection.conn_id, connection.conn_type, connection.login, connection.schema, host
    word = rf"(?<![^\W_]){re.escape(password)}(?![^\W_])"
    return len(password) <= _LONGEST_WORD and any(re.search(word, name or "") for name in names)


def _spans(text: str, beside: SecretSet | None) -> list[Span]:
    return sorted(known.spans(text) + beside.spans(text) if beside else known.spans(text))


def _covered(text: str, spans: Iterable[Span], first: int, last: int) -> str:
    """By position, so that two secrets that overlap leave nothing of each other showing."""
    pieces, done = list[str](), first
    for start, end in spans:
        if start < last and end > done:
            if start >= done or not pieces:
                pieces += [text[done:start], MASK]
            done = end
    return "".join([*pieces, text[done:last]])
