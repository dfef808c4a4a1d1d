"""Kubeconfigs as people have them, against a TLS server that only checks tokens."""

import asyncio
import contextlib
import http.server
import json
import ssl
import sys
import threading

import pytest

from runtime.errors import InvalidInput
from runtime.executors.kubernetes.cluster import Cluster, ClusterError
from tests.support.certificates import certificates

PLUGIN = """
import json, os, pathlib
asked = json.loads(os.environ["KUBERNETES_EXEC_INFO"])
assert asked["spec"]["interactive"] is False and asked["spec"]["cluster"]["server"]
print(json.dumps(asked | {"status": {"token": pathlib.Path(os.environ["SOURCE"]).read_text()}}))
"""


class Pods(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        is_known = self.headers["Authorization"] == f"Bearer {self.server.token}"
        self.send_response(200 if is_known else 401)
        self.end_headers()
        page = {"items": [self.path.split("/")[4]], "metadata": {"resourceVersion": "1"}}
        self.wfile.write(json.dumps(page).encode())


@pytest.fixture
def server(tmp_path):
    made = certificates(tmp_path, is_dated=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(made.server, made.key)
    with http.server.HTTPServer(("127.0.0.1", 0), Pods) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.token = "first"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def write(path, server, user, host="127.0.0.1", more=None):
    cluster = {"server": f"https://{host}:{server.server_port}", "certificate-authority": "ca.crt"}
    context = {"cluster": "c", "user": "u", "namespace": "mine"}
    config = {
        "clusters": [{"name": "c", "cluster": cluster | (more or {})}],
        "contexts": [{"name": "here", "context": context}],
        "users": [{"name": "u", "user": user}],
        "current-context": "here",
    }
    path.write_text(json.dumps(config))
    return str(path)


@contextlib.asynccontextmanager
async def opened(path):
    cluster = Cluster(path, None, None)
    try:
        yield cluster
    finally:
        await cluster.close()


async def test_an_older_authority_is_trusted_under_the_defaults_of_python_3_13(
    server, tmp_path, monkeypatch
):
    def strict_context(*arguments, create=ssl.create_default_context, **options):
        context = create(*arguments, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict_context)
    async with opened(write(tmp_path / "config", server, {"token": "first"})) as cluster:
        assert await cluster.list("") == (["mine"], "1")


async def test_a_wrong_certificate_is_not_waited_out(server, tmp_path):
    async with opened(write(tmp_path / "config", server, {"token": "first"}, "localhost")) as c:
        with pytest.raises(ClusterError, match="certificate is not trusted") as refusal:
            await c.list("")
    assert not refusal.value.may_pass


async def test_several_files_are_merged_and_the_first_wins(server, tmp_path, monkeypatch):
    (folder := tmp_path / "elsewhere").mkdir()
    (folder / "token").write_text("first")
    (folder / "empty").touch()
    users = [{"name": "u", "user": {"tokenFile": "token"}}]
    (folder / "user").write_text(json.dumps({"clusters": None, "users": users}))
    last = write(tmp_path / "config", server, {"token": "outdated"})
    monkeypatch.setenv("KUBECONFIG", f"{folder}/absent:{folder}/empty::{folder}/user:{last}")
    async with opened(None) as cluster:
        assert await cluster.list("") == (["mine"], "1")
    with pytest.raises(InvalidInput, match=r"there is no file .*absent"):
        Cluster(f"{folder}/absent", None, None)


@pytest.mark.parametrize("version", ["v1", "v1beta1"])
async def test_a_command_gives_the_token_and_renews_it(server, tmp_path, version):
    (tmp_path / "plugin").write_text(f"#!{sys.executable}\n{PLUGIN}")
    (tmp_path / "plugin").chmod(0o700)
    plugin = {
        "apiVersion": f"client.authentication.k8s.io/{version}",
        "command": "./plugin",
        "env": [{"name": "SOURCE", "value": str(tmp_path / "token")}],
        "interactiveMode": "Never",
        "provideClusterInfo": True,
    }
    async with opened(write(tmp_path / "config", server, {"exec": plugin})) as cluster:
        with pytest.raises(ClusterError, match=r"(?s)exec command .* failed: .*No such") as failure:
            await cluster.list("")
        assert failure.value.may_pass
        for server.token in "first", "second":
            (tmp_path / "token").write_text(server.token)
            assert await cluster.list("") == (["mine"], "1")


async def test_the_certificate_is_checked_against_tls_server_name(server, tmp_path):
    path, user = tmp_path / "config", {"token": "first"}
    async with opened(
        write(path, server, user, "localhost", {"tls-server-name": "127.0.0.1"})
    ) as c:
        assert await c.list("") == (["mine"], "1")
    async with opened(write(path, server, user, more={"tls-server-name": "localhost"})) as c:
        with pytest.raises(ClusterError, match="certificate is not trusted"):
            await c.list("")


async def test_calls_go_through_proxy_url(server, tmp_path):
    path, user, asked = tmp_path / "config", {"token": "first"}, []

    async def decline(reader, writer):
        asked.append((await reader.readuntil(b"\r\n\r\n")).split()[:2])
        writer.write(b"HTTP/1.1 502 Bad Gateway\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(decline, "127.0.0.1", 0) as proxy:
        url = f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        async with opened(write(path, server, user, more={"proxy-url": url})) as cluster:
            with pytest.raises(ClusterError, match="502"):
                await cluster.list("")
    assert asked == [[b"CONNECT", b"127.0.0.1:%d" % server.server_port]]
    with pytest.raises(InvalidInput, match="proxy-url"):
        Cluster(write(path, server, user, more={"proxy-url": "socks5://127.0.0.1"}), None, None)


def test_a_broken_kubeconfig_is_named_and_its_token_is_not_shown(tmp_path):
    (path := tmp_path / "config").write_text("users:\n- user:\n    token: HUSH: x\n")
    with pytest.raises(InvalidInput, match='config", line 3') as raised:
        Cluster(str(path), None, None)
    assert "HUSH" not in str(raised.value)


def test_a_token_file_with_a_byte_order_mark_is_named(tmp_path, server):
    (tmp_path / "token").write_text("first", "utf-8-sig")
    write(tmp_path / "config", server, {"tokenFile": "token"})
    with pytest.raises(InvalidInput, match="token must be ASCII, with no byte-order mark"):
        Cluster(str(tmp_path / "config"), None, None)
