from airflow.providers.amazon.aws.operators.glue import GlueJobOperator
from airflow.providers.google.cloud.operators.bigquery import BigQueryInsertJobOperator
from airflow.sdk import DAG

with DAG("jobs", default_args={"retries": 1, "retry_delay": 0}):
    GlueJobOperator(task_id="glue", job_name="nightly", durable=True, job_poll_interval=0.2)
    BigQueryInsertJobOperator(
        task_id="bigquery",
        project_id="shop",
        location="EU",
        configuration={"query": {"query": "SELECT 1", "useLegacySql": False}},
    )
