"""What a team has set for Airflow: `AIRFLOW__SECTION__KEY`, then `airflow.cfg`."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from runtime.airflow import options
from runtime.sdk.exceptions import AirflowConfigException
from runtime.sdk.workloads import Source

if TYPE_CHECKING:
    from configparser import ConfigParser

T = TypeVar("T")

LOCAL_SETTINGS = "airflow_local_settings"


class Cfg:
    """The settings that apply to one DAG file."""

    def __init__(self, source: Source) -> None:
        self.dags_folder = source.folder
        self.home = home_of(self.dags_folder)
        self.version = source.airflow
        self._our_timezone = source.timezone

    def get(self, section: str, key: str) -> str | None:
        """Under any name that the option has had."""
        names = options.spellings(section, key)
        values = [os.environ.get(_prefix(section) + key.upper()) for section, key in names]
        if self._file:
            values += [_option(self._file, section, key) for section, key in names]
        value = next((value for value in values if value is not None), None)
        return expanded(value)

    def keys(self, section: str) -> set[str]:
        """Those that are set in a section."""
        found = set()
        for name in options.section_names(section):
            prefix = _prefix(name)
            found |= {key[len(prefix) :].lower() for key in os.environ if key.startswith(prefix)}
            if self._file and self._file.has_section(name):
                found |= set(self._file.options(name))
        return found

    def timezone(self) -> str:
        """Our own setting wins, unless it is UTC."""
        name = self.get("core", "default_timezone") if self._our_timezone == "UTC" else None
        return converted("core", "default_timezone", name, _zone) if name else self._our_timezone

    @functools.cached_property
    def _file(self) -> ConfigParser | None:
        path = file_in(self.home)
        return _parse(path, os.stat(path).st_mtime_ns) if os.path.isfile(path) else None


def _prefix(section: str) -> str:
    return f"AIRFLOW__{section.replace('.', '_').upper()}__"


def home_of(dags_folder: str) -> str:
    return os.path.abspath(os.environ.get("AIRFLOW_HOME") or os.path.dirname(dags_folder))


def file_in(airflow_home: str) -> str:
    return os.environ.get("AIRFLOW_CONFIG") or os.path.join(airflow_home, "airflow.cfg")


def expanded(text: str | None) -> str | None:
    return text and os.path.expanduser(os.path.expandvars(text))


def converted(section: str, key: str, text: str, convert: Callable[[str], T]) -> T:
    try:
        return convert(text)
    except (ImportError, AttributeError, ValueError) as error:
        message = f"The Airflow setting [{section}] {key} has a wrong value: {error}."
        raise AirflowConfigException(message) from None


def boolean(text: str) -> bool:
    word = text.partition("#")[0].strip().lower()
    if word not in ("t", "true", "1", "f", "false", "0"):
        raise ValueError("write True or False")
    return word in ("t", "true", "1")


def _zone(name: str) -> str:
    import pendulum
    from pendulum.tz.local_timezone import get_local_timezone

    if name.lower() == "system":
        return get_local_timezone().name
    try:
        return pendulum.timezone(name).name
    except Exception:  # What pendulum 2 raises has no public name.
        raise ValueError(f"{name!r} is no time zone; write one such as Europe/Oslo") from None


@functools.lru_cache(maxsize=8)
def _parse(path: str, modified: int) -> ConfigParser:
    """Its errors give a line's number and never its text, which may be a secret."""
    from configparser import ConfigParser, ParsingError

    parser = ConfigParser()
    try:
        parser.read(path, encoding="utf-8-sig")
    except UnicodeError:
        raise AirflowConfigException(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except ParsingError as error:
        line = getattr(error, "lineno", None) or error.errors[0][0]
        raise AirflowConfigException(
            f"Line {line} of {path} is not `key = value` under a [section]. Mend or remove it."
        ) from None
    return parser


def _option(file: ConfigParser, section: str, key: str) -> str | None:
    from configparser import InterpolationError

    try:
        return file.get(section, key, fallback=None)
    except InterpolationError:  # Its own text quotes the value.
        raise AirflowConfigException(
            f"The setting [{section}] {key} in airflow.cfg has a % that refers to nothing. "
            "Write it as %%."
        ) from None
