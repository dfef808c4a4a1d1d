"""The migration from format 1 to format 2. Each change to a table adds its statements here."""

from __future__ import annotations

from runtime.stores.dialect import Dialect
from runtime.stores.table import Table
from runtime.stores.tables import tallies
from runtime.stores.tables.adoption import ADOPTED
from runtime.stores.tables.consumed import CONSUMED, REPAIR_RUN, UNRECORDED
from runtime.stores.tables.dags import DAG, FILE, IMPORT, POOL, RATE_USE, SCOPE_INDEXES, VERSION
from runtime.stores.tables.events import ASSET_EVENT, BACKFILL, EVENT_PARTITION_INDEX, REDONE
from runtime.stores.tables.freshness import AGE, BOUND
from runtime.stores.tables.lineage import OWED, SENT
from runtime.stores.tables.log_index import LOG_BLOCK
from runtime.stores.tables.objects import UNCOPIED
from runtime.stores.tables.partitions import PARTITION_INPUT, PARTITION_USE, PENDING_KEY
from runtime.stores.tables.runs import (
    KEY_INDEXES,
    LOG,
    LOG_ORDER_INDEX,
    PARTITION_INDEXES,
    RUN,
    UNDER_WAY_INDEX,
)
from runtime.stores.tables.schedules import SCHEDULE
from runtime.stores.tables.secrets import CONNECTION, HIDDEN, VARIABLE, SecretRow
from runtime.stores.tables.steps import CHILD, SIGNAL_QUEUE, STEP
from runtime.stores.tables.system import LEASE, SERVER, STANDBY
from runtime.stores.tables.tokens import TOKEN


def from_format_1(dialect: Dialect) -> list[str]:
    """Built from `dialect.add_column`, `create_table` and `create_index`, and plain SQL."""
    return [
        # One group of statements for each change, under a comment that says what it is for.
        # By these a leader tells that the database has lost commits.
        dialect.add_column(LEASE, "token", "''"),
        dialect.add_column(LEASE, "tick_before", "0"),
        # A standby times the lease on its own clock too. This was the default `lease_duration`.
        dialect.add_column(LEASE, "duration", "12"),
        # A leader that is cut off stops its tasks only if another process may begin them.
        *dialect.create_table(STANDBY),
        # Secrets that history may hold, and that no variable or connection does.
        *dialect.create_table(HIDDEN),
        # Pools, variables and connections may belong to a project.
        dialect.add_column(POOL, "project"),
        *_keyed_by_project(dialect, VARIABLE),
        *_keyed_by_project(dialect, CONNECTION),
        # A pool's rate holds across a restart.
        *dialect.create_table(RATE_USE),
        # The helpers, templates and read files of versions.
        *dialect.create_table(FILE),
        # A restart does not import unchanged files.
        *dialect.create_table(IMPORT),
        # The commit that a version was loaded from.
        dialect.add_column(VERSION, "git_commit"),
        # Only the machine that had a folder can tell that it is gone.
        dialect.add_column(DAG, "host"),
        # A sign-in link names the port that the server really uses.
        *dialect.create_table(SERVER),
        # A backfill is cancelled with the one that cascaded to it, and keeps its outcome.
        dialect.add_column(BACKFILL, "follows", "''"),
        *dialect.create_table(REDONE),
        # Schedules that are rows.
        *dialect.create_table(SCHEDULE),
        # The pages find what is running among any number of runs that start later.
        dialect.create_index(RUN, UNDER_WAY_INDEX),
        # Runs have keys.
        dialect.add_column(RUN, "user_key"),
        *(dialect.create_index(RUN, index) for index in KEY_INDEXES),
        # What was adopted from Airflow, and why a DAG is paused.
        *dialect.create_table(ADOPTED),
        dialect.add_column(DAG, "pause_reason"),
        dialect.add_column(DAG, "is_being_adopted"),
        # The logs that Airflow's remote logging has yet to copy.
        *dialect.create_table(UNCOPIED),
        # Durable steps, the signals that they take, and the runs that tasks start.
        *dialect.create_table(STEP),
        *dialect.create_table(SIGNAL_QUEUE),
        *dialect.create_table(CHILD),
        # Roles by project, and those that a DAG grants to groups.
        dialect.add_column(TOKEN, "projects"),
        dialect.add_column(TOKEN, "member_of"),
        dialect.add_column(TOKEN, "refresh_token"),
        dialect.add_column(TOKEN, "renewed_at"),
        dialect.add_column(DAG, "grants"),
        *(dialect.create_index(DAG, index) for index in SCOPE_INDEXES),
        # What runs consume from now on, and the repairs of those that are stale.
        *dialect.create_table(CONSUMED),
        *dialect.create_table(REPAIR_RUN),
        *dialect.create_table(UNRECORDED),
        "INSERT INTO unrecorded (id, until) "
        "SELECT 0, created_at FROM dag_run ORDER BY dag_run.id DESC LIMIT 1",
        dialect.add_column(BACKFILL, "target"),
        # Sums over ended runs. The first leader counts those that are there.
        *(statement for table in tallies.TABLES for statement in dialect.create_table(table)),
        "INSERT INTO untallied (id, change) SELECT id, 0 FROM dag_run WHERE ended_at IS NOT NULL",
        # How old assets are, and how old they may get.
        *dialect.create_table(AGE),
        *dialect.create_table(BOUND),
        # Runs and asset events have partitions, and a DAG's keys wait for their inputs.
        dialect.add_column(DAG, "partitions"),
        dialect.add_column(RUN, "partition_key"),
        dialect.add_column(RUN, "partition_date"),
        *(dialect.create_index(RUN, index) for index in PARTITION_INDEXES),
        dialect.add_column(ASSET_EVENT, "partition_key"),
        dialect.add_column(ASSET_EVENT, "partition_date"),
        dialect.create_index(ASSET_EVENT, EVENT_PARTITION_INDEX),
        *dialect.create_table(PARTITION_INPUT),
        *dialect.create_table(PENDING_KEY),
        *dialect.create_table(PARTITION_USE),
        # Logs are searched by time, and by the summaries of their blocks.
        dialect.create_index(LOG, LOG_ORDER_INDEX),
        *dialect.create_table(LOG_BLOCK),
        # OpenLineage events outlast a leader.
        *dialect.create_table(SENT),
        # Lineage rows are derived otherwise now, so the first leader derives the stored ones again.
        f"INSERT INTO lineage_rebuild (id, at) SELECT {OWED}, 0 "
        "WHERE EXISTS (SELECT 1 FROM lineage)",
    ]


def _keyed_by_project(dialect: Dialect, table: Table[SecretRow]) -> list[str]:
    """SQLite cannot change a table's key. All that the table has is shared."""
    columns = "name, token, fingerprint, updated_at"
    return [
        f"CREATE TABLE format_1_rows AS SELECT {columns} FROM {table.name}",
        f"DROP TABLE {table.name}",
        *dialect.create_table(table),
        f"INSERT INTO {table.name} ({columns}, project) SELECT {columns}, '' FROM format_1_rows",
        "DROP TABLE format_1_rows",
    ]
