"""Names assets and tables by OpenLineage's conventions, so that they join other tools' datasets."""

from __future__ import annotations

import re
from typing import NamedTuple

from runtime.sdk.connection import Connection

_SCHEMES = {
    "postgresql": "postgres",
    "mariadb": "mysql",
    "gcpbigquery": "bigquery",
    "google_cloud_platform": "bigquery",
    "gcs": "gs",
    "s3a": "s3",
    "s3n": "s3",
}
_PORTS = {
    "postgres": 5432,
    "redshift": 5439,
    "mysql": 3306,
    "mssql": 1433,
    "oracle": 1521,
    "trino": 8080,
    "presto": 8080,
    "hive": 10000,
    "cassandra": 9042,
    "kafka": 9092,
}
_DATABASES = {*_PORTS, "snowflake"} - {"kafka"}
_ROOTED = ("file", "hdfs", "dbfs", "abfss")  # Their names are paths; an object's key has no root.
_IN_CONTAINERS = ("abfss", "wasbs")  # What stands before the @ is a container, and not a user.
_REDSHIFT_HOST = re.compile(r"([^.]+)\.[^.]+\.([^.]+)\.redshift(?:-serverless)?\.amazonaws\.com")


class Dataset(NamedTuple):
    """The system that holds some data, and its name there."""

    namespace: str
    name: str


def of_asset(uri: str) -> Dataset:
    """A table's URI is `scheme://host:port/database/schema/table`, as in Airflow."""
    scheme, found, rest = uri.partition("://")
    if not found:
        return Dataset("file" if uri.startswith("/") else "asset", uri)
    scheme = _SCHEMES.get(scheme.lower(), scheme.lower())
    authority, _, path = rest.partition("/")
    user, _, address = authority.rpartition("@")
    path = path.strip("/")
    if scheme == "bigquery":
        return Dataset(scheme, ".".join([address, *path.split("/")]).strip("."))
    if scheme in _IN_CONTAINERS and user:
        address = f"{user.partition(':')[0]}@{address}"
    if scheme in _DATABASES:
        path = _table_name(scheme, path.partition("?")[0].split("/"))
    name = f"/{path}" if scheme in _ROOTED or not address else path or "/"
    if not address:
        return Dataset(scheme, name)
    host, port = re.findall(r"^(.*?)(?::(\d+))?$", address, re.DOTALL)[0]
    return Dataset(_namespace(scheme, host, port), name)


def of_table(table: str, conn_id: str | None, connection: Connection | None) -> Dataset:
    """The connection gives the server, and the database and schema that the SQL leaves out."""
    if connection is None or not connection.conn_type:
        return Dataset(f"table://{conn_id or 'unknown'}", table)
    kind = connection.conn_type.partition("+")[0]
    scheme, host, extra = _SCHEMES.get(kind, kind), connection.host or "", connection.extra_dejson
    match scheme:
        case "postgres" | "redshift":
            outer = [connection.schema or connection.login, "public"]
        case "mssql":
            outer = [connection.schema, "dbo"]
        case "trino" | "presto":
            outer = [extra.get("catalog", "hive"), connection.schema]
        case "snowflake":
            outer = [extra.get("database"), connection.schema or "public"]
            account = extra.get("account") or host.removesuffix(".snowflakecomputing.com")
            host = ".".join(filter(None, (account, extra.get("region"))))
        case "bigquery":
            outer = [extra.get("project"), None]
        case "oracle":
            outer = [extra.get("service_name") or extra.get("sid"), connection.schema]
        case "sqlite":
            outer, host = [], host or connection.schema or ""
        case _:
            outer = [connection.schema]
    parts = table.split(".")
    missing = outer[: max(len(outer) + 1 - len(parts), 0)]
    name = _table_name(scheme, [*map(str, filter(None, missing)), *parts])
    return Dataset(_namespace(scheme, host or "localhost", connection.port), name)


def _table_name(scheme: str, parts: list[str]) -> str:
    if scheme == "snowflake":  # It keeps names that were not quoted in capitals.
        parts = [part.upper() if part.islower() else part for part in parts]
    return ".".join(parts)


def _namespace(scheme: str, host: str, port: int | str | None) -> str:
    if scheme == "bigquery":
        return scheme
    if scheme == "snowflake":
        return f"snowflake://{_snowflake_account(host)}"
    if scheme == "redshift" and (cluster := _REDSHIFT_HOST.fullmatch(host)):
        host = ".".join(cluster.groups())
    port = port or _PORTS.get(scheme)
    return f"{scheme}://{host}:{port}" if port else f"{scheme}://{host}"


def _snowflake_account(account: str) -> str:
    """`organisation-account` stands alone. A locator is followed by its region and cloud."""
    name, *place = account.split(".")
    if "-" in name:
        return name
    return ".".join([name, *place, *["us-west-1", "aws"][len(place) :]])
