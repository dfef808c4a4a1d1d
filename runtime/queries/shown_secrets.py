"""Variables and connections as they may be shown, and how a mask is kept from being saved."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from operator import ne
from typing import Any

import msgspec
from msgspec import Struct

from runtime.errors import InvalidInput
from runtime.sdk.masking import MASK, SecretSet, hide_passwords, mask_value, secrets_of_connection
from runtime.stores.vault import Stored, VariableData
from runtime.triggers.host import ConnectionData

_IN_PLACE_OF_A_SECRET = re.compile(r'^\*{3}$|"\*{3}"|:\*{3}@')


class VariableView(Struct):
    """If `is_masked`, the value is or holds a secret. If `is_secret`, someone marked it as one."""

    key: str
    value: str
    description: str | None
    is_masked: bool
    is_secret: bool
    revision: str
    project: str | None  # None if it is shared.

    @classmethod
    def of(cls, data: VariableData, revision: str = "", project: str | None = None) -> VariableView:
        shown = MASK if data.is_secret else masked_text(data.value, data.key)
        description = mask_value(data.description)
        is_masked = shown != data.value
        return cls(data.key, shown, description, is_masked, data.is_secret, revision, project)

    def matches(self, search: str | None) -> bool:
        return _is_among(search, self.key, self.value, self.description, self.project)


class ConnectionView(Struct):
    """Any value of the extra may be a secret, whatever its name, so only the names are shown."""

    conn_id: str
    conn_type: str | None
    host: str | None
    schema: str | None
    login: str | None
    port: int | None
    description: str | None
    has_password: bool
    extra_keys: list[str]
    revision: str
    project: str | None  # None if it is shared.

    @classmethod
    def of(
        cls, data: ConnectionData, revision: str = "", project: str | None = None
    ) -> ConnectionView:
        keys: list[str] = []
        with suppress(msgspec.DecodeError, RecursionError):
            keys = list(msgspec.json.decode(data.extra or "{}", type=dict[str, msgspec.Raw]))
        own = SecretSet(secrets_of_connection(data))
        host, schema, login = (_name(text, own) for text in (data.host, data.schema, data.login))
        rest = data.port, mask_value(data.description), bool(data.password), keys
        return cls(data.conn_id, data.conn_type, host, schema, login, *rest, revision, project)

    def matches(self, search: str | None) -> bool:
        names = self.conn_id, self.conn_type, self.host, self.schema, self.login
        return _is_among(search, *names, self.description, self.project)


def _is_among(search: str | None, *shown: str | None) -> bool:
    """Only what is shown is searched, or a secret could be guessed a letter at a time."""
    return not search or any(search.casefold() in text.casefold() for text in shown if text)


def _name(text: str | None, own: SecretSet) -> str | None:
    """Hidden whole or not at all: stars inside a name that can be guessed spell the secret out."""
    text = text and hide_passwords(text)
    return MASK if text and text in own else text


def masked_text(text: str, name: str | None = None) -> str:
    """Text without its secrets, also those inside it if it is JSON."""
    shown: str = mask_value(text, name)
    with suppress(ValueError, RecursionError):
        if shown != MASK and (masked := mask_value(data := json.loads(text))) != data:
            return json.dumps(masked, ensure_ascii=False)
    return shown


def with_secrets_restored(text: str, stored: VariableData) -> str:
    """Edited JSON, with the stored secrets in the places where it still has their masks."""
    shown = VariableView.of(stored).value
    if MASK in text and shown not in (MASK, stored.value):
        with suppress(ValueError, RecursionError):
            given = json.loads(text)
            whole = _restored(given, json.loads(shown), json.loads(stored.value))
            if whole != given:
                return json.dumps(whole, ensure_ascii=False)
    return text


def _restored(given: Any, shown: Any, stored: Any) -> Any:
    if isinstance(given, dict) and isinstance(shown, dict):
        kept = given.keys() & shown.keys() & stored.keys()
        return given | {key: _restored(given[key], shown[key], stored[key]) for key in kept}
    are_alike = isinstance(given, list) and isinstance(shown, list) and len(given) == len(shown)
    # If more than one item differs they may have moved, and would get each other's secrets.
    if are_alike and sum(map(ne, given, shown)) <= 1:
        return list(map(_restored, given, shown, stored))
    return stored if isinstance(given, str) and given == shown else given


def refuse_masks(new: Stored, old: Stored) -> None:
    """Raise if a field that is shown masked comes back with more masks than it really holds."""
    shown: dict[str, str | None]
    if isinstance(old, VariableData):
        name, view = f"variable {old.key!r}", VariableView.of(old)
        shown = {"value": view.value, "description": view.description}
    else:
        name, fields = f"connection {old.conn_id!r}", ConnectionView.of(old)
        shown = {key: getattr(fields, key) for key in ("host", "schema", "login", "description")}
        shown |= {"password": MASK, "extra": MASK}
    for field, text in shown.items():
        given, stored = str(getattr(new, field) or ""), getattr(old, field) or ""
        was_masked = stored and text != stored
        is_mask = given == MASK if field == "password" else given.count(MASK) > stored.count(MASK)
        if is_mask and given != stored and (was_masked or _IN_PLACE_OF_A_SECRET.search(given)):
            raise InvalidInput(
                f"The {field} of the {name} holds the mask {MASK}, and the secret would be lost. "
                "Give the real text."
            )
