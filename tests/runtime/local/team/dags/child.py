from airflow import DAG
from airflow.decorators import task
from airflow.models import Variable

with DAG("child", schedule=None):

    @task
    def note(dag_run=None):
        Variable.set("child_got", dag_run.conf["n"])

    note()
