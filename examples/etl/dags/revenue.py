"""The finance project: adds up a day of `sales` once the ingest project has loaded it."""

from runtime.sdk import DAG, ExternalTaskSensor, SQLOperator

with DAG("revenue", project="finance", schedule="@daily", default_args={"owner": "finance"}):
    loaded = ExternalTaskSensor(task_id="loaded", external_dag_id="sales", external_task_id="load")
    loaded >> SQLOperator(
        task_id="add_up",
        conn_id="warehouse",
        sql="""
            INSERT INTO revenue SELECT day, sum(cents) FROM sales WHERE day = :day GROUP BY day
            ON CONFLICT (day) DO UPDATE SET cents = excluded.cents
            RETURNING cents
        """,
        parameters={"day": "{{ ds }}"},
    )
