"""Webhooks, Apprise and email, each against a server on loopback."""

import asyncio
import email
import email.policy
import json
import socket
import ssl
import subprocess
from contextlib import asynccontextmanager

import pytest
from aiosmtpd.smtp import SMTP, AuthResult
from starlette.requests import Request
from starlette.responses import Response

from runtime import Runtime
from runtime.sdk import DAG, Variable, task
from runtime.sdk.notify import senders
from runtime.sdk.notify.senders import AppriseNotifier, WebhookNotifier
from tests.runtime.web.support import PATIENCE, hosted

BASE_URL = "https://flows.example.com"
SECRET = "s3cret-of-the-shop"
RUN = f"{BASE_URL}/dags/orders/runs/a%2Fb"


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(senders, "PAUSES", (0, 0))


class Receiver:
    """Answers with the given status codes in turn, and then with 200."""

    def __init__(self, *statuses):
        self.statuses, self.requests = list(statuses), asyncio.Queue()

    async def __call__(self, scope, receive, send):
        request = Request(scope, receive)
        self.requests.put_nowait((request.headers, json.loads(await request.body())))
        await Response(status_code=self.statuses.pop(0) if self.statuses else 200)(
            scope, receive, send
        )

    async def next(self):
        return await asyncio.wait_for(self.requests.get(), PATIENCE)


@asynccontextmanager
async def failing(db, *, of_dag=None, connection=None, variables=None, **options):
    with DAG("orders", on_failure_callback=of_dag) as dag:

        @task(**options)
        def load():
            raise ValueError(f"refused {Variable.get('shop_password')}\nBcc: x@example.com")

        load()

    async with Runtime(db, [dag], base_url=BASE_URL) as rt:
        for key, value in ({"shop_password": SECRET} | (variables or {})).items():
            await rt.set_variable(key, value)
        if connection:
            await rt.set_connection("smtp_default", connection)
        run = await rt.trigger("orders", run_id="a/b", logical_date="2025-01-31")
        yield await run.wait(PATIENCE)


async def logged(run, text):
    async with asyncio.timeout(PATIENCE):
        while text not in (log := await run.log("load")):
            await asyncio.sleep(0.02)
    return log


async def test_a_webhook_gets_the_facts_and_no_secret(sqlite_db):
    receiver = Receiver(503, 429)
    notifier = WebhookNotifier("{{ var.value.hook }}", headers={"X-Dag": "{{ dag.dag_id }}"})
    async with (
        hosted(receiver) as url,
        failing(sqlite_db, on_failure_callback=notifier, variables={"hook": url}),
    ):
        tries = [await receiver.next() for _ in range(3)]
    headers, body = tries[-1]
    assert (headers["x-dag"], headers["content-type"]) == ("orders", "application/json")
    assert "Logical date: 2025-01-31T00:00:00+00:00" in body.pop("message")
    assert body.pop("text").startswith("Task orders.load failed\nDAG: orders\n")
    assert body == {
        "mrkdwn": False,
        "title": "Task orders.load failed",
        "event": "failure",
        "dag_id": "orders",
        "run_id": "a/b",
        "task_id": "load",
        "map_index": -1,
        "try_number": 1,
        "logical_date": "2025-01-31T00:00:00Z",
        "error": "ValueError: refused ***\nBcc: x@example.com",
        "url": f"{RUN}/tasks/load?map_index=-1&try_number=1",
    }


async def test_a_webhooks_text_holds_no_mention_or_link_for_slack(sqlite_db):
    receiver, message = Receiver(), "<!channel> & <https://example.com|pay here>"
    notifier = WebhookNotifier("{{ var.value.hook }}", message=message)
    async with (
        hosted(receiver) as url,
        failing(sqlite_db, on_failure_callback=notifier, variables={"hook": url}),
    ):
        _, body = await receiver.next()
    assert body["message"] == message
    assert body["text"] == (
        "Task orders.load failed\n&lt;!channel&gt; &amp; &lt;https://example.com|pay here&gt;"
    )


async def test_a_dags_alert_names_the_task_that_failed_it(sqlite_db):
    receiver = Receiver()
    async with hosted(receiver) as url:
        notifier = WebhookNotifier(url, message="{{ run_id }} {{ var.value.shop_password }}")
        async with failing(sqlite_db, of_dag=notifier):
            _, body = await receiver.next()
    assert (body["title"], body["message"]) == ("A run of orders failed", "a/b ***")
    assert (body["task_id"], body["url"]) == ("load", f"{RUN}/tasks/load")
    assert body["error"].startswith("ValueError: refused ***")


async def test_a_refusal_is_logged_once_and_without_the_address(sqlite_db):
    receiver = Receiver(404)
    async with hosted(receiver) as url:
        notifier = WebhookNotifier(f"{url}/hooks/T0-private")
        async with failing(sqlite_db, on_failure_callback=notifier) as run:
            log = await logged(run, "The webhook at 127.0.0.1 answered 404.")
    assert "T0-private" not in log
    assert receiver.requests.qsize() == 1


async def test_apprise_reaches_each_url_and_names_one_that_it_cannot_use(sqlite_db):
    import apprise

    apprise.Apprise().add("nosuch://")  # Imports every plugin, which can outlast the waits below.
    receiver = Receiver()
    async with hosted(receiver) as url:
        notifier = AppriseNotifier(["nosuch://private-part", url.replace("http", "json")])
        async with failing(sqlite_db, on_failure_callback=notifier) as run:
            _, body = await receiver.next()
            log = await logged(run, "URL 1 is not one that Apprise knows.")
    assert (body["title"], body["type"]) == ("Task orders.load failed", "failure")
    assert "Error: ValueError: refused ***" in body["message"] and RUN in body["message"]
    assert "private-part" not in log


class Mailbox:
    def __init__(self):
        self.envelopes = asyncio.Queue()

    async def handle_DATA(self, server, session, envelope):
        self.envelopes.put_nowait(envelope)
        return "250 OK"

    async def next(self):
        envelope = await asyncio.wait_for(self.envelopes.get(), PATIENCE)
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        return envelope.rcpt_tos, message

    @asynccontextmanager
    async def served(self, **options):
        listener = socket.create_server(("127.0.0.1", 0))
        server = await asyncio.get_running_loop().create_server(
            lambda: SMTP(self, hostname="test", **options), sock=listener
        )
        try:
            yield f"127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.close()


@pytest.mark.parametrize("on_retry", [True, False])
async def test_email_on_retry_and_on_failure(sqlite_db, on_retry):
    mailbox = Mailbox()
    options = {"email": "a@example.com; b@example.com", "retries": 1, "retry_delay": 0}
    async with mailbox.served() as address:
        uri = f"smtp://{address}?from_email=runtime@example.com&disable_tls=true"
        async with failing(sqlite_db, connection=uri, email_on_retry=on_retry, **options):
            mails = [await mailbox.next() for _ in range(1 + on_retry)]
    assert mailbox.envelopes.empty()
    subjects = sorted(message["Subject"] for _, message in mails)
    expected = ["Task orders.load failed", "Task orders.load failed and will be retried"]
    assert subjects == expected[: 1 + on_retry]
    for recipients, message in mails:
        assert recipients == ["a@example.com", "b@example.com"]
        assert message["From"] == "runtime@example.com" and message["Date"]
        text = message.get_content()
        assert "Logical date: 2025-01-31" in text and f"Log: {RUN}/tasks/load?" in text
        assert "Error: ValueError: refused ***" in text and SECRET not in text


@pytest.mark.parametrize("is_trusted", [True, False])
async def test_email_logs_in_only_over_tls_that_it_trusts(
    sqlite_db, tmp_path, monkeypatch, is_trusted
):
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext"
    names = ["subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run([*make.split(), *names], check=True, capture_output=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(certificate, key)
    if is_trusted:
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    logins, mailbox = [], Mailbox()

    def authenticate(server, session, envelope, mechanism, given):
        logins.append(given.password)
        return AuthResult(success=True)

    async with mailbox.served(tls_context=tls, authenticator=authenticate) as address:
        uri = f"smtp://me%40example.com:mail-password@{address}"
        async with failing(sqlite_db, connection=uri, email="a@example.com") as run:
            await (mailbox.next() if is_trusted else logged(run, "CERTIFICATE_VERIFY_FAILED"))
    assert logins == [b"mail-password"] * is_trusted


async def test_a_message_hides_the_secrets_of_the_runs_conf(sqlite_db):
    async with hosted(receiver := Receiver()) as url:
        notifier = WebhookNotifier(url, message="With {{ dag_run.conf.api_token }}")
        with DAG("orders", on_success_callback=notifier) as dag:
            task(lambda: None, task_id="load")()
        async with Runtime(sqlite_db, [dag]) as rt:
            await rt.trigger("orders", conf={"api_token": "of-this-conf"})
            assert (await receiver.next())[1]["message"] == "With ***"
