"""Finds a cluster and the credentials for it as kubectl does, where lightkube stops short."""

from __future__ import annotations

import asyncio
import json
import os
import ssl
from collections.abc import AsyncGenerator
from functools import partial
from pathlib import Path
from typing import Any

import anyio
import httpx2
import msgspec
import yaml
from lightkube import ConfigError, KubeConfig
from lightkube.config.client_adapter import ConnectionParams

PLUGIN_TIMEOUT = 30.0

_PATHS = {
    "cluster": ("certificate-authority",),
    "context": (),
    "user": ("client-certificate", "client-key", "tokenFile"),
}


class CredentialsError(Exception):
    """Without `may_pass`, asking again would give the same answer."""

    def __init__(self, message: str, *, may_pass: bool) -> None:
        super().__init__(message)
        self.may_pass = may_pass


class _Credential(msgspec.Struct):
    """What an `exec` command prints."""

    status: dict[str, Any]


class PluginAuth(httpx2.Auth):
    """Owns the token of a kubeconfig's `exec` command, and asks for a new one when it is refused.

    lightkube's own knows only the beta versions, and tells the command nothing.
    """

    def __init__(self, plugin: dict[str, Any], cluster: dict[str, Any]) -> None:
        if plugin.get("interactiveMode") == "Always":
            raise ValueError("its exec command has interactiveMode: Always, and needs a terminal")
        spec: dict[str, Any] = {"interactive": False}
        if plugin.get("provideClusterInfo"):
            spec["cluster"] = cluster
        request = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
        self._command = [plugin["command"], *(plugin.get("args") or ())]
        self._variables = {each["name"]: each["value"] for each in plugin.get("env") or ()}
        self._variables["KUBERNETES_EXEC_INFO"] = json.dumps(request)
        self._header = ""
        self._renewing = asyncio.Lock()

    async def async_auth_flow(
        self, request: httpx2.Request
    ) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        if tried := self._header:
            request.headers["Authorization"] = tried
            if (yield request).status_code != 401:
                return
        async with self._renewing:
            if self._header == tried:
                self._header = f"Bearer {await self._token()}"
        request.headers["Authorization"] = self._header
        yield request

    async def _token(self) -> str:
        name = f"The kubeconfig's exec command {self._command[0]!r}"
        try:
            with anyio.fail_after(PLUGIN_TIMEOUT):
                done = await anyio.run_process(
                    self._command, env=os.environ | self._variables, check=False
                )
        except TimeoutError:
            raise CredentialsError(f"{name} gave no answer.", may_pass=True) from None
        except OSError as error:
            raise CredentialsError(f"{name} cannot be run: {error}.", may_pass=False) from None
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip()[-500:]
            raise CredentialsError(f"{name} failed: {said}", may_pass=True)
        try:
            return str(msgspec.json.decode(done.stdout, type=_Credential).status["token"])
        except (msgspec.DecodeError, KeyError):
            raise CredentialsError(
                f"{name} printed no ExecCredential with a token. A client certificate from a "
                "command is not supported.",
                may_pass=False,
            ) from None


def client_for(paths: str | None, context: str | None) -> tuple[httpx2.AsyncClient, str]:
    """A client of the API server, and the context's namespace. Blocks, as it reads files."""
    found, document = _find(paths)
    config = found.get(context)
    assert config is not None
    options = ConnectionParams(timeout=httpx2.Timeout(30)).httpx_params(config)
    # Python 3.13 demands extensions that the authorities of older clusters lack. kubectl does not.
    options["verify"].verify_flags &= ~ssl.VERIFY_X509_STRICT
    if document:
        user = document["user"][config.context.user]
        cluster = document["cluster"][config.context.cluster]
        if "as" in user:
            raise ValueError("its user has `as`, and impersonation is not supported")
        if (token := user.get("tokenFile")) and not Path(token).read_bytes().isascii():
            raise ValueError(f"its tokenFile {token} must be ASCII, with no byte-order mark")
        if proxy := cluster.get("proxy-url"):
            if not proxy.startswith(("http://", "https://")):
                raise ValueError("its proxy-url is not an http:// or https:// address")
            options["proxy"] = proxy
        if name := cluster.get("tls-server-name"):
            options["event_hooks"] = {"request": [partial(_expect_name, name)]}
        if user.get("exec") and not (user.get("token") or user.get("tokenFile")):
            options["auth"] = PluginAuth(user["exec"], cluster)
    return httpx2.AsyncClient(**options), config.namespace


async def _expect_name(name: str, request: httpx2.Request) -> None:
    """Ask the server for this name, and check its certificate against it."""
    request.extensions["sni_hostname"] = name


def _find(paths: str | None) -> tuple[KubeConfig, dict[str, dict[Any, Any]]]:
    """The configuration, and the entries of its files by kind and name. The first file wins."""
    if not paths:
        try:
            return KubeConfig.from_service_account(), {}
        except ConfigError:
            paths = os.environ.get("KUBECONFIG") or "~/.kube/config"
    files = [Path(each).expanduser().absolute() for each in paths.split(os.pathsep) if each]
    if not (files := [file for file in files if file.exists()]):
        raise FileNotFoundError(f"there is no file {paths}")
    entries: dict[str, dict[Any, Any]] = {kind: {} for kind in _PATHS}
    current = None
    for file in files:
        with file.open("rb") as stream:  # Then an error names the file, and quotes no line of it.
            document = yaml.safe_load(stream) or {}
        current = current or document.get("current-context")
        for kind, named in entries.items():
            for entry in document.get(f"{kind}s") or ():
                named.setdefault(entry["name"], _anchored(entry[kind] or {}, kind, file.parent))
    merged = {
        f"{kind}s": [{"name": name, kind: entry} for name, entry in named.items()]
        for kind, named in entries.items()
    }
    return KubeConfig.from_dict(merged | {"current-context": current or None}), entries


def _anchored(entry: dict[str, Any], kind: str, folder: Path) -> dict[str, Any]:
    """A relative path starts at the file that names it. A bare command is looked up on PATH."""
    if "/" in (entry.get("exec") or {}).get("command", ""):
        entry["exec"]["command"] = str(folder / entry["exec"]["command"])
    return entry | {key: str(folder / entry[key]) for key in _PATHS[kind] if entry.get(key)}
