"""The four calls that we make to an API server.

lightkube supplies credentials and TLS. Its own calls would drop a misspelt field of a template
without a word, and never notice a watch whose connection has silently died.
"""

from __future__ import annotations

import ssl
from collections.abc import AsyncIterator
from typing import Any

import httpx2
import msgspec
from lightkube import ConfigError

from runtime.errors import InvalidInput
from runtime.executors.kubernetes.kubeconfig import CredentialsError, client_for

Pod = dict[str, Any]

WATCH_SECONDS = 240
PAGE = 500

_NO_ANSWER = httpx2.HTTPError, msgspec.DecodeError, ConfigError, CredentialsError


class ClusterError(Exception):
    """With no `code`, the server was not reached."""

    def __init__(self, code: int | None, message: str, *, is_lasting: bool = False) -> None:
        super().__init__(message)
        self.code = code
        is_quota = code == 403 and "exceeded quota" in message
        is_passing = code is None or code >= 500 or code in (409, 429) or is_quota
        self.may_pass = is_passing and not is_lasting


def _unanswered(error: Exception) -> ClusterError:
    """Waiting mends a network, but not a certificate or a missing command."""
    if isinstance(error, CredentialsError):
        return ClusterError(None, str(error), is_lasting=not error.may_pass)
    cause: BaseException | None = error
    while cause and not isinstance(cause, ssl.SSLCertVerificationError):
        cause = cause.__cause__ or cause.__context__
    if cause:
        return ClusterError(
            None,
            f"The API server's certificate is not trusted: {cause}. "
            "Check the kubeconfig's server and certificate-authority.",
            is_lasting=True,
        )
    return ClusterError(None, repr(error))


class Cluster:
    """Owns the client of one cluster's API, and the namespace that it works in."""

    def __init__(self, kubeconfig: str | None, context: str | None, namespace: str | None) -> None:
        """Blocks, as it reads files."""
        try:
            self._client, own_namespace = client_for(kubeconfig, context)
        except Exception as error:
            raise InvalidInput(
                f"The Kubernetes configuration cannot be used: {error}. "
                "Check the executor's kubeconfig and context options."
            ) from None
        self._pods = f"/api/v1/namespaces/{namespace or own_namespace}/pods"

    async def close(self) -> None:
        await self._client.aclose()

    async def create(self, pod: Pod) -> None:
        """One that exists is no error."""
        await self._call(
            "POST", "", "AlreadyExists", json=pod, params={"fieldValidation": "Strict"}
        )

    async def delete(self, name: str) -> None:
        await self._call("DELETE", f"/{name}", "NotFound")

    async def list(self, selector: str) -> tuple[list[Pod], str]:
        """The pods, and the version to watch from."""
        pods, params = [], {"labelSelector": selector, "limit": PAGE}
        while True:
            page = await self._call("GET", "", None, params=params)
            pods += page["items"]
            if not page["metadata"].get("continue"):
                return pods, page["metadata"]["resourceVersion"]
            params["continue"] = page["metadata"]["continue"]

    async def watch(self, selector: str, version: str) -> AsyncIterator[tuple[str, Pod]]:
        """Changes since a version, for a few minutes. Raises 410 if that is too long ago."""
        params = {"labelSelector": selector, "resourceVersion": version, "watch": "true"}
        params["timeoutSeconds"] = str(WATCH_SECONDS)
        timeout = httpx2.Timeout(30, read=WATCH_SECONDS + 30)
        try:
            async with self._client.stream("GET", self._pods, params=params, timeout=timeout) as r:
                if r.is_error:
                    raise ClusterError(r.status_code, _status(await r.aread())["message"])
                async for line in r.aiter_lines():
                    event = msgspec.json.decode(line)
                    if event["type"] == "ERROR":
                        raise ClusterError(event["object"].get("code"), event["object"]["message"])
                    yield event["type"], event["object"]
        except _NO_ANSWER as error:
            raise _unanswered(error) from error

    async def _call(self, method: str, path: str, harmless: str | None, **arguments: Any) -> Any:
        try:
            response = await self._client.request(method, self._pods + path, **arguments)
            if response.is_success:
                return msgspec.json.decode(response.content)
        except _NO_ANSWER as error:
            raise _unanswered(error) from error
        status = _status(response.content)
        if harmless is None or status.get("reason") != harmless:
            raise ClusterError(response.status_code, status["message"])


def _status(body: bytes) -> dict[str, Any]:
    """A proxy's error page is no Status."""
    plain = {"message": body[:500].decode(errors="replace")}
    try:
        return plain | msgspec.json.decode(body, type=dict[str, Any])
    except msgspec.DecodeError:
        return plain
