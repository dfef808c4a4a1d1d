"""A script as people write them for Airflow 3. It runs where `apache-airflow-client` 3 is."""

import json
import sys
import time
import urllib.request
from datetime import UTC, datetime

import airflow_client.client as client

address, token = sys.argv[1:]
login = json.dumps({"username": "ci", "password": token}).encode()
with urllib.request.urlopen(f"{address}/auth/token", login) as answer:
    access_token = json.load(answer)["access_token"]
line = client.ApiClient(client.Configuration(host=address, access_token=access_token))
dags, runs, tasks = client.DAGApi(line), client.DagRunApi(line), client.TaskInstanceApi(line)
RUN, FETCH = ("orders", "first"), ("orders", "first", "load.fetch")


def ended(dag_id, run_id):
    while (state := runs.get_dag_run(dag_id, run_id).state) in ("queued", "running"):
        time.sleep(0.02)
    return state


assert client.MonitorApi(line).get_health().scheduler.status == "healthy"
assert client.VersionApi(line).get_version().version.startswith("3.")
[error] = client.ImportErrorApi(line).get_import_errors().import_errors
assert "oops" in client.ImportErrorApi(line).get_import_error(error.import_error_id).stack_trace

listed = dags.get_dags(limit=2, order_by=["-dag_id"])
assert [dag.dag_id for dag in listed.dags] == ["report", "orders"] and listed.total_entries == 3
assert dags.get_dags(tags=["sales"], paused=False).total_entries == 1
assert dags.get_dag("daily").timetable_summary
assert dags.get_dag_details("report").asset_expression
assert dags.patch_dag("daily", client.DAGPatchBody(is_paused=True)).is_paused
assert dags.patch_dags(client.DAGPatchBody(is_paused=True), dag_id_pattern="dai").total_entries == 1
assert "def fetch" in client.DagSourceApi(line).get_dag_source("orders").content
assert client.TaskApi(line).get_tasks("orders").total_entries == 3
assert client.TaskApi(line).get_task("orders", "shops").downstream_task_ids == ["load.fetch"]

day = datetime(2025, 1, 1, tzinfo=UTC)
new = client.TriggerDAGRunPostBody(dag_run_id="first", logical_date=day, conf={"broken": "west"})
assert runs.trigger_dag_run("orders", new).logical_date == day
assert ended(*RUN) == "failed"
assert runs.get_dag_runs("orders", state=["failed"], logical_date_gte=day).total_entries == 1
batch = client.DAGRunsBatchBody(dag_ids=["daily"])
assert runs.get_list_dag_runs_batch("~", batch).total_entries == 0
[failed] = tasks.get_task_instances(*RUN, state=["failed"]).task_instances
assert (failed.task_id, failed.map_index) == ("load.fetch", 2)
assert tasks.get_task_instances_batch("~", "~", client.TaskInstancesBatchBody()).total_entries == 5
assert tasks.get_mapped_task_instances(*FETCH).total_entries == 3
assert tasks.get_mapped_task_instance(*FETCH, 2).state == "failed"
assert tasks.get_task_instance(*RUN, "shops").try_number == 1
assert tasks.get_task_instance_tries(*RUN, "shops").total_entries == 1
assert tasks.get_mapped_task_instance_tries(*FETCH, 2).total_entries == 1
assert tasks.get_task_instance_try_details(*RUN, "shops", 1).state == "success"
assert tasks.get_mapped_task_instance_try_details(*FETCH, 1, 2).state == "failed"
assert "west is closed" in tasks.get_log(*FETCH, 1, map_index=2).to_json()
xcoms = client.XComApi(line)
assert xcoms.get_xcom_entries(*RUN, "shops").xcom_entries[0].key == "return_value"
value = xcoms.get_xcom_entry("orders", "shops", "first", "return_value").to_dict()["value"]
assert value == ["north", "south", "west"]

# The client cannot decode a dry run's answer: every task instance fits both of its two models.
preview = runs.clear_dag_run_without_preload_content(*RUN, client.DAGRunClearBody())
assert preview.json()["total_entries"] == 5
assert runs.clear_dag_run(*RUN, client.DAGRunClearBody(dry_run=False)).to_dict()["dag_run_id"]
assert ended(*RUN) == "failed"
cleared = tasks.post_clear_task_instances("orders", client.ClearTaskInstancesBody(dry_run=False))
assert cleared.total_entries == 2 and ended(*RUN) == "failed"
success = client.PatchTaskInstanceBody(new_state="success")
assert tasks.patch_task_instance_dry_run(*FETCH, success).total_entries
assert tasks.patch_task_instance_dry_run_by_map_index(*FETCH, 2, success).total_entries
assert ended(*RUN) == "failed"
tasks.patch_task_instance_by_map_index(*FETCH, 2, success)
assert ended(*RUN) == "success"
assert tasks.patch_task_instance(*RUN, "total", success).task_instances[0].state == "success"

assets = client.AssetApi(line)
[asset] = assets.get_assets(uri_pattern="lake").assets
assert assets.get_asset(asset.id).scheduled_dags[0].dag_id == "report"
made = assets.create_asset_event(client.CreateAssetEventsBody(asset_id=asset.id, extra={"rows": 3}))
events = assets.get_asset_events(asset_id=asset.id, order_by=["-timestamp"])
assert (events.total_entries, events.asset_events[0].id) == (2, made.id)
started = runs.get_dag_runs("report").dag_runs[0].dag_run_id
assert runs.get_upstream_asset_events("report", started).asset_events[0].source_task_id == "total"

runs.patch_dag_run(*RUN, client.DAGRunPatchBody(state="failed"))
assert ended(*RUN) == "failed"
runs.delete_dag_run(*RUN)
dags.delete_dag("daily")

variables = client.VariableApi(line)
variables.post_variable(client.VariableBody(key="region", value="north"))
variables.patch_variable("region", client.VariableBody(key="region", value={"a": 1}))
assert variables.get_variable("region").value == '{"a": 1}'
assert variables.get_variables(variable_key_pattern="reg").total_entries == 1
variables.delete_variable("region")

connections = client.ConnectionApi(line)
connections.post_connection(client.ConnectionBody(connection_id="db", conn_type="postgres", port=1))
change = client.ConnectionBody(connection_id="db", conn_type="other", host="h")
connections.patch_connection("db", change, update_mask=["host"])
stored = connections.get_connection("db")
assert (stored.conn_type, stored.host, stored.port) == ("postgres", "h", 1)
assert connections.get_connections().total_entries == 1
connections.delete_connection("db")

pools = client.PoolApi(line)
pools.post_pool(client.PoolBody(name="few", slots=2))
assert pools.patch_pool("few", client.PoolPatchBody(slots=3), ["slots"]).open_slots == 3
assert [pool.name for pool in pools.get_pools().pools] == ["default_pool", "few"]
pools.delete_pool(pools.get_pool("few").name)

try:
    runs.get_dag_run(*RUN)
except client.exceptions.NotFoundException as refusal:
    print(json.dumps(refusal.status))
