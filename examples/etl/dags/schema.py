"""Makes the warehouse's tables. Run it once."""

from runtime.sdk import DAG, SQLOperator

with DAG("schema", project="ingest"):
    SQLOperator(
        task_id="create",
        conn_id="warehouse",
        sql="""
            CREATE TABLE IF NOT EXISTS sales (
                day date, shop text, orders integer, cents bigint, PRIMARY KEY (day, shop)
            );
            CREATE TABLE IF NOT EXISTS revenue (day date PRIMARY KEY, cents bigint);
            CREATE TABLE IF NOT EXISTS report (day date PRIMARY KEY, dollar_cents bigint);
        """,
    )
