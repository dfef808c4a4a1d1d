"""`Connection`: how to reach an outside system, and its URI and JSON forms."""

from __future__ import annotations

import json
import re
from typing import Any, Self
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from msgspec.structs import asdict

from runtime.sdk import masking
from runtime.sdk.exceptions import AirflowNotFoundException
from runtime.sdk.protocol import GetConnection, current_channel, not_at_import
from runtime.sdk.support import outside
from runtime.sdk.support.checks import suggest
from runtime.sdk.support.environment import from_environment, outside_a_task
from runtime.sdk.support.semantics import NATIVE, Semantics
from runtime.triggers.host import ConnectionData

_FIELDS = ConnectionData.__struct_fields__
_WHOLE_EXTRA = "__extra__"  # The query key for extras that are not all strings.


class Connection:
    """Give either `uri` or the separate fields. `extra` is a dict, or its JSON text."""

    def __init__(
        self,
        conn_id: str = "",
        conn_type: str | None = None,
        description: str | None = None,
        host: str | None = None,
        login: str | None = None,
        password: str | None = None,
        schema: str | None = None,
        port: int | str | None = None,
        extra: str | dict[str, Any] | None = None,
        uri: str | None = None,
    ) -> None:
        self.conn_id = conn_id
        self.conn_type = conn_type
        self.description = description
        self.host = host
        self.login = login
        self.password = password
        self.schema = schema
        self.port = _port(conn_id, port)
        self.extra = extra if extra is None or isinstance(extra, str) else json.dumps(extra)
        if uri is not None:
            if conn_type or host or login or password or schema or port or extra:
                raise ValueError(f"Give connection {conn_id!r} a URI or its fields, not both.")
            vars(self).update(_parse_uri(conn_id, uri))

    @classmethod
    def get(cls, conn_id: str) -> Self:
        """Raise `AirflowNotFoundException` if there is none. Its secrets are masked from now on."""
        channel = current_channel.get(None) or outside.channel()
        data = channel.ask_blocking(GetConnection(conn_id)) if channel else _outside(conn_id)
        return cls._found(conn_id, data)

    @classmethod
    async def aget(cls, conn_id: str) -> Self:
        channel = current_channel.get(None) or outside.channel()
        data = await channel.ask(GetConnection(conn_id)) if channel else _outside(conn_id)
        return cls._found(conn_id, data)

    async_get = aget

    @classmethod
    def _found(cls, conn_id: str, data: ConnectionData | None) -> Self:
        if data is None:
            raise AirflowNotFoundException(
                f"There is no connection {conn_id!r}. Add it with `runtime connections`, or set "
                f"RUNTIME_CONN_{conn_id.upper()}.{not_at_import()}"
            )
        masking.add_connection(data)
        return cls.from_data(data)

    @classmethod
    def from_data(cls, data: ConnectionData) -> Self:
        return cls(**asdict(data))

    @classmethod
    def from_uri(cls, uri: str, conn_id: str = "") -> Self:
        return cls(conn_id, uri=uri)

    @classmethod
    def from_json(cls, value: str, conn_id: str | None = None) -> Self:
        try:
            fields = json.loads(value)
        except ValueError as error:
            raise ValueError(f"Connection {conn_id!r} is not valid JSON: {error}.") from None
        if not isinstance(fields, dict):
            raise ValueError(f"Connection {conn_id!r} must be a JSON object.")
        for name, given in fields.items():
            if name not in (*_FIELDS, "uri"):
                remedy = suggest(name, _FIELDS, ' Put it under "extra".')
                raise ValueError(f"Connection {conn_id!r} has the unknown field {name!r}.{remedy}")
            if name not in ("port", "extra") and not isinstance(given, str | None):
                raise ValueError(f"The {name} of connection {conn_id!r} must be a string.")
        if fields.get("conn_type"):
            fields["conn_type"] = _type_name(fields["conn_type"])
        return cls(**{**fields, "conn_id": conn_id or fields.get("conn_id") or ""})

    @classmethod
    def parse(cls, conn_id: str, text: str) -> Self:
        """From either form, as the environment and secrets backends hold them."""
        text = text.strip()
        return cls.from_json(text, conn_id) if text.startswith("{") else cls(conn_id, uri=text)

    def to_data(self) -> ConnectionData:
        return ConnectionData(**{name: getattr(self, name) for name in _FIELDS})

    def to_dict(self, *, prune_empty: bool = False) -> dict[str, Any]:
        fields = asdict(self.to_data()) | {"extra": self.extra_dejson}
        return {k: v for k, v in fields.items() if not (prune_empty and v in (None, {}))}

    def as_json(self) -> str:
        fields = self.to_dict(prune_empty=True)
        del fields["conn_id"]
        return json.dumps(fields)

    def get_uri(self) -> str:
        protocol, has_protocol, host = (self.host or "").rpartition("://")
        uri = f"{(self.conn_type or '').lower().replace('_', '-')}://{protocol}{has_protocol}"
        if self.login is not None or self.password is not None:
            password = "" if self.password is None else f":{quote(self.password, safe='')}"
            uri += f"{quote(self.login or '', safe='')}{password}@"
        uri += quote(host, safe="") + (f":{self.port}" if self.port else "")
        uri += f"/{quote(self.schema, safe='')}" if self.schema else ""
        if query := self._query():
            uri += f"{'' if self.schema else '/'}?{query}"
        return uri

    @property
    def extra_dejson(self) -> dict[str, Any]:
        """The extras as a dict."""
        return self._parsed_extra()

    def _parsed_extra(self) -> dict[str, Any]:
        try:
            extra = json.loads(self.extra or "{}")
        except ValueError:
            extra = None
        if not isinstance(extra, dict):
            raise ValueError(f"The extra of connection {self.conn_id!r} must be a JSON object.")
        return extra

    def get_extra_dejson(self) -> dict[str, Any]:
        return self.extra_dejson

    def _query(self) -> str:
        try:
            extra = self._parsed_extra()
            if all(isinstance(value, str) for value in extra.values()):
                return urlencode(extra)
        except ValueError:
            pass  # Any text can travel whole.
        return urlencode({_WHOLE_EXTRA: self.extra})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Connection) and self.to_data() == other.to_data()

    def __hash__(self) -> int:
        return hash(self.conn_id)

    def __repr__(self) -> str:
        return f"Connection(conn_id={self.conn_id!r}, conn_type={self.conn_type!r})"


def from_environment_connection(conn_id: str, semantics: Semantics) -> ConnectionData | None:
    text = from_environment(f"CONN_{conn_id.upper()}", semantics)
    return Connection.parse(conn_id, text).to_data() if text else None


def _outside(conn_id: str) -> ConnectionData:
    data = from_environment_connection(conn_id, NATIVE)
    if data is None:
        raise outside_a_task(f"Connection {conn_id!r}", f"RUNTIME_CONN_{conn_id.upper()}")
    return data


def _type_name(scheme: str) -> str:
    return "postgres" if scheme == "postgresql" else scheme.replace("-", "_")


def _port(conn_id: str, port: int | str | None) -> int | None:
    if port is None or port == "":
        return None
    if str(port).isascii() and str(port).isdigit() and int(port) < 2**16:
        return int(port)
    # Not shown: in a URI with an unescaped `/`, it is the start of the password.
    raise ValueError(
        f"The port of connection {conn_id!r} must be a number up to 65535. In a URI, "
        "percent-encode any / ? # or @ in the login and the password."
    )


def _parse_uri(conn_id: str, uri: str) -> dict[str, Any]:
    scheme, has_scheme, rest = uri.partition("://")
    if not has_scheme or "#" in rest:
        raise ValueError(
            f"Connection {conn_id!r} is not a URI such as postgres://login:password@host:5432/db, "
            "with any / ? # or @ in its parts percent-encoded."
        )
    # As in http://https://host, where the second scheme is part of the host.
    protocol, has_protocol, after = rest.partition("://")
    protocol, rest = (
        (f"{protocol}://", after) if has_protocol and protocol.isalnum() else ("", rest)
    )
    try:
        parts = urlsplit(f"//{rest}")
    except ValueError:
        raise ValueError(f"Percent-encode the [ and ] in connection {conn_id!r}.") from None
    if re.match(r"[^/@:\[]+:\d*/[^/?]+@", rest):  # Or the password's end would be a path.
        raise ValueError(f"Percent-encode the / or the @ in connection {conn_id!r}.")
    address = parts.netloc.rpartition("@")[2]
    host, has_port, port = address.rpartition(":")
    if not has_port or address.endswith("]") or "," in port:  # The last of several hosts.
        host, port = address, ""
    query = dict(parse_qsl(parts.query, keep_blank_values=True))
    return {
        "conn_type": _type_name(scheme.lower()),
        "host": protocol + unquote(host.strip("[]")),
        "login": parts.username and unquote(parts.username),
        "password": parts.password and unquote(parts.password),
        "schema": unquote(parts.path[1:]),
        "port": _port(conn_id, port),
        "extra": query.get(_WHOLE_EXTRA, json.dumps(query)) if query else None,
    }
