from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
from airflow.providers.docker.operators.docker import DockerOperator
from airflow.providers.google.cloud.hooks.gcs import GCSHook
from airflow.providers.google.cloud.operators.bigquery import BigQueryInsertJobOperator
from airflow.providers.google.cloud.operators.kubernetes_engine import GKEStartPodOperator
from airflow.providers.google.cloud.transfers.gcs_to_bigquery import GCSToBigQueryOperator
from airflow.providers.ssh.operators.ssh import SSHOperator
from airflow.sdk import DAG, task

with DAG("clouds"):
    BigQueryInsertJobOperator(task_id="query", configuration={"query": {}}, location="EU")
    GCSToBigQueryOperator(
        task_id="load", bucket="b", source_objects=["a"], destination_project_dataset_table="d.t"
    )
    GKEStartPodOperator(task_id="gke", location="EU", cluster_name="c", image="i", name="n")
    KubernetesPodOperator.partial(task_id="pods", image="i").expand(arguments=[["a"], ["b"]])
    DockerOperator(task_id="container", image="i", command="true")
    SSHOperator(task_id="remote", ssh_conn_id="host", command="true")

    @task
    def listing():
        return GCSHook().list("b")

    @task.docker(image="i")
    def in_docker(names):
        return len(names)

    @task.kubernetes(image="i")
    def in_a_pod(count):
        return count

    in_a_pod(in_docker(listing()))
