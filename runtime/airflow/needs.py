"""What a file's imports from `airflow` need: packages to install, and names that we lack."""

from __future__ import annotations

from collections.abc import Iterable

from runtime.airflow.finder import installed_folders, why_missing
from runtime.airflow.names import MOVED_TO_PROVIDERS
from runtime.airflow.providers import distribution_of, package_of


def _provider_for(name: str) -> str | None:
    moved = MOVED_TO_PROVIDERS.get(name) or MOVED_TO_PROVIDERS.get(name.rpartition(".")[0])
    return package_of(next(iter(moved.values())).partition(":")[0] if moved else name)


def to_install(names: Iterable[str]) -> list[str]:
    packages = filter(None, map(_provider_for, names))
    return sorted({distribution_of(each) for each in packages if not installed_folders(each)})


def unsupported(names: Iterable[str]) -> list[str]:
    return sorted(set(filter(None, map(why_missing, names))))


def how_to_get(module: str) -> str | None:
    """The remedy for a failed import from a provider."""
    package = package_of(module)
    if package is None:
        return None
    if not installed_folders(package):
        return f"Install it with `pip install {distribution_of(package)}`."
    return (
        f"The installed {distribution_of(package)} does not have it. Install the version that "
        "the file was written for."
    )
