"""Connects to PostgreSQL as libpq would, for the store and for SQL tasks alike.

asyncpg knows only some of libpq's parameters and sends the rest to the server, which refuses
them. It also gives all hosts one time limit, which a silent first host uses up.
"""

from __future__ import annotations

import os
import random
import re
import socket
import ssl
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias
from urllib.parse import parse_qsl, unquote, urlencode

import asyncpg

if TYPE_CHECKING:
    Connection: TypeAlias = asyncpg.Connection[asyncpg.Record]
else:
    Connection = asyncpg.Connection

ONE_OF_SEVERAL_TIMEOUT = 5.0

BAD_URL = (
    "The PostgreSQL URL cannot be read. Use postgresql://user:password@host:port/name, and "
    "percent-encode any @ / ? or # in the user, the password or an option."
)

# An @ anywhere else, or a #, means that a piece of the password would pass for a host or a name.
_URL = re.compile(r"[\w+]+://(?:([^/?#@]*)@)?([^/?#@]*)(?:/([^?#@]*))?(?:\?([^#@]*))?")
_HOST = re.compile(r"\[(.+)\](?::(.*))?|([^:/]*)(?::([^:]*))?")

_VARIABLES = {
    "application_name": "PGAPPNAME",
    "channel_binding": "PGCHANNELBINDING",
    "connect_timeout": "PGCONNECT_TIMEOUT",
    "gssencmode": "PGGSSENCMODE",
    "host": "PGHOST",
    "port": "PGPORT",
    "require_auth": "PGREQUIREAUTH",
    "requirepeer": "PGREQUIREPEER",
    "sslmode": "PGSSLMODE",
    "sslrootcert": "PGSSLROOTCERT",
    "target_session_attrs": "PGTARGETSESSIONATTRS",
}

# Each of these changes nothing that a user of the connection could rely on.
_WITHOUT_EFFECT = (
    "client_encoding",  # Text always travels as UTF-8.
    "gssdelegation",
    "max_protocol_version",
    "min_protocol_version",
    "pgbouncer",  # Prisma's, in the URLs that Supabase shows. We detect a pooler.
    "sslcompression",
    "sslsni",
)

# Demands that asyncpg cannot meet, with the values that demand nothing.
_UNSUPPORTED = {
    "gssencmode": ("disable", "prefer"),
    "oauth_client_id": (),
    "oauth_client_secret": (),
    "oauth_issuer": (),
    "oauth_scope": (),
    "replication": ("0", "false", "no", "off"),
    "require_auth": (),
    "requirepeer": (),
    "scram_client_key": (),
    "scram_server_key": (),
    "sslcertmode": ("allow",),
    "sslcrldir": (),
    "sslkeylogfile": (),
}

# The first name that the system has is used: macOS calls the idle time TCP_KEEPALIVE.
_TCP_OPTIONS = {
    "keepalives_idle": ("TCP_KEEPIDLE", "TCP_KEEPALIVE"),
    "keepalives_interval": ("TCP_KEEPINTVL",),
    "keepalives_count": ("TCP_KEEPCNT",),
    "tcp_user_timeout": ("TCP_USER_TIMEOUT",),
}

_TRY_NEXT_HOST = (
    OSError,
    asyncpg.CannotConnectNowError,
    asyncpg.PostgresConnectionError,
    asyncpg.TargetServerAttributeNotMatched,
    asyncpg.TooManyConnectionsError,
)


class BadParameter(ValueError):
    """A URL or a parameter that cannot be used. Its message never shows a password."""


def parameters_of(url: str) -> dict[str, str]:
    """A URL as libpq's parameters. A driver in the scheme, as SQLAlchemy writes it, is ignored."""
    found = _URL.fullmatch(url.strip())
    if not found:
        raise BadParameter(BAD_URL)
    login, hosts, name, query = found.groups("")
    user, _, password = login.partition(":")
    parts = {"user": user, "password": password, "host": hosts, "dbname": name}
    parameters = {key: unquote(text) for key, text in parts.items()}
    pairs = parse_qsl(query)
    parameters.update(pairs)
    if repeated := [value for key, value in pairs if key == "host"]:  # Also SQLAlchemy's way.
        parameters["host"] = ",".join(repeated)
    return parameters


class _Connection(Connection):
    """Keeps its socket at hand, as asyncpg sets no keepalive and offers no way to."""

    def __init__(self, protocol: Any, transport: Any, *rest: Any) -> None:
        super().__init__(protocol, transport, *rest)
        self.socket: socket.socket = transport.get_extra_info("socket")


class Connector:
    """Owns one set of libpq's parameters, and remembers which of its hosts answered last.

    `timeout` is the seconds for a host unless `connect_timeout` is given. With `needs_primary`,
    those of several hosts that take no writes are passed over.
    """

    def __init__(
        self,
        parameters: Mapping[str, object],
        *,
        application_name: str,
        timeout: float,
        needs_primary: bool = False,
    ) -> None:
        given = {key: _text(value) for key, value in parameters.items() if value not in (None, "")}
        _take_ssl_aliases(given)
        if "service" not in given:  # Its file, which asyncpg reads, comes before the variables.
            given = {key: os.environ[v] for key, v in _VARIABLES.items() if os.getenv(v)} | given
        _drop_unsupported(given)
        self._replaces_binding = _choose_verification(given)
        self._hosts = _take_hosts(given)
        self._is_shuffled = _take_choice(given, "load_balance_hosts", "disable", "random") == 1
        self._socket_options = _take_socket_options(given)
        if len(self._hosts) > 1:
            timeout = min(timeout, ONE_OF_SEVERAL_TIMEOUT)
            if needs_primary and given.get("target_session_attrs", "any") == "any":
                given["target_session_attrs"] = "read-write"
        self._timeout = _take_number(given, "connect_timeout") or timeout
        given.setdefault(
            "application_name", given.pop("fallback_application_name", application_name)
        )
        self._parameters = given

    async def connect(self, **options: Any) -> Connection:
        """Try each host in turn. `options` are asyncpg's own."""
        hosts = list(self._hosts)
        if self._is_shuffled:
            random.shuffle(hosts)
        attempts = [(host, dict[str, str]()) for host in hosts]
        if self._parameters.get("target_session_attrs") == "prefer-standby":
            attempts[:0] = [(host, {"target_session_attrs": "standby"}) for host in hosts]
        failures: list[Exception] = []
        for host, wanted in attempts:
            try:
                connection = await self._connect_to(host | wanted, options)
            except _TRY_NEXT_HOST as error:
                failures.append(error)
            else:
                self._hosts.sort(key=lambda each: each is not host)
                return connection
        if len(hosts) == 1:
            raise failures[-1]
        causes = [
            f"{':'.join(host.values())}: {str(error) or 'no answer'}"
            for host, error in zip(hosts, failures[-len(hosts) :], strict=True)
        ]
        raise ConnectionError(f"None of the hosts can be used ({'; '.join(causes)})")

    async def _connect_to(self, place: dict[str, str], options: dict[str, Any]) -> Connection:
        parameters = self._parameters | place
        try:
            connection = await asyncpg.connect(
                host=parameters.pop("host", None),
                dsn=f"postgresql://?{urlencode(parameters)}",
                timeout=self._timeout,
                connection_class=_Connection,
                **options,
            )
        except ssl.SSLCertVerificationError as error:
            if not self._replaces_binding:
                raise
            raise BadParameter(
                "channel_binding=require is met by checking the server's certificate and name, "
                f"which failed: {error.verify_message.rstrip('.')}. "
                "Give the certificate of its authority as sslrootcert."
            ) from None
        try:
            if connection.socket.family != socket.AF_UNIX:
                for option in self._socket_options:
                    connection.socket.setsockopt(*option)
        except OSError:
            connection.terminate()
            raise
        return connection


def _text(value: object) -> str:
    """A connection's extras are JSON, and may hold numbers and booleans."""
    return str(int(value) if isinstance(value, bool) else value)


def _take_number(given: dict[str, str], name: str, default: int = 0) -> float:
    try:
        return max(float(given.pop(name, default)), 0)
    except ValueError:
        raise BadParameter(f"The PostgreSQL parameter {name} must be a number.") from None


def _take_choice(given: dict[str, str], name: str, *choices: str) -> int:
    """The place of the value among the choices, of which the first is the default."""
    if (value := given.pop(name, choices[0])) not in choices:
        raise BadParameter(f"The PostgreSQL parameter {name} must be one of {', '.join(choices)}.")
    return choices.index(value)


def _take_ssl_aliases(given: dict[str, str]) -> None:
    """`ssl` is how JDBC and SQLAlchemy's asyncpg dialect spell it, and `requiressl` old libpq."""
    for alias in "ssl", "requiressl":
        if mode := given.pop(alias, "").lower():
            modes = {"1": "require", "true": "require", "0": "prefer", "false": "prefer"}
            given.setdefault("sslmode", modes.get(mode, mode))


def _drop_unsupported(given: dict[str, str]) -> None:
    for name in _WITHOUT_EFFECT:
        given.pop(name, None)
    for name, harmless in _UNSUPPORTED.items():
        if name in given and given.pop(name) not in harmless:
            remedy = f"Use {name}={harmless[0]}" if harmless else "Leave it out"
            raise BadParameter(
                f"The PostgreSQL parameter {name} asks for what our driver, asyncpg, cannot do. "
                f"{remedy}. To be sure of the server, use sslmode=verify-full."
            )


def _choose_verification(given: dict[str, str]) -> bool:
    """Whether a check of the certificate stands in for channel binding, which asyncpg lacks.

    Either one proves that nobody sits between us and the server.
    """
    binds = _take_choice(given, "channel_binding", "prefer", "disable", "require") == 2
    if binds and not os.path.exists(os.path.expanduser("~/.postgresql/root.crt")):
        given.setdefault("sslrootcert", "system")
    if not binds and given.get("sslrootcert") != "system":
        return False
    cause = "channel_binding=require" if binds else "sslrootcert=system"
    if given.get("sslmode") == "disable":
        raise BadParameter(f"{cause} needs TLS, which sslmode=disable turns off. Drop one of them.")
    given["sslmode"] = "verify-full"
    if given.get("sslrootcert") == "system":
        if not (authorities := ssl.get_default_verify_paths().cafile):
            raise BadParameter(
                f"{cause} needs a file of trusted authorities, and this system has none. "
                "Give one as sslrootcert."
            )
        given["sslrootcert"] = authorities
    return binds


def _take_hosts(given: dict[str, str]) -> list[dict[str, str]]:
    """The `host` and `port` of each. What is left out, asyncpg finds as libpq does."""
    hosts = [_split_host(each.strip()) for each in given.pop("host", "").split(",")]
    if addresses := given.pop("hostaddr", ""):
        if given.get("sslmode") == "verify-full" and hosts[0][0]:
            raise BadParameter(
                "The PostgreSQL parameter hostaddr cannot be used while the host's name is checked "
                "against its certificate. Leave hostaddr out."
            )
        own_ports = dict(enumerate(port for _, port in hosts))
        hosts = [(each, own_ports.get(at, "")) for at, each in enumerate(addresses.split(","))]
    ports = given.pop("port", "").split(",")
    if len(ports) not in (1, len(hosts)):
        raise BadParameter("Give one PostgreSQL port, or as many as there are hosts.")
    places = []
    for at, (host, own_port) in enumerate(hosts):
        port = own_port or ports[at % len(ports)]
        if port and not (port.isdecimal() and int(port) < 2**16):
            raise BadParameter(BAD_URL)
        places.append({key: value for key, value in (("host", host), ("port", port)) if value})
    return places


def _split_host(text: str) -> tuple[str, str]:
    if not (found := _HOST.fullmatch(text)):
        return text, ""  # The folder of a socket, or an IPv6 address without brackets.
    return found[1] or found[3], found[2] or found[4] or ""


def _take_socket_options(given: dict[str, str]) -> list[tuple[int, int, int]]:
    options = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, int(_take_number(given, "keepalives", 1)))]
    for parameter, names in _TCP_OPTIONS.items():
        known = [getattr(socket, name) for name in names if hasattr(socket, name)]
        if (value := int(_take_number(given, parameter))) and known:
            options.append((socket.IPPROTO_TCP, known[0], value))
    return options
