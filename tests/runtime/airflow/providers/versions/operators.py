"""Operators that both the providers of Airflow 2's years and the newest have."""

from airflow import DAG
from airflow.models.baseoperator import chain
from airflow.providers.amazon.aws.operators import s3
from airflow.providers.amazon.aws.sensors.s3 import S3KeySensor
from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.providers.google.cloud.operators import gcs
from airflow.providers.google.cloud.sensors.gcs import GCSObjectExistenceSensor

try:
    from airflow.providers.postgres.operators.postgres import PostgresOperator as Query
except ImportError:
    Query = SQLExecuteQueryOperator

with DAG("amazon", schedule=None):
    chain(
        s3.S3CreateBucketOperator(task_id="make", bucket_name="exports"),
        s3.S3CreateObjectOperator(task_id="put", s3_bucket="exports", s3_key="{{ ds }}", data="a"),
        S3KeySensor(task_id="wait", bucket_key="s3://exports/{{ ds }}"),
        s3.S3ListOperator(task_id="list", bucket="exports"),
    )

with DAG("google", schedule=None):
    chain(
        GCSObjectExistenceSensor(task_id="wait", bucket="lake", object="old"),
        gcs.GCSDeleteObjectsOperator(task_id="delete", bucket_name="lake", objects=["old"]),
        gcs.GCSListObjectsOperator(task_id="list", bucket="lake"),
    )

with DAG("postgres", schedule=None, default_args={"conn_id": "postgres_default"}):
    Query(task_id="make", sql="CREATE TABLE days AS SELECT '{{ ds }}'::text AS day") >> Query(
        task_id="read", sql="SELECT day FROM days"
    )
