"""What an HTTP connection means: the address, the client's options, and the credentials."""

from __future__ import annotations

import json
import ssl
from collections.abc import Collection
from functools import cache
from typing import TYPE_CHECKING, Any

from runtime.triggers.host import ConnectionData
from runtime.urls import is_http_url

if TYPE_CHECKING:
    import httpx

_REFUSED = {"allow_redirects", "cert", "check_response", "max_redirects", "stream", "trust_env"}
"""Options of Airflow's HTTP hook. Like those that we follow, they must not be sent as headers."""


def address(connection: ConnectionData | None, endpoint: str) -> str:
    if connection is None:
        if not is_http_url(endpoint):
            raise ValueError(f"The endpoint {endpoint!r} needs http(s):// or an http_conn_id.")
        return endpoint
    if is_http_url(endpoint):
        raise ValueError("With http_conn_id, the endpoint is a path. Remove one, or the host.")
    import httpx

    host = connection.host or ""
    if not is_http_url(host):
        # In a connection written as a URI, `schema` is the path and `conn_type` the scheme.
        secure = "https" in (connection.schema, connection.conn_type)
        path = "" if connection.schema in (None, "http", "https") else f"/{connection.schema}"
        host = f"{'https' if secure else 'http'}://{host}{path}"
    base = httpx.URL(host)
    if connection.port:
        base = base.copy_with(port=connection.port)
    # Joined as text, so that no endpoint can send the credentials to another host.
    return f"{str(base).rstrip('/')}/{endpoint.lstrip('/')}"


def client_for(
    connection: ConnectionData | None, origin: httpx.URL, own_headers: Collection[str]
) -> httpx.AsyncClient:
    """Blocks: importing httpx and reading certificates are too slow for the loop."""
    import httpx

    extra: dict[str, Any] = json.loads((connection and connection.extra) or "{}")
    if refused := sorted(_REFUSED & extra.keys()):
        raise ValueError(f"The connection's option {refused[0]!r} is not supported. Remove it.")
    verify = extra.pop("verify", extra.pop("verify_ssl", True))
    proxy = extra.pop("proxies", extra.pop("proxy", None))
    timeout = extra.pop("timeout", None)
    client = httpx.AsyncClient(
        verify=_certificates(str(verify)),
        proxy=proxy.get(origin.scheme) if isinstance(proxy, dict) else proxy,
        timeout=None if timeout is None else float(timeout),
    )
    if connection and connection.login:
        client.auth = (connection.login, connection.password or "")
    own = {name.lower() for name in own_headers}
    headers = {name: str(value) for name, value in extra.items() if name.lower() not in own}

    async def set_headers(request: httpx.Request) -> None:
        """The rest of the extra, but not after a redirect elsewhere."""
        is_home = (request.url.scheme, request.url.netloc) == (origin.scheme, origin.netloc)
        for name, value in headers.items():
            if is_home:
                request.headers[name] = value
            else:
                request.headers.pop(name, None)

    client.event_hooks["request"].append(set_headers)
    return client


@cache
def _certificates(verify: str) -> ssl.SSLContext:
    """`verify` is true, false, or the path of a CA file."""
    import httpx

    if verify.lower() in ("true", "false"):
        return httpx.create_ssl_context(verify=verify.lower() == "true")
    return ssl.create_default_context(cafile=verify)
