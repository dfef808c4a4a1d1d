"""Sends the email that a task's `email_on_failure` and `email_on_retry` ask for."""

from __future__ import annotations

import smtplib
import ssl
from email.message import EmailMessage
from email.utils import formatdate, getaddresses, make_msgid

from runtime.sdk.connection import Connection
from runtime.sdk.model.context import Context
from runtime.sdk.model.operator import as_list
from runtime.sdk.notify.senders import Alert, NotificationFailed

CONN_ID = "smtp_default"


def send_task_email(context: Context, kind: str) -> None:
    """`kind` is "failure" or "retry", and is put in a header that mail can be sorted by."""
    alert = Alert.of(context)
    lists = [text.replace(";", ",") for text in as_list(context["task"].email)]
    message = EmailMessage()
    message["To"] = ", ".join(address for _, address in getaddresses(lists) if address)
    message["Subject"] = alert.title
    message["X-Runtime-Event"] = kind
    message.set_content(alert.message)
    (context.runtime.dag.send_alert or send)(message)


def send(message: EmailMessage, conn_id: str = CONN_ID, sender: str | None = None) -> None:
    """Send by the connection's server, with STARTTLS or, on port 465, TLS from the start.
    Its extra may hold `from_email`, `timeout` and `disable_tls`."""
    connection = Connection.get(conn_id)
    extra, host, port = connection.extra_dejson, connection.host, connection.port or 587
    sender = extra.get("from_email") or sender or connection.login
    if not host or not sender:
        raise ValueError(f"Connection {conn_id!r} needs a host, and a login or `from_email`.")
    message["From"], message["Date"] = sender, formatdate(usegmt=True)
    message["Message-ID"] = make_msgid(domain="runtime.invalid")  # Some servers insist on one.
    timeout, tls = float(extra.get("timeout", 30)), ssl.create_default_context()
    with (
        smtplib.SMTP_SSL(host, port, timeout=timeout, context=tls)
        if port == smtplib.SMTP_SSL_PORT
        else smtplib.SMTP(host, port, timeout=timeout)
    ) as server:
        # A URI gives every extra as text.
        if port != smtplib.SMTP_SSL_PORT and str(extra.get("disable_tls")).lower() != "true":
            server.starttls(context=tls)
        if connection.login and connection.password:
            server.login(connection.login, connection.password)
        if refused := server.send_message(message):
            raise NotificationFailed(f"{host} refused mail to {', '.join(refused)}.")
