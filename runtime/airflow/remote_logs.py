"""`[logging] remote_logging`: the bucket that logs are copied to, and their names in it."""

from __future__ import annotations

import functools
import json
from datetime import UTC, datetime
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import urlsplit

from runtime.airflow import options
from runtime.airflow.cfg import Cfg, boolean, converted
from runtime.sdk.workloads import Source

if TYPE_CHECKING:
    from jinja2 import Template

    from runtime.sdk.connection import Connection
    from runtime.sdk.workloads import RunInfo
    from runtime.stores.tables.objects import UncopiedRow
    from runtime.stores.tables.runs import LogRow

_CLOUDS = {"s3": "s3", "gs": "gs", "wasb": "az", "wasbs": "az"}

# For each cloud: obstore's option, and the names that a connection's extra has for it.
_EXTRAS: dict[str, dict[str, tuple[str, ...]]] = {
    "s3": {
        "access_key_id": ("aws_access_key_id",),
        "secret_access_key": ("aws_secret_access_key",),
        "token": ("aws_session_token",),
        "region": ("region_name",),
        "endpoint": ("endpoint_url", "host"),
    },
    "gs": {"service_account": ("key_path",), "service_account_key": ("keyfile_dict",)},
    "az": {"account_key": ("shared_access_key", "account_key"), "sas_key": ("sas_token",)},
}
_LOGINS = {"s3": ("access_key_id", "secret_access_key"), "az": ("account_name", "account_key")}
_NOT_FOLLOWED = (
    *("role_arn", "profile_name", "impersonation_chain", "key_secret_name"),
    *("credential_config_file", "connection_string", "tenant_id"),
)
"""Other ways to sign in. To pass over one would be to write as somebody else."""


def is_on(cfg: Cfg) -> bool:
    text = cfg.get("logging", "remote_logging") or "False"
    return converted("logging", "remote_logging", text, boolean)


class RemoteLogs:
    """Owns one folder's settings for remote logging."""

    def __init__(self, cfg: Cfg) -> None:
        self._cfg = cfg
        self._folder = urlsplit(cfg.get("logging", "remote_base_log_folder") or "")
        self._cloud = _CLOUDS.get(self._folder.scheme, "")
        self.conn_id = cfg.get("logging", "remote_log_conn_id")

    @property
    def is_followed(self) -> bool:
        """Other places, such as CloudWatch and Elasticsearch, are no object storage."""
        return bool(self._cloud and self._folder.netloc)

    @property
    def url(self) -> str:
        container, is_named, _ = self._folder.netloc.partition("@")
        if self._cloud == "az" and not is_named:
            setting = "azure_remote_logging", "remote_wasb_log_container"
            container = f"{self._cfg.get(*setting) or 'airflow-logs'}/{container}"
        return f"{self._cloud}://{container}{self._folder.path}".rstrip("/")

    def storage_options(self, connection: Connection | None) -> dict[str, Any]:
        """What they leave out comes from the environment, as a provider's would."""
        found: dict[str, Any] = {}
        if self._cloud == "az" and "@" in self._folder.netloc:
            found["account_name"] = self._folder.netloc.partition("@")[2].partition(".")[0]
        if self._cloud == "gs" and (key := self._cfg.get("logging", "google_key_path")):
            found["service_account"] = key
        if self._cloud == "s3" and boolean(self._cfg.get("logging", "encrypt_s3_logs") or "0"):
            found["server_side_encryption"] = "AES256"
        if connection:
            found |= self._from_connection(connection)
        if found.get("endpoint", "").startswith("http://"):
            found["client_options"] = {"allow_http": True}
        return found

    def _from_connection(self, connection: Connection) -> dict[str, str]:
        given: dict[str, Any] = json.loads(connection.extra or "{}")
        extra = {name.rpartition("__")[2]: value for name, value in given.items()}
        for name in filter(extra.get, _NOT_FOLLOWED):
            raise ValueError(
                f"The {name} of connection {self.conn_id!r} is not supported for logs. Give the "
                "connection a key, or give the scheduler the right to write to the bucket."
            )
        found = {
            option: extra[name] if isinstance(extra[name], str) else json.dumps(extra[name])
            for option, names in _EXTRAS[self._cloud].items()
            for name in reversed(names)
            if extra.get(name)
        }
        login = zip(_LOGINS.get(self._cloud, ()), (connection.login, connection.password))  # noqa: B905
        return found | {option: value for option, value in login if value}

    def name(self, run: RunInfo, task_id: str, map_index: int, try_number: int) -> str:
        """By `log_filename_template`. A slash in a run's id must not lead to another folder."""
        date = datetime.fromtimestamp(run.logical_date or run.run_after, UTC)
        dates = {"logical_date": date, "execution_date": date}
        ids = {"dag_id": run.dag_id, "run_id": run.run_id.replace("/", "%2F"), "task_id": task_id}
        ids["task_id"] = task_id or "_callbacks"
        ti = SimpleNamespace(**ids, **dates, map_index=map_index, try_number=try_number)
        texts = {"ts": date.isoformat(), "ds": date.date().isoformat()}
        return self._template.render(vars(ti), ti=ti, **texts)

    @functools.cached_property
    def _template(self) -> Template:
        from jinja2 import StrictUndefined
        from jinja2.sandbox import SandboxedEnvironment

        setting = "logging", "log_filename_template"
        text = self._cfg.get(*setting) or options.default(*setting, self._cfg.version) or ""
        return SandboxedEnvironment(undefined=StrictUndefined).from_string(text)


def owed(log: LogRow, source: Source) -> UncopiedRow:
    """The row that says that a log is to be copied, and by which settings."""
    from runtime.stores.tables.objects import UncopiedRow  # It brings all the tables.

    place = log.run, log.task_id, log.map_index, log.try_number
    return UncopiedRow(*place, log.position, source.folder, source.airflow or 0)


def source_of(row: UncopiedRow) -> Source:
    return Source("", row.folder, airflow=cast(Any, row.airflow))
