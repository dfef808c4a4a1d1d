"""`KEY_cmd` and `KEY_secret`: a setting that a command prints, or a secrets backend holds."""

from __future__ import annotations

import shlex

from runtime.airflow import options
from runtime.airflow.cfg import Cfg
from runtime.sdk.exceptions import AirflowConfigException
from runtime.sdk.masking import mask_secret

_SENSITIVE = {
    "api": "secret_key",
    "api_auth": "jwt_secret",
    "celery": "broker_url flower_basic_auth result_backend",
    "core": "asset_manager_kwargs dataset_manager_kwargs fernet_key internal_api_secret_key",
    "database": "sql_alchemy_conn sql_alchemy_conn_async sql_alchemy_engine_args",
    "logging": "remote_task_handler_kwargs",
    "sentry": "sentry_dsn",
    "smtp": "smtp_password",
    "webserver": "secret_key",
}
"""Airflow has the two forms only for these. A team's own `build_cmd` is not to be run."""


def indirect_value(cfg: Cfg, section: str, key: str) -> str | None:
    names = options.spellings(section, key)
    if not any(key in _SENSITIVE.get(section, "").split() for section, key in names):
        return None
    for form, read in (("cmd", _printed), ("secret", _kept)):
        for section, key in names:
            if where := cfg.get(section, f"{key}_{form}"):
                value = read(cfg, where, f"Airflow's [{section}] {key}_{form}")
                mask_secret(value and value.strip(), key)
                return value
    return None


def _printed(cfg: Cfg, command: str, setting: str) -> str:
    import subprocess

    try:
        return subprocess.check_output(shlex.split(command), stdin=subprocess.DEVNULL, text=True)
    except subprocess.CalledProcessError as error:
        raise AirflowConfigException(f"{setting} ended with code {error.returncode}.") from None
    except (OSError, ValueError) as error:
        raise AirflowConfigException(f"{setting} cannot be run: {error}.") from None


def _kept(cfg: Cfg, name: str, setting: str) -> str | None:
    from runtime.airflow.secret_backends import make_backend

    if not (path := cfg.get("secrets", "backend")):
        raise AirflowConfigException(f"{setting} needs a [secrets] backend. Name one.")
    backend = make_backend(path, cfg.get("secrets", "backend_kwargs") or "")
    value: str | None = backend.get_config(name)
    return value
