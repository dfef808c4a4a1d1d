"""A script as people write them for Airflow 2. It runs where `apache-airflow-client` 2 is."""

import ast
import json
import sys
import time
from datetime import UTC, datetime

import airflow_client.client as client
from airflow_client.client import apis, models
from airflow_client.client.exceptions import NotFoundException

address, token = sys.argv[1:]
line = client.ApiClient(client.Configuration(f"{address}/api/v1", username="ci", password=token))
dags, runs, tasks = apis.DAGApi(line), apis.DAGRunApi(line), apis.TaskInstanceApi(line)
RUN, FETCH = ("orders", "first"), ("orders", "first", "load.fetch")


def ended(dag_id, run_id):
    while (state := runs.get_dag_run(dag_id, run_id).state.value) in ("queued", "running"):
        time.sleep(0.02)
    return state


monitoring = apis.MonitoringApi(line)
assert monitoring.get_health().scheduler.status.value == "healthy"
assert monitoring.get_version().version.startswith("2.")
[error] = apis.ImportErrorApi(line).get_import_errors().import_errors
assert "oops" in apis.ImportErrorApi(line).get_import_error(error.import_error_id).stack_trace

assert [dag.dag_id for dag in dags.get_dags(limit=2, order_by="-dag_id").dags] == [
    "report",
    "orders",
]
assert dags.get_dags(tags=["sales"], paused=False).total_entries == 1
assert dags.get_dag_details("daily").catchup is False
assert dags.patch_dag("daily", models.DAG(is_paused=True), update_mask=["is_paused"]).is_paused
assert dags.patch_dags("dai", models.DAG(is_paused=True)).total_entries == 1
assert "def fetch" in dags.get_dag_source(dags.get_dag("orders").file_token).content
assert len(dags.get_tasks("orders").tasks) == 3
assert dags.get_task("orders", "shops").downstream_task_ids == ["load.fetch"]

day = datetime(2025, 1, 1, tzinfo=UTC)
new = models.DAGRun(dag_run_id="first", logical_date=day, conf={"broken": "west"})
assert runs.post_dag_run("orders", new).logical_date == day
assert ended(*RUN) == "failed"
assert runs.get_dag_runs("orders", state=["failed"], execution_date_gte=day).total_entries == 1
assert runs.get_dag_runs_batch(models.ListDagRunsForm(dag_ids=["daily"])).total_entries == 0
[failed] = tasks.get_task_instances(*RUN, state=["failed"]).task_instances
assert (failed.task_id, failed.map_index) == ("load.fetch", 2)
assert tasks.get_task_instances_batch(models.ListTaskInstanceForm()).total_entries == 5
assert tasks.get_mapped_task_instances(*FETCH).total_entries == 3
assert tasks.get_mapped_task_instance(*FETCH, 2).state.value == "failed"
assert tasks.get_task_instance(*RUN, "shops").try_number == 1
tasks.get_task_instance_tries(*RUN, "shops")
tasks.get_mapped_task_instance_tries(*FETCH, 2)
assert tasks.get_task_instance_try_details(*RUN, "shops", 1).state.value == "success"
assert tasks.get_mapped_task_instance_try_details(*FETCH, 2, 1).state.value == "failed"
[(_, log)] = ast.literal_eval(tasks.get_log(*FETCH, 1, map_index=2).content)
assert "west is closed" in log
xcoms = apis.XComApi(line)
assert [each.key for each in xcoms.get_xcom_entries(*RUN, "shops").xcom_entries] == ["return_value"]
assert xcoms.get_xcom_entry(*RUN, "shops", "return_value").value == "['north', 'south', 'west']"

runs.clear_dag_run(*RUN, models.ClearDagRun(dry_run=True))
cleared = dags.post_clear_task_instances("orders", models.ClearTaskInstances(dry_run=False))
assert len(cleared.task_instances) == 2 and ended(*RUN) == "failed"
success = models.UpdateTaskState("success")
tasks.patch_mapped_task_instance(
    *FETCH, 2, update_task_instance=models.UpdateTaskInstance(dry_run=False, new_state=success)
)
assert ended(*RUN) == "success"
failure = models.UpdateTaskState("failed")
tasks.patch_task_instance(*RUN, "total", models.UpdateTaskInstance(new_state=failure))
marking = models.UpdateTaskInstancesState(
    task_id="total", execution_date=str(day), new_state=failure
)
assert len(dags.post_set_task_instances_state("orders", marking).task_instances) == 1
assert ended(*RUN) == "success"  # Both were dry runs.

assert runs.set_dag_run_note(*RUN, models.SetDagRunNote(note="late")).note == "late"
note = models.SetTaskInstanceNote("checked")
assert tasks.set_task_instance_note(*RUN, "shops", note).note == "checked"
assert tasks.set_mapped_task_instance_note(*FETCH, 2, note).note == "checked"

datasets = apis.DatasetApi(line)
[dataset] = datasets.get_datasets(uri_pattern="lake").datasets
assert datasets.get_dataset(dataset.uri).consuming_dags[0].dag_id == "report"
datasets.create_dataset_event(models.CreateDatasetEvent(dataset.uri, extra={"rows": 3}))
assert datasets.get_dataset_events(dataset_id=dataset.id).total_entries == 2
started = runs.get_dag_runs("report").dag_runs[0].dag_run_id
assert runs.get_upstream_dataset_events("report", started).dataset_events[0].source_task_id

assert runs.update_dag_run_state(*RUN, models.UpdateDagRunState(state="failed")).dag_id
assert ended(*RUN) == "failed"
runs.delete_dag_run(*RUN)
dags.delete_dag("daily")

variables = apis.VariableApi(line)
variables.post_variables(models.Variable(key="region", value="north"))
variables.patch_variable("region", models.Variable(key="region", value="south"))
assert variables.get_variable("region").value == "south"
assert variables.get_variables().total_entries == 1
variables.delete_variable("region")

connections = apis.ConnectionApi(line)
connections.post_connection(models.Connection(connection_id="db", conn_type="postgres", port=1))
connections.patch_connection("db", models.Connection(host="h"), update_mask=["host"])
assert (connections.get_connection("db").host, connections.get_connections().total_entries) == (
    "h",
    1,
)
connections.delete_connection("db")

pools = apis.PoolApi(line)
pools.post_pool(models.Pool(name="few", slots=2))
assert pools.patch_pool("few", models.Pool(slots=3), update_mask=["slots"]).open_slots == 3
assert [pool.name for pool in pools.get_pools().pools] == ["default_pool", "few"]
pools.delete_pool(pools.get_pool("few").name)

try:
    runs.get_dag_run(*RUN)
except NotFoundException as refusal:
    print(json.dumps(refusal.status))
