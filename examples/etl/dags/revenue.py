"""The finance project: adds up a day of `sales` once the ingest project has loaded it."""

from runtime.sdk import DAG, Asset, ExternalTaskSensor, SQLOperator, task

revenue = Asset("warehouse://revenue")


@task(outlets=[revenue])
def publish(ds, outlet_events):
    outlet_events[revenue].add_partitions(ds)


with DAG("revenue", project="finance", schedule="@daily", default_args={"owner": "finance"}):
    loaded = ExternalTaskSensor(task_id="loaded", external_dag_id="sales", external_task_id="load")
    add_up = SQLOperator(
        task_id="add_up",
        conn_id="warehouse",
        sql="""
            INSERT INTO revenue SELECT day, sum(cents) FROM sales WHERE day = :day GROUP BY day
            ON CONFLICT (day) DO UPDATE SET cents = excluded.cents
            RETURNING cents
        """,
        parameters={"day": "{{ ds }}"},
    )
    loaded >> add_up >> publish()
