"""Old packages that take parts of Airflow's insides as they are imported, or need an old Jinja."""

import jinjasql  # noqa: F401
from airflow import DAG
from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
from airflow.providers.common.sql.operators.sql import SQLCheckOperator
from airflow.providers.postgres.operators.postgres import PostgresOperator

with DAG("pinned", schedule=None):
    SQLCheckOperator(task_id="check", sql="SELECT 1", conn_id="warehouse")
    PostgresOperator(task_id="query", sql="SELECT 1")
    KubernetesPodOperator(task_id="pod", image="busybox", name="pod")
