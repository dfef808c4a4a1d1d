"""What an alert says, and the notifiers that send one: to a webhook, or through Apprise."""

from __future__ import annotations

import html
import importlib.util
import time
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from urllib.parse import quote, urlencode, urlsplit

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from runtime.sdk.masking import mask_secret, mask_value
from runtime.sdk.model.context import Context
from runtime.sdk.notify.base import BaseNotifier
from runtime.sdk.workloads import ExecuteCallback, Lapse
from runtime.urls import is_http_url

LONGEST_ERROR = 2000
VERBS = {
    "failure": "failed",
    "retry": "failed and will be retried",
    "success": "succeeded",
    "skipped": "was skipped",
    "deadline": "missed its deadline",
    "execute": "started",
}
SEVERITIES = {
    "failure": "failure",
    "deadline": "warning",
    "retry": "warning",
    "stale": "warning",
    "success": "success",
}

PAUSES = (1.0, 4.0)
"""Seconds before each further try of a webhook."""


class Alert(Struct):
    """For a DAG's callback, `task_id` is the task that failed the run, if one did.

    For an asset's there is no run, and `error` has the causes.
    """

    event: str
    dag_id: str
    run_id: str | None
    logical_date: datetime | None
    task_id: str | None = None
    map_index: int | None = None
    try_number: int | None = None
    error: str | None = None
    url: str | None = None
    title: str = ""
    message: str = ""
    asset: str | None = None

    @classmethod
    def of(cls, context: Context) -> Alert:
        workload, base_url = context.runtime.workload, context.runtime.channel.base_url
        run, date = workload.run, workload.run.logical_date
        call = workload if isinstance(workload, ExecuteCallback) else None
        if call and call.lapse:
            return cls._of_lapse(call.lapse, run.dag_id, base_url)
        alert = cls(
            call.kind if call else "execute",
            run.dag_id,
            run.run_id,
            None if date is None else datetime.fromtimestamp(date, UTC),
            workload.task_id or (call and call.failed_task_id) or None,
        )
        if call and call.error:
            error = str(call.error) if call.task_id else call.error.message
            alert.error = mask_value(error)[:LONGEST_ERROR]  # Cut only once it is masked.
        if workload.task_id:
            alert.map_index, alert.try_number = workload.map_index, workload.try_number
            alert.title = f"Task {run.dag_id}.{workload.task_id} {VERBS[alert.event]}"
        else:
            alert.title = f"A run of {run.dag_id} {VERBS[alert.event]}"
        if base_url:
            alert.url = context["ti"].log_url if workload.task_id else alert._page(base_url)
        alert.message = alert._text()
        return alert

    @classmethod
    def _of_lapse(cls, lapse: Lapse, dag_id: str, base_url: str) -> Alert:
        uri, at = mask_value(lapse.uri), lapse.updated_at
        alert = cls("stale", dag_id, None, None, asset=uri, title=f"Asset {uri} is too old")
        alert.error = mask_value("\n".join(lapse.causes))[:LONGEST_ERROR] or None
        if base_url:
            alert.url = f"{base_url.rstrip('/')}/assets?{urlencode({'uri': uri})}"
        updated = None if at is None else datetime.fromtimestamp(at, UTC)
        lines = {
            "Asset": uri,
            "Updated": updated.isoformat(timespec="seconds") if updated else "never",
            "Fresh within": timedelta(seconds=lapse.fresh_within),
            "Cause": alert.error,
            "Page": alert.url,
        }
        alert.message = _listed(lines)
        return alert

    def _page(self, base_url: str) -> str:
        parts = ["dags", self.dag_id, "runs", self.run_id or ""]
        parts += ["tasks", self.task_id] if self.task_id else []
        return "/".join([base_url.rstrip("/"), *(quote(part, safe="") for part in parts)])

    def _text(self) -> str:
        is_mapped = self.map_index is not None and self.map_index >= 0
        lines = {
            "DAG": self.dag_id,
            "Run": self.run_id,
            "Logical date": self.logical_date and self.logical_date.isoformat(),
            "Task": f"{self.task_id}[{self.map_index}]" if is_mapped else self.task_id,
            "Try": self.try_number,
            "Error": self.error,
            "Log": self.url,
        }
        return _listed(lines)


def _listed(lines: Mapping[str, object]) -> str:
    return "\n".join(f"{name}: {value}" for name, value in lines.items() if value)


class NotificationFailed(Exception):
    """Its text holds no URL, since a URL is often the secret."""


class WebhookNotifier(BaseNotifier):
    """Posts the alert as JSON, with a `text` for Slack. `message` replaces its standard text."""

    template_fields: Sequence[str] = ("url", "headers", "message")

    def __init__(
        self,
        url: str,
        *,
        headers: Mapping[str, str] | None = None,
        message: str | None = None,
        timeout: float = 10.0,
    ) -> None:
        super().__init__()
        self.url = url
        self.headers = dict(headers or {})
        self.message = message
        self.timeout = timeout

    def notify(self, context: Context) -> None:
        import httpx

        url = str(self.url).strip()
        if not is_http_url(url):
            raise NotificationFailed("The webhook's url must begin with http:// or https://.")
        mask_secret(url)  # httpx logs it.
        mask_secret(str(httpx.URL(url)))
        mask_secret(self.headers, "headers")
        alert = _alert(context, self.message)
        # Slack reads <...> as a mention or a link, and *...* as formatting unless told not to.
        text = html.escape(f"{alert.title}\n{alert.message}", quote=False)
        facts = asdict(alert) | {"text": text, "mrkdwn": False}
        if alert.asset is None:
            del facts["asset"]
        body = msgspec.json.encode(facts)
        headers = httpx.Headers({"content-type": "application/json"})
        headers.update(self.headers)
        for pause in (*PAUSES, None):
            try:
                answer = httpx.post(url, content=body, headers=headers, timeout=self.timeout)
            except httpx.TransportError as error:
                cause, may_pass = f"could not be reached ({type(error).__name__})", True
            else:
                if answer.is_success:
                    return
                cause = f"answered {answer.status_code}"
                may_pass = answer.is_server_error or answer.status_code == 429
            if pause is None or not may_pass:
                raise NotificationFailed(f"The webhook at {urlsplit(url).hostname} {cause}.")
            time.sleep(pause)


class AppriseNotifier(BaseNotifier):
    """Sends the alert as plain text to each Apprise URL. `message` replaces its standard text."""

    template_fields: Sequence[str] = ("urls", "message")

    def __init__(self, urls: str | Sequence[str], *, message: str | None = None) -> None:
        super().__init__()
        if importlib.util.find_spec("apprise") is None:  # Better now than at the first failure.
            raise ImportError("AppriseNotifier needs Apprise: pip install 'dag-runtime[alerts]'")
        self.urls = [urls] if isinstance(urls, str) else list(urls)
        if not self.urls:
            raise ValueError("AppriseNotifier has nowhere to send to. Give at least one URL.")
        self.message = message

    def notify(self, context: Context) -> None:
        import apprise

        alert, problems = _alert(context, self.message), []
        for number, url in enumerate((str(url).strip() for url in self.urls), 1):
            mask_secret(url)
            service = apprise.Apprise()
            if not service.add(url):
                problems.append(f"URL {number} is not one that Apprise knows.")
            elif not service.notify(
                alert.message,
                title=alert.title,
                notify_type=SEVERITIES.get(alert.event, "info"),
                body_format=apprise.NotifyFormat.TEXT,
            ):
                problems.append(f"URL {number} did not take the alert.")
        if problems:
            raise NotificationFailed(" ".join(problems))


def _alert(context: Context, message: str | None) -> Alert:
    alert = Alert.of(context)
    if message is not None:
        alert.message = context.runtime.masked(message)
    return alert
