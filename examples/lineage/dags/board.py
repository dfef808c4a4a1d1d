"""The dashboard shows yesterday's books."""

from runtime.sdk import DAG, DependentSensor, EmptyOperator, Upstream

with DAG("board", project="bi", default_args={"owner": "bo"}):
    books = Upstream("books", project="finance", window="yesterday")
    DependentSensor(task_id="books", on=books) >> EmptyOperator(task_id="draw")
