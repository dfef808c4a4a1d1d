"""Sends the email that a task's `email_on_failure` and `email_on_retry` ask for."""

from __future__ import annotations

import smtplib
import ssl
from email.message import EmailMessage
from email.utils import getaddresses

from runtime.sdk.connection import Connection
from runtime.sdk.context import Context
from runtime.sdk.masking import mask
from runtime.sdk.operator import as_list

CONN_ID = "smtp_default"


def send_task_email(context: Context, kind: str) -> None:
    """`kind` is "failure" or "retry"."""
    ti = context["ti"]
    what = "failed" if kind == "failure" else "failed and will be retried"
    lists = [text.replace(";", ",") for text in as_list(context["task"].email)]
    message = EmailMessage()
    message["To"] = ", ".join(address for _, address in getaddresses(lists) if address)
    message["Subject"] = f"Task {ti.dag_id}.{ti.task_id} {what}"
    lines = [
        f"Run: {ti.run_id}",
        f"Try: {ti.try_number} of {ti.max_tries + 1}",
        f"Error: {context.get('exception')}",
        f"Log: {ti.log_url}",
    ]
    message.set_content(mask("\n".join(lines)))
    send(message)


def send(message: EmailMessage, conn_id: str = CONN_ID) -> None:
    """Send by the connection's server, with STARTTLS or, on port 465, TLS from the start.
    Its extra may hold `from_email`, `timeout` and `disable_tls`."""
    connection = Connection.get(conn_id)
    extra, host, port = connection.extra_dejson, connection.host, connection.port or 587
    sender = extra.get("from_email") or connection.login
    if not host or not sender:
        raise ValueError(f"Connection {conn_id!r} needs a host, and a login or `from_email`.")
    message["From"] = sender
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
        server.send_message(message)
