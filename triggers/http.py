"""Waits for an HTTP endpoint to answer with success."""

from __future__ import annotations

import asyncio
import json
import logging
from collections.abc import Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from runtime.triggers.base import TriggerEvent
from runtime.triggers.host import ConnectionData, current_host
from runtime.triggers.polling import PollingTrigger

if TYPE_CHECKING:
    import ssl

    import httpx


class HttpTrigger(PollingTrigger):
    """Fires with True on a 2xx answer. Other statuses fail it, unless they are in `waiting_codes`.

    `endpoint` is a whole URL, or a path under the connection's address. A server that cannot be
    reached counts as not ready. `data` is the query of a GET or HEAD, and otherwise a form.
    """

    shareable = True

    def __init__(
        self,
        endpoint: str,
        http_conn_id: str | None = None,
        method: str = "GET",
        data: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        waiting_codes: Sequence[int] = (404,),
        request_timeout: float = 30.0,
        poke_interval: float = 60.0,
    ) -> None:
        super().__init__(poke_interval)
        self.endpoint = endpoint
        self.http_conn_id = http_conn_id
        self.method = method.upper()
        self.data = dict(data or {})
        self.headers = dict(headers or {})
        self.waiting_codes = [int(code) for code in waiting_codes]
        self.request_timeout = request_timeout

    async def check(self) -> TriggerEvent | None:
        conn_id = self.http_conn_id
        connection = None if conn_id is None else await current_host.get().connection(conn_id)
        return None if await self.fetch(connection, self.log) is None else TriggerEvent(True)

    async def fetch(
        self, connection: ConnectionData | None, log: logging.Logger
    ) -> httpx.Response | None:
        """One request: the successful response, or None if it is worth asking again."""
        verify = await asyncio.to_thread(_certificates)
        import httpx

        url = httpx.URL(_address(connection, self.endpoint))
        in_query = self.method in ("GET", "HEAD")
        target = f"{self.method} {url.scheme}://{url.netloc.decode()}{url.path}"  # No secrets.
        try:
            async with (
                asyncio.timeout(self.request_timeout),
                httpx.AsyncClient(verify=verify, timeout=None) as client,
            ):
                if connection is not None:
                    _authorize(client, connection, url)
                response = await client.request(
                    self.method,
                    url.copy_merge_params(self.data) if in_query and self.data else url,
                    data=None if in_query else self.data,
                    headers=self.headers,
                    follow_redirects=True,
                )
        except (TimeoutError, httpx.NetworkError, httpx.RemoteProtocolError) as error:
            log.warning("%s got no answer: %r", target, error)
            return None
        if response.is_success:
            return response
        if response.status_code in self.waiting_codes:
            return None
        raise RuntimeError(
            f"{target} answered {response.status_code} {response.reason_phrase}. "
            f"Only {self.waiting_codes} mean 'not yet'; list this status too to keep waiting."
        )


@cache
def _certificates() -> ssl.SSLContext:
    """Importing httpx and reading the certificates are too slow for the loop, or to repeat."""
    import httpx

    return httpx.create_ssl_context()


def is_url(endpoint: str) -> bool:
    return endpoint.lower().startswith(("http://", "https://"))


def _address(connection: ConnectionData | None, endpoint: str) -> str:
    if connection is None:
        if not is_url(endpoint):
            raise ValueError(f"The endpoint {endpoint!r} needs http(s):// or an http_conn_id.")
        return endpoint
    import httpx

    host = connection.host or ""
    if not is_url(host):
        # In a connection written as a URI, `schema` is the path and `conn_type` the scheme.
        secure = "https" in (connection.schema, connection.conn_type)
        path = "" if connection.schema in (None, "http", "https") else f"/{connection.schema}"
        host = f"{'https' if secure else 'http'}://{host}{path}"
    base = httpx.URL(host)
    if connection.port:
        base = base.copy_with(port=connection.port)
    # Joined as text, so that no endpoint can send the credentials to another host.
    return f"{str(base).rstrip('/')}/{endpoint.lstrip('/')}"


def _authorize(client: httpx.AsyncClient, connection: ConnectionData, origin: httpx.URL) -> None:
    """Send the login, and the connection's extra as headers, but not after a redirect elsewhere."""
    if connection.login:
        client.auth = (connection.login, connection.password or "")
    headers = {name: str(value) for name, value in json.loads(connection.extra or "{}").items()}

    async def set_headers(request: httpx.Request) -> None:
        is_home = (request.url.scheme, request.url.netloc) == (origin.scheme, origin.netloc)
        for name, value in headers.items():
            if is_home:
                request.headers[name] = value
            else:
                request.headers.pop(name, None)

    client.event_hooks["request"].append(set_headers)
