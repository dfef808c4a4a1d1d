from airflow.providers.common.sql.operators.sql import (
    SQLExecuteQueryOperator,
    SQLValueCheckOperator,
)
from airflow.providers.common.sql.sensors.sql import SqlSensor
from airflow.providers.postgres.hooks.postgres import PostgresHook
from airflow.sdk import DAG, BaseHook, task

with DAG("database", default_args={"conn_id": "warehouse"}):
    create = SQLExecuteQueryOperator(task_id="create", sql="create.sql")

    @task
    def insert():
        PostgresHook("warehouse").insert_rows("orders", [("north", 3), ("south", 4)])
        return type(BaseHook.get_hook("warehouse")).__name__

    total = SQLExecuteQueryOperator(
        task_id="total",
        sql="SELECT sum(amount)::int, '{{ ds }}' FROM orders WHERE amount > %(least)s",
        parameters={"least": 0},
    )
    check = SQLValueCheckOperator(task_id="check", sql="SELECT count(*) FROM orders", pass_value=2)
    sense = SqlSensor(task_id="sense", sql="SELECT count(*) FROM orders")

    @task.sql
    def decorated(shop):
        return f"SELECT amount FROM orders WHERE shop = '{shop}'"

    create >> insert() >> [total, check, sense, decorated("south")]

with DAG("injected"):
    sql = "SELECT {{ dag_run.conf.text }}"
    SQLExecuteQueryOperator(task_id="query", conn_id="warehouse", sql=sql)
