"""Waits for an HTTP endpoint to answer with success."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from runtime.triggers.base import TriggerEvent
from runtime.triggers.host import ConnectionData, current_host
from runtime.triggers.http_client import address, client_for
from runtime.triggers.polling import PollingTrigger

if TYPE_CHECKING:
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
        if isinstance(data, str | bytes):
            raise TypeError("The request's parameters must be a dict, not text.")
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
        url, client = await asyncio.to_thread(self._prepare, connection)
        import httpx

        in_query = self.method in ("GET", "HEAD")
        target = f"{self.method} {url.scheme}://{url.netloc.decode()}{url.path}"  # No secrets.
        try:
            async with asyncio.timeout(self.request_timeout), client:
                response = await client.request(
                    self.method,
                    url.copy_merge_params(self.data) if in_query and self.data else url,
                    data=None if in_query else self.data,
                    headers=self.headers,
                    follow_redirects=True,
                )
        except (
            TimeoutError,
            httpx.TimeoutException,
            httpx.NetworkError,
            httpx.RemoteProtocolError,
        ) as error:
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

    def _prepare(self, connection: ConnectionData | None) -> tuple[httpx.URL, httpx.AsyncClient]:
        import httpx

        url = httpx.URL(address(connection, self.endpoint))
        return url, client_for(connection, url, self.headers)
