"""Writes a small SQLite database with the columns of Airflow 2.11 that an adoption reads."""

import json
import pickle
import sqlite3
from datetime import UTC, datetime, timedelta

NAME = "dag_id, task_id, run_id, map_index"
SCHEMA = f"""
CREATE TABLE dag (dag_id PRIMARY KEY, is_paused, is_active, last_parsed_time,
  next_dagrun_data_interval_start, next_dagrun_data_interval_end);
CREATE TABLE dag_run (id INTEGER PRIMARY KEY, dag_id, run_id, run_type, state, conf, dag_hash,
  log_template_id, execution_date, data_interval_start, data_interval_end, queued_at, start_date,
  end_date, UNIQUE (dag_id, run_id));
CREATE TABLE task_instance ({NAME}, state, try_number, max_tries, start_date, end_date, updated_at,
  rendered_map_index, next_method, next_kwargs, trigger_id, trigger_timeout, PRIMARY KEY ({NAME}));
CREATE TABLE trigger (id INTEGER PRIMARY KEY, classpath, kwargs);
CREATE INDEX ti_dag_run ON task_instance (dag_id, run_id);
CREATE TABLE task_instance_history ({NAME}, try_number, state, start_date, end_date,
  UNIQUE ({NAME}, try_number));
CREATE TABLE xcom (dag_run_id INTEGER, {NAME}, key, value,
  PRIMARY KEY (dag_run_id, task_id, map_index, key));
CREATE TABLE rendered_task_instance_fields ({NAME}, rendered_fields, PRIMARY KEY ({NAME}));
CREATE TABLE dag_run_note (dag_run_id INTEGER PRIMARY KEY, content, user_id, updated_at);
CREATE TABLE task_instance_note ({NAME}, content, user_id, updated_at, PRIMARY KEY ({NAME}));
CREATE TABLE ab_user (id, username);
CREATE TABLE dataset (id INTEGER PRIMARY KEY, uri);
CREATE TABLE dataset_event (id INTEGER PRIMARY KEY, dataset_id, timestamp, extra, source_dag_id,
  source_run_id, source_task_id, source_map_index);
CREATE TABLE dagrun_dataset_event (dag_run_id INTEGER, event_id,
  PRIMARY KEY (dag_run_id, event_id));
CREATE TABLE dataset_dag_run_queue (dataset_id, target_dag_id);
CREATE TABLE dataset_alias (id INTEGER PRIMARY KEY, name);
CREATE TABLE dataset_alias_dataset_event (alias_id, event_id);
CREATE TABLE variable (key PRIMARY KEY, val, is_encrypted, description);
CREATE TABLE connection (conn_id PRIMARY KEY, conn_type, host, schema, login, password, port, extra,
  description, is_encrypted, is_extra_encrypted);
CREATE TABLE slot_pool (pool PRIMARY KEY, slots, include_deferred, description);
CREATE TABLE job (job_type, dag_id, state, latest_heartbeat, hostname);
CREATE TABLE serialized_dag (dag_id PRIMARY KEY, dag_hash, data, data_compressed, last_updated);
CREATE TABLE log_template (id, filename);
"""

DOWN_TO_2_7 = f"""
CREATE TABLE task_fail AS SELECT try_number AS id, {NAME}, start_date, end_date
  FROM task_instance_history;
DROP TABLE task_instance_history;
ALTER TABLE task_instance DROP COLUMN rendered_map_index;
"""

UP_TO_3_3 = """
ALTER TABLE dag ADD COLUMN is_stale DEFAULT 0;
ALTER TABLE dag DROP COLUMN is_active;
ALTER TABLE dag_run RENAME COLUMN execution_date TO logical_date;
ALTER TABLE dag_run ADD COLUMN run_after;
UPDATE dag_run SET run_after = data_interval_end, conf = '{}';
ALTER TABLE task_instance ADD COLUMN last_heartbeat_at;
ALTER TABLE task_instance ADD COLUMN id;
UPDATE task_instance SET id = rowid;
CREATE TABLE notes AS SELECT t.id AS ti_id, content, user_id, n.updated_at
  FROM task_instance_note n JOIN task_instance t USING (dag_id, task_id, run_id, map_index);
DROP TABLE task_instance_note;
ALTER TABLE notes RENAME TO task_instance_note;
UPDATE xcom SET value = CAST(value AS TEXT);
ALTER TABLE dataset RENAME TO asset;
ALTER TABLE dataset_event RENAME TO asset_event;
ALTER TABLE asset_event RENAME COLUMN dataset_id TO asset_id;
ALTER TABLE dataset_alias RENAME TO asset_alias;
ALTER TABLE dataset_alias_dataset_event RENAME TO asset_alias_asset_event;
CREATE TABLE asset_state_store (asset_id, key, value, updated_at, PRIMARY KEY (asset_id, key));
CREATE TABLE task_state_store (dag_run_id INTEGER, run_id, task_id, map_index, key, value,
  updated_at, expires_at);
ALTER TABLE dagrun_dataset_event RENAME TO dagrun_asset_event;
ALTER TABLE dataset_dag_run_queue RENAME TO asset_dag_run_queue;
ALTER TABLE asset_dag_run_queue RENAME COLUMN dataset_id TO asset_id;
"""

# The values of the first task stay in the old tables, as after an upgrade.
UP_TO_3_4 = f"""{UP_TO_3_3}
CREATE TABLE legacy_task_data_owner AS SELECT {NAME}, id AS task_instance_id FROM task_instance;
CREATE TABLE xcom_v2 AS SELECT t.id AS task_instance_id, key, value
  FROM xcom JOIN task_instance t USING ({NAME}) WHERE task_id <> 'extract';
UPDATE xcom SET value = '"hidden by the new table"' WHERE task_id <> 'extract';
ALTER TABLE xcom RENAME TO xcom_v1;
ALTER TABLE rendered_task_instance_fields RENAME TO rtif_v1;
CREATE TABLE rtif_v2 (task_instance_id, rendered_fields);
CREATE TABLE tries AS SELECT *, 1 AS working_set FROM task_instance;
INSERT INTO tries ({NAME}, try_number, state, start_date, end_date)
  SELECT * FROM task_instance_history;
DROP TABLE task_instance_history;
DROP TABLE task_instance;
ALTER TABLE tries RENAME TO task_instance;
ALTER TABLE task_instance RENAME COLUMN map_index TO region_index;
"""


def day(number):
    return datetime(2024, 1, 1, tzinfo=UTC) + timedelta(days=number - 1)


def run_id(number):
    return f"scheduled__{day(number).isoformat()}"


def _stored(value):
    return f"{value:%Y-%m-%d %H:%M:%S.%f}" if isinstance(value, datetime) else value


class WrittenAirflow:
    """Its DAGs are daily from the first of January 2024, and a run is named by its day."""

    def __init__(self, path):
        self.path, self.url = path, f"sqlite:///{path}"
        self.db = sqlite3.connect(path, isolation_level=None)
        self.db.executescript(f"PRAGMA synchronous = OFF; {SCHEMA}")

    def put(self, table, *values):
        marks = ", ".join("?" * len(values))
        insert = f"INSERT OR REPLACE INTO {table} VALUES ({marks})"
        return self.db.execute(insert, [*map(_stored, values)]).lastrowid

    def key(self, dag_id, number):
        query = "SELECT id FROM dag_run WHERE dag_id = ? AND run_id = ?"
        return (self.db.execute(query, (dag_id, run_id(number))).fetchone() or [None])[0]

    def dag(self, dag_id, *, paused=False, next_day=None, edges=None):
        following = (day(next_day), day(next_day + 1)) if next_day else (None, None)
        self.put("dag", dag_id, paused, True, datetime.now(UTC), *following)
        if edges:
            tasks = [{"task_id": name, "downstream_task_ids": to} for name, to in edges.items()]
            data = json.dumps({"dag": {"tasks": [{"__var": task} for task in tasks]}})
            self.put("serialized_dag", dag_id, "now", data, None, day(1))

    def run(self, dag_id, number, state="success", *, kind="scheduled", conf=None, **tasks):
        """Each other keyword is a task with its state."""
        due = day(number + 1)
        ended = due + timedelta(minutes=5) if state in ("success", "failed") else None
        about = dag_id, run_id(number), kind, state, pickle.dumps(conf or {}), "now", None
        self.put("dag_run", self.key(dag_id, number), *about, *[day(number)] * 2, *[due] * 3, ended)
        for task_id, task_state in tasks.items():
            self.task(dag_id, number, task_id, task_state)

    def task(self, dag_id, number, task_id, state, *, index=-1, tries=1, max_tries=0):
        name, began = (dag_id, task_id, run_id(number), index), day(number + 1)
        tries = tries if state not in (None, "skipped", "upstream_failed") else 0
        ended = began + timedelta(minutes=1) if state not in (None, "running") else None
        times = state and began, ended, None
        self.put("task_instance", *name, state, tries, max_tries, *times, *[None] * 5)
        for earlier in range(1, tries):
            self.put("task_instance_history", *name, earlier, "failed", began, began)

    def defer(self, task_id, method, kwargs, trigger=None):
        """`trigger` is a class and its stored arguments, unless it has fired."""
        self.db.execute(
            "UPDATE task_instance SET next_method = ?, next_kwargs = ?, trigger_id = ?, "
            "end_date = NULL WHERE task_id = ?",
            (method, json.dumps(kwargs), trigger and self.put("trigger", None, *trigger), task_id),
        )

    def xcom(self, dag_id, number, task_id, value, *, key="return_value", index=-1):
        data = value if isinstance(value, bytes) else json.dumps(value).encode()
        name = dag_id, task_id, run_id(number), index
        self.put("xcom", self.key(dag_id, number), *name, key, data)

    def rendered(self, dag_id, number, task_id, **fields):
        name = dag_id, task_id, run_id(number), -1
        self.put("rendered_task_instance_fields", *name, json.dumps(fields))
