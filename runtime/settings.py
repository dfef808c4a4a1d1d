"""Every setting, and how arguments, the environment and `runtime.toml` combine into them."""

from __future__ import annotations

import difflib
import logging
import os
import zoneinfo
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from runtime.errors import InvalidInput, suggestion
from runtime.principal import Principal, Role
from runtime.urls import is_http_url, is_private_url

MIB = 1024 * 1024
PREFIX = "RUNTIME_"

Count = Annotated[int, Meta(ge=1)]
Seconds = Annotated[float, Meta(gt=0)]

log = logging.getLogger("runtime")


class Team(Struct, frozen=True, forbid_unknown_fields=True):
    """Projects that share executors of their own."""

    projects: tuple[str, ...] = ()
    executors: dict[str, dict[str, Any]] = {}


class Settings(Struct, frozen=True, kw_only=True):
    """Spans are in seconds and sizes in bytes. `make docs` writes docs/settings.md from this."""

    # Store and DAGs
    db: str = "sqlite:///.runtime/state.db"
    """`sqlite:///relative.db`, `sqlite:////absolute.db` or `postgresql://...`"""
    db_schema: str | None = None
    """The PostgreSQL schema for our tables"""
    secret_key: str | None = None
    """Encrypts variables and connections; see [the database](database.md#secrets)"""
    secrets_backend: str | None = None
    """The import path of a [secrets backend](secrets.md#a-secrets-backend)"""
    lease_duration: Seconds = 12.0
    """How long a leader that is frozen or cut off keeps the lead"""
    retention_days: Annotated[float, Meta(gt=0)] | None = None
    """Each hour, delete history older than this"""
    default_timezone: str = "UTC"
    """What a date with no zone means"""
    airflow: Literal[2, 3] | None = None
    """2 or 3: the version that Airflow files were written for"""
    task_role: Literal["viewer", "operator", "admin"] = "operator"
    """The role of [`airflow` inside a task](airflow-scripts.md#inside-a-task)"""
    import_timeout: Seconds = 30.0
    """For one DAG file"""
    rescan_interval: Seconds = 600.0
    """How often unchanged files are imported again"""

    # Running
    loop_slots: Count = 256
    """Async tasks at once"""
    thread_slots: Count = 32
    """Tasks in threads at once"""
    process_slots: Count = 32
    """Tasks in processes at once"""
    executors: dict[str, dict[str, Any]] = {}
    """Further [executors](executors.md), by name, with their options"""
    teams: dict[str, Team] = {}
    """Projects with executors of their own; see [deployment](deployment.md)"""
    pools: dict[str, Count] = {}
    """Slots by pool name, set each time a leader starts"""
    shutdown_grace: Annotated[float, Meta(ge=0)] = 30.0
    """How long a stop waits for running tasks"""
    kill_grace: Seconds = 3.0
    """Between asking a process to end and killing it"""
    start_timeout: Seconds = 600.0
    """How long an executor may hold a task before it begins"""
    callback_timeout: Seconds = 600.0
    """For the callbacks of one event"""
    blocked_loop_warning: Seconds = 1.0
    """Code that holds the loop this long is named in a warning"""

    # Web and outside systems
    host: str = "127.0.0.1"
    """Where `runtime serve` listens"""
    port: Annotated[int, Meta(ge=0, le=65535)] = 8080
    """0 takes any free port"""
    base_url: str | None = None
    """The address of the pages, for links in alerts"""
    object_storage: str | None = None
    """The URL of a bucket or folder for large XComs"""
    object_storage_options: dict[str, Any] = {}
    """Its endpoint, credentials and other options"""
    object_threshold: Count = MIB
    """Larger XComs go to object storage"""
    openlineage_url: str | None = None
    """Where to send [OpenLineage](lineage.md) events"""

    # Single sign-on
    oidc_issuer: str | None = None
    """The address of an [OpenID Connect provider](sign-in.md)"""
    oidc_client_id: str | None = None
    """What the provider calls this application"""
    oidc_client_secret: str | None = None
    """Leave it out for a public client"""
    oidc_roles: dict[str, Role | dict[str, Role]] = {}
    """For each group, a role for everything, or a role by project"""
    oidc_groups_claim: str = "groups"
    """Where the provider names the groups. Dots lead into an object, and spaces part several."""
    oidc_name_claim: str | None = None
    """Names the person; by default `email`, else `preferred_username`, else `sub`"""
    oidc_scopes: str | None = None
    """By default `openid email profile`, and `groups` and `offline_access` where offered"""
    oidc_session_life: Annotated[float, Meta(gt=0, le=30 * 24 * 3600)] = 8 * 3600.0
    """How long a sign-in lasts, at most 30 days"""

    # Limits
    max_xcom_size: Count = 64 * MIB
    """The pushing task fails"""
    max_object_size: Count = 1024 * MIB
    """The same, with object storage"""
    max_conf_size: Count = MIB
    """The trigger, signal or asset event is refused"""
    max_log_size: Count = 16 * MIB
    """The attempt's log is cut, and says so"""
    max_map_length: Count = 1_000_000
    """The mapped task fails"""
    max_tasks: Count = 100_000
    """The DAG is not loaded"""

    def __repr__(self) -> str:
        """Tracebacks and error reports may hold it."""
        values = msgspec.structs.asdict(self)
        values |= {name: values[name] and "***" for name in ("secret_key", "oidc_client_secret")}
        return f"Settings({', '.join(f'{name}={value!r}' for name, value in values.items())})"

    @classmethod
    def load(
        cls, given: Mapping[str, Any], file: Path | None = None, base: Settings | None = None
    ) -> Settings:
        """Take `given`, then `base` or else the environment and the file. None is not given."""
        chosen = {name: value for name, value in given.items() if value is not None}
        if base:
            values = msgspec.structs.asdict(base) | chosen
        else:
            values = (_from_file(file) if file else {}) | _from_environment() | chosen
        for name in (values.keys() | given.keys()) - set(cls.__struct_fields__):
            remedy = suggestion(name, cls.__struct_fields__, "See the reference for the names.")
            raise InvalidInput(f"There is no setting {name!r}. {remedy}")
        try:
            settings = msgspec.convert(values, cls, strict=False)
            zoneinfo.ZoneInfo(settings.default_timezone)
        except msgspec.ValidationError as error:
            raise InvalidInput(f"A setting has a wrong value: {error}.") from None
        except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
            raise InvalidInput(
                f"The default_timezone {values['default_timezone']!r} is not a known time zone. "
                "Use a name such as 'Europe/Berlin'."
            ) from None
        if settings.base_url and not is_http_url(settings.base_url):
            raise InvalidInput(
                f"The base_url {settings.base_url!r} is not an address. Begin it with https://."
            )
        _check_oidc(settings)
        return settings


def _check_oidc(settings: Settings) -> None:
    needed = "oidc_issuer", "oidc_client_id", "oidc_roles", "oidc_groups_claim"
    names = [name for name in Settings.__struct_fields__ if name.startswith("oidc_")]
    # The secret is in the environment, which also reaches programs that read no runtime.toml.
    names.remove("oidc_client_secret")
    defaults = Settings()
    if all(getattr(settings, name) in ("", getattr(defaults, name)) for name in names):
        return
    if missing := [name for name in needed if not getattr(settings, name)]:
        raise InvalidInput(f"Single sign-on lacks {' and '.join(missing)}. Set all that it needs.")
    if not is_private_url(settings.oidc_issuer or ""):
        raise InvalidInput(
            f"The oidc_issuer {settings.oidc_issuer!r} is not a secure address. Begin it with "
            "https://. Only a provider on this machine may have http://."
        )
    for group, roles in settings.oidc_roles.items():
        Principal("anyone", None, roles if isinstance(roles, dict) else {}, (group,))


def _from_file(file: Path) -> dict[str, Any]:
    try:
        text = file.read_text(encoding="utf-8-sig")
        import tomllib  # Slow, and most programs have no such file.

        return tomllib.loads(text)
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise InvalidInput(f"{file} is not valid TOML in UTF-8: {error}.") from None


def _from_environment() -> dict[str, Any]:
    if not any(name.startswith(PREFIX) for name in os.environ):
        return {}  # Listing the fields evaluates all their annotations.
    fields = {PREFIX + field.name.upper(): field for field in msgspec.structs.fields(Settings)}
    values: dict[str, Any] = {}
    for name, text in os.environ.items():
        if field := fields.get(name):
            is_table = field.default_factory is dict
            try:
                values[field.name] = msgspec.json.decode(text) if is_table else text
            except msgspec.DecodeError as error:
                raise InvalidInput(f"{name} must hold a JSON object: {error}.") from None
        elif name.startswith(PREFIX):
            for similar in difflib.get_close_matches(name, fields, n=1, cutoff=0.9):
                log.warning("%s is not a setting and has no effect. Is it %s?", name, similar)
    return values
