"""`send_email` and Airflow 2's own `EmailOperator`. By default they use SMTP."""

from __future__ import annotations

import html
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from email.message import EmailMessage
from email.utils import formatdate, getaddresses
from pathlib import Path
from typing import Any

from runtime.airflow.configuration import conf
from runtime.sdk import BaseOperator, Context
from runtime.sdk.notify import alerts

Addresses = str | Iterable[str] | None


def get_email_address_list(addresses: Addresses) -> list[str]:
    texts = [addresses] if isinstance(addresses, str) else addresses or ()
    return [
        one.strip() for text in texts for one in text.replace(";", ",").split(",") if one.strip()
    ]


def build_mime_message(
    mail_from: str | None,
    to: Addresses,
    subject: str,
    html_content: str,
    files: Iterable[str] | None = None,
    cc: Addresses = None,
    bcc: Addresses = None,
    mime_subtype: str = "mixed",
    mime_charset: str = "utf-8",
    custom_headers: Mapping[str, Any] | None = None,
) -> tuple[EmailMessage, list[str]]:
    """The message, which does not name `bcc`, and all of its recipients."""
    message = EmailMessage()
    shown = {"To": get_email_address_list(to), "Cc": get_email_address_list(cc)}
    headers = {name: ", ".join(addresses) for name, addresses in shown.items()}
    headers |= {"From": mail_from or "", "Subject": subject, "Date": formatdate(localtime=True)}
    for name, value in (headers | dict(custom_headers or {})).items():
        if value:
            message[name] = value
    message.set_content(html_content, subtype="html", charset=mime_charset)
    message.make_mixed()
    for file in files or ():
        name = os.path.basename(file)
        data = Path(file).read_bytes()
        message.add_attachment(data, "application", "octet-stream", filename=name, cid=f"<{name}>")
    message.set_type(f"multipart/{mime_subtype}")
    everyone = getaddresses([*shown["To"], *shown["Cc"], *get_email_address_list(bcc)])
    return message, [address for _, address in everyone]


def _backend() -> Callable[..., object] | None:
    backend: Callable[..., object] | None = conf.getimport("email", "email_backend")
    return None if backend is send_email_smtp else backend


def send_email(
    to: Addresses,
    subject: str,
    html_content: str,
    files: Iterable[str] | None = None,
    dryrun: bool = False,
    cc: Addresses = None,
    bcc: Addresses = None,
    mime_subtype: str = "mixed",
    mime_charset: str = "utf-8",
    conn_id: str | None = None,
    custom_headers: Mapping[str, Any] | None = None,
    **more: Any,
) -> None:
    """By the team's `[email] email_backend`."""
    (_backend() or send_email_smtp)(
        ", ".join(get_email_address_list(to)),
        subject,
        html_content,
        files=files,
        dryrun=dryrun,
        cc=cc,
        bcc=bcc,
        mime_subtype=mime_subtype,
        mime_charset=mime_charset,
        conn_id=conn_id or conf.get("email", "email_conn_id"),
        from_email=conf.get("email", "from_email", fallback=None),
        custom_headers=custom_headers,
        **more,
    )


def send_alert(message: EmailMessage) -> None:
    """Sends what `email_on_failure` and `email_on_retry` ask for."""
    if _backend():
        body = f"<pre>{html.escape(message.get_content())}</pre>"
        send_email(str(message["To"]), str(message["Subject"]), body)
    else:
        _send(message, None, conf.get("email", "from_email", fallback=None))


def _send(message: EmailMessage, conn_id: str | None, sender: str | None) -> None:
    alerts.send(message, conn_id or conf.get("email", "email_conn_id"), sender)


def send_email_smtp(
    to: Addresses,
    subject: str,
    html_content: str,
    files: Iterable[str] | None = None,
    dryrun: bool = False,
    cc: Addresses = None,
    bcc: Addresses = None,
    mime_subtype: str = "mixed",
    mime_charset: str = "utf-8",
    conn_id: str | None = None,
    from_email: str | None = None,
    custom_headers: Mapping[str, Any] | None = None,
) -> None:
    content = (subject, html_content, files, cc, None, mime_subtype, mime_charset, custom_headers)
    message, _ = build_mime_message(None, to, *content)
    del message["Date"]  # It is set when the message is sent.
    if hidden := get_email_address_list(bcc):
        message["Bcc"] = ", ".join(hidden)  # smtplib sends to them, and takes the header out.
    if not dryrun:
        _send(message, conn_id, from_email)


class EmailOperator(BaseOperator):
    """Sends one email."""

    template_fields: Collection[str] = ("to", "subject", "html_content", "files")
    template_ext = (".html",)

    def __init__(
        self,
        *,
        to: Addresses,
        subject: str,
        html_content: str,
        files: Iterable[str] | None = None,
        cc: Addresses = None,
        bcc: Addresses = None,
        mime_subtype: str = "mixed",
        mime_charset: str = "utf-8",
        conn_id: str | None = None,
        custom_headers: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.to, self.cc, self.bcc = to, cc, bcc
        self.subject, self.html_content, self.files = subject, html_content, files
        self.mime_subtype, self.mime_charset = mime_subtype, mime_charset
        self.conn_id, self.custom_headers = conn_id, custom_headers

    def execute(self, context: Context) -> None:
        options = (
            "files",
            "cc",
            "bcc",
            "mime_subtype",
            "mime_charset",
            "conn_id",
            "custom_headers",
        )
        given = {name: getattr(self, name) for name in options}
        send_email(self.to, self.subject, self.html_content, **given)
