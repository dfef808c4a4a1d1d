"""The releases of Airflow and of its providers that the surface is derived from.

Each set is unpacked under `.tools/surface` with none of its dependencies, so it takes about 20 MB.
"""

import shutil
import subprocess
import sys
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
HOME = REPOSITORY / ".tools/surface"


def _third(core, standard=None):
    sdk = "1" + core[1:]
    more = [f"apache-airflow-providers-standard=={standard}"] if standard else []
    return [f"apache-airflow-core=={core}", f"apache-airflow-task-sdk=={sdk}", *more]


RELEASES = {
    "2.7.0": ["apache-airflow==2.7.0"],
    **{v: [f"apache-airflow=={v}"] for v in ("2.7.3", "2.8.4", "2.9.3", "2.10.5", "2.11.2")},
    "3.0.6": _third("3.0.6", standard="1.6.0"),
    "3.1.8": _third("3.1.8"),
    "3.2.2": _third("3.2.2"),
    "3.3.2": _third("3.3.2", standard="1.22.1"),
    "3.4.1": _third("3.4.1", standard="1.23.0"),
}
"""The oldest that we follow, then the last of each minor version."""

_MOST_USED = """airbyte amazon apache-spark celery cncf-kubernetes common-sql databricks dbt-cloud
docker ftp google hashicorp http imap jdbc microsoft-azure microsoft-mssql mongo mysql odbc oracle
postgres redis sftp slack smtp snowflake sqlite ssh trino"""
PROVIDERS = {
    "2023-07-01": _MOST_USED,
    "2024-12-31": f"{_MOST_USED} common-compat common-io",
    "2027-01-01": f"{_MOST_USED} common-compat common-io common-messaging",
}
"""By the date at which their newest versions are taken."""

ADD_ONS = {"astronomer-cosmos": "cosmos", "dag-factory": "dagfactory", "gusty": "gusty"}
"""Each with its top module."""


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *map(str, arguments)], check=True)


def _unpacked(name, *arguments):
    folder, wanted = HOME / name, " ".join(arguments)
    made = folder / "made"
    if not made.exists() or made.read_text() != wanted:
        shutil.rmtree(folder, ignore_errors=True)
        options = "--python", sys.executable, "--no-deps", "--target", folder
        uv("pip", "install", *options, *arguments)
        made.write_text(wanted)
    return folder


def release(version):
    return _unpacked(f"airflow-{version}", *RELEASES[version])


def providers(date):
    names = [f"apache-airflow-providers-{name}" for name in PROVIDERS[date].split()]
    names += [*ADD_ONS, "aenum"]  # Cosmos reads its enumerations, so no mock can stand for that.
    return _unpacked(f"providers-{date}", "--exclude-newer", date, *names)
