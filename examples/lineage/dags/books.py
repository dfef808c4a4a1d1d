"""Finance closes the books once that day's orders are loaded."""

from runtime.sdk import DAG, EmptyOperator, ExternalTaskSensor

with DAG("books", project="finance", default_args={"owner": "fay"}):
    orders = ExternalTaskSensor(
        task_id="orders",
        external_dag_id="ingest",
        external_task_id="load",
        failed_states=["failed", "upstream_failed"],
    )
    orders >> EmptyOperator(task_id="close")
