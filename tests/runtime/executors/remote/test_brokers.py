"""The way to a Celery broker: TLS, several URLs, and the count of its workers."""

import contextlib

import pytest
from kombu.exceptions import OperationalError

from runtime.errors import InvalidInput
from runtime.executors.celery import CeleryExecutor
from runtime.executors.celery.broker import Broker
from tests.support import free_port
from tests.support.certificates import certificates
from tests.support.services import Redis


def broker_at(url, **options):
    return contextlib.closing(Broker(CeleryExecutor(url, **options).create_app()))


async def count(url):
    with broker_at(url) as broker:
        return await broker.count_workers(["a"])


@pytest.fixture
def tls(tmp_path):
    """The port of a Redis with TLS, and its authority's file."""
    made, port = certificates(tmp_path), free_port()
    files = "--tls-cert-file", made.server, "--tls-key-file", made.key
    with Redis(tmp_path, "--tls-port", port, "--tls-auth-clients", "no", *files):
        yield port, made.authority


async def test_rediss_checks_the_certificate_and_the_name_unless_told_not_to(tls):
    port, authority = tls
    with pytest.raises(OperationalError, match="certificate verify failed"):
        await count(f"rediss://127.0.0.1:{port}")
    with pytest.raises(OperationalError, match="mismatch"):
        await count(f"rediss://localhost:{port}?ssl_ca_certs={authority}")
    assert await count(f"rediss://127.0.0.1:{port}/0?ssl_ca_certs={authority}") == {"a": 0}
    assert await count(f"rediss://localhost:{port}?ssl_cert_reqs=none") == {"a": 0}
    with pytest.raises(InvalidInput, match="ssl_cert_reqs"):
        CeleryExecutor(f"rediss://localhost:{port}?ssl_cert_reqs=yes")


async def test_amqps_checks_the_name(tls, monkeypatch):
    port, authority = tls  # The handshake fails before the protocol matters.
    monkeypatch.setenv("SSL_CERT_FILE", str(authority))
    with pytest.raises(OperationalError, match="mismatch"):
        await count(f"amqps://localhost:{port}")
    urls = f"amqps://localhost:{port};amqps://127.0.0.1:{free_port()}"
    with pytest.raises(OperationalError, match="mismatch"):
        await count(urls)
    # A worker's connection goes on to the next URL by itself.
    app = CeleryExecutor(";".join(reversed(urls.split(";")))).create_app()
    with app.connection_for_read().clone() as connection:
        connection.maybe_switch_next()
        with pytest.raises(OperationalError, match="mismatch"):
            connection.clone().ensure_connection(max_retries=0)


async def test_the_next_url_is_tried_when_one_is_down(tmp_path):
    with Redis(tmp_path) as live, broker_at(f"redis://127.0.0.1:{free_port()};{live.url}") as b:
        with contextlib.suppress(OperationalError):
            await b.publish("token", "a")
        assert await b.count_workers(["a"]) == {"a": 0}


async def test_a_worker_that_falls_silent_is_no_longer_counted(tmp_path, monkeypatch):
    prefixed = {"global_keyprefix": "ours:"}
    with Redis(tmp_path) as server, broker_at(server.url, transport_options=prefixed) as broker:
        await broker.announce("one", ["a", "b"], is_live=True)
        await broker.announce("two", ["a"], is_live=True)
        assert await broker.count_workers(["a", "b", "c"]) == {"a": 2, "b": 1, "c": 0}
        assert await count(server.url) == {"a": 0}
        monkeypatch.setattr("runtime.executors.celery.broker.ANNOUNCEMENT_LASTS", -1)
        assert await broker.count_workers(["a"]) == {"a": 0}
