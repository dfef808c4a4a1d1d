from datetime import datetime

from airflow import DAG
from airflow.operators.bash import BashOperator

with DAG("macro", schedule=None, start_date=datetime(2026, 1, 1)) as dag:
    BashOperator(task_id="a", bash_command="echo {{ macros.company.fiscal(ds) }}")
