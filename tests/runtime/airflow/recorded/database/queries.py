"""Queries of Airflow's tables. Each task returns what it found."""

from datetime import UTC, datetime, timedelta

from airflow import DAG, settings
from airflow.api.client.local_client import Client
from airflow.api.common.experimental.trigger_dag import trigger_dag as older_trigger_dag
from airflow.api.common.trigger_dag import trigger_dag
from airflow.decorators import task
from airflow.exceptions import DagNotFound, DagRunAlreadyExists, DagRunNotFound
from airflow.models import Connection, DagModel, DagRun, DagTag, TaskInstance, Variable, XCom
from airflow.operators.empty import EmptyOperator
from airflow.sensors.python import PythonSensor
from airflow.utils.session import NEW_SESSION, create_session, provide_session
from airflow.utils.state import State
from sqlalchemy import and_, case, desc, func, not_, or_, select, tuple_

USUAL = {"start_date": datetime(2024, 1, 1), "schedule": None}
# Airflow is recorded with one slot, which a sensor must leave to what it waits for.
PATIENT = {
    "mode": "reschedule",
    "poke_interval": 1,
    "priority_weight": 0,
    "weight_rule": "absolute",
}


def day(number):
    return datetime(2024, 2, number, tzinfo=UTC)


def fails(kind, call):
    try:
        call()
    except kind:
        return True
    return False


with DAG("past", tags=["sales", "daily"], description="Has a history", **USUAL):

    @task
    def load(dag_run, ti):
        if dag_run.conf.get("breaks"):
            raise ValueError("It was told to.")
        ti.xcom_push("rows", dag_run.logical_date.day * 10)
        return {"day": dag_run.logical_date.day}

    load() >> EmptyOperator(task_id="publish")

with DAG("past_paused", tags=["sales"], is_paused_upon_creation=True, **USUAL):
    EmptyOperator(task_id="only")


with DAG("manual_queries", **USUAL):

    @task
    def start():
        Variable.set("shop_name", "corner", description="Its name")
        Variable.set("shop_size", "3")
        run = trigger_dag("past", "first", {"n": 1}, day(1))
        older_trigger_dag("past", "second", '{"breaks": true}', day(2), replace_microseconds=False)
        shown = Client(None, None).trigger_dag("past", execution_date=day(3))
        return {
            "run": [run.run_id, run.conf, run.execution_date.isoformat(), run.external_trigger],
            "client": [sorted(shown), shown["dag_run_id"], shown["run_type"]],
            "same_id": fails(DagRunAlreadyExists, lambda: trigger_dag("past", "first")),
            "same_date": fails(DagRunAlreadyExists, lambda: trigger_dag("past", "x", {}, day(1))),
            "no_dag": fails(DagNotFound, lambda: trigger_dag("absent")),
        }

    def all_ended():
        return all(run.state in ("success", "failed") for run in DagRun.find("past"))

    @task
    @provide_session
    def runs(session=NEW_SESSION):
        past = session.query(DagRun).filter(DagRun.dag_id == "past")
        by_date = past.order_by(DagRun.execution_date)
        good = past.filter(DagRun.state == State.SUCCESS)
        latest = session.query(func.max(DagRun.execution_date)).filter(DagRun.dag_id == "past")
        counts = session.query(DagRun.state, func.count("*").label("count")).filter_by(
            dag_id="past"
        )
        chosen = select(DagRun).where(DagRun.dag_id == "past", DagRun.execution_date < day(3))
        return {
            "all": [[run.run_id, run.state, run.conf, run.run_type] for run in by_date],
            "last": good.order_by(DagRun.execution_date.desc()).first().execution_date.isoformat(),
            "count": [past.count(), good.count(), past.filter(DagRun._state == "failed").count()],
            "page": [run.run_id for run in by_date.offset(1).limit(1)],
            "rest": len(by_date.offset(1).all()),
            "one": past.filter_by(run_id="first").one().data_interval_end.isoformat(),
            "none": past.filter(DagRun.run_id == "x' OR 1=1 --").one_or_none(),
            "empty_list": past.filter(DagRun.run_id.in_([])).count(),
            "not_in": past.filter(DagRun.run_id.notin_(["first"])).count(),
            "like": [
                past.filter(each).count()
                for each in (
                    DagRun.run_id.notlike("%ir%"),
                    DagRun.run_id.ilike("FIRST"),
                    DagRun.run_id.startswith("manual__", autoescape=True),
                    or_(DagRun.run_id == "first", not_(DagRun.external_trigger)),
                    DagRun.execution_date.between(day(2), day(3)),
                    DagRun.end_date > datetime.now(UTC) - timedelta(days=1),
                    DagRun.end_date.is_(None),
                )
            ],
            "max": latest.scalar().isoformat(),
            "of_max": past.filter(DagRun.execution_date == latest.scalar_subquery()).count(),
            "groups": [list(row) for row in counts.group_by(DagRun.state).order_by(desc("count"))],
            "sum": past.with_entities(
                func.sum(case((DagRun.state == "failed", 1), else_=0))
            ).scalar(),
            "exists": session.query(good.exists()).scalar(),
            "select": [run.run_id for run in session.scalars(chosen.order_by(DagRun.run_id))],
            "select_count": session.scalar(
                select(func.count()).select_from(DagRun).where(DagRun.dag_id == "past")
            ),
            "columns": session.execute(chosen.with_only_columns(DagRun.dag_id)).first().dag_id,
            "is_a_run": isinstance(past.first(), DagRun),
        }

    @task
    def found(dag):
        first, second, third = DagRun.find(dag_id="past")
        return {
            "by_state": [run.run_id for run in DagRun.find("past", state=State.FAILED)],
            "by_dates": len(DagRun.find(["past"], execution_date=[day(1), day(3)])),
            "span": len(DagRun.find("past", execution_start_date=day(2), no_backfills=True)),
            "previous": DagRun.get_previous_dagrun(third, State.SUCCESS).run_id,
            "times": first.queued_at <= first.start_date <= first.end_date,
            "failed": [ti.task_id for ti in second.get_task_instances([State.FAILED])],
            "last": DagModel.get_dagmodel("past")
            .get_last_dagrun(include_externally_triggered=True)
            .run_id,
            "own": [dag.get_last_dagrun(), dag.get_num_active_runs(), dag.get_is_paused()],
        }

    @task
    def instances(dag, dag_run, execution_date):
        with create_session() as session:
            past = session.query(TaskInstance).filter(TaskInstance.dag_id == "past")
            ordered = past.order_by(TaskInstance.run_id, TaskInstance.task_id)
            load = past.filter_by(task_id="load", run_id="first").one()
            own = session.query(TaskInstance).filter_by(dag_id=dag.dag_id, task_id="last")
            pairs = tuple_(TaskInstance.task_id, TaskInstance.run_id).in_([("load", "second")])
            same_run = and_(
                TaskInstance.run_id == DagRun.run_id, TaskInstance.dag_id == DagRun.dag_id
            )
            named = TaskInstance(dag.get_task("start"), execution_date)
            before = named.state
            named.refresh_from_db()
            return {
                "all": [[ti.run_id, ti.task_id, ti.state, ti.map_index] for ti in ordered],
                "load": [load.try_number, load.start_date <= load.end_date, load.duration >= 0],
                "pulled": load.xcom_pull(task_ids="load", key="rows"),
                "by_date": past.filter(TaskInstance.execution_date == day(2)).count(),
                "joined": past.join(TaskInstance.dag_run).filter(DagRun.state == "failed").count(),
                "joined_by_hand": [
                    run.run_id
                    for run in session.query(DagRun)
                    .join(TaskInstance, same_run)
                    .filter(DagRun.dag_id == "past", TaskInstance.state == State.UPSTREAM_FAILED)
                ],
                "pairs": past.filter(pairs).one().state,
                "unstarted": [own.one().state, own.filter(TaskInstance.state.is_(None)).count()],
                "running": [
                    row.task_id
                    for row in session.query(TaskInstance.task_id).filter(
                        TaskInstance.state == State.RUNNING, TaskInstance.dag_id == dag.dag_id
                    )
                ],
                "of_the_run": sorted(
                    [ti.task_id, ti.state or ""]
                    for ti in dag_run.get_task_instances(session=session)
                ),
                "named": [
                    before,
                    named.state,
                    named.current_state(),
                    named.operator,
                    named.max_tries,
                ],
                "no_run": fails(DagRunNotFound, lambda: TaskInstance(named.task, day(9))),
            }

    @task
    def dags():
        session = settings.Session()
        past = session.query(DagModel).filter(DagModel.dag_id.like("past%"))
        model = DagModel.get_dagmodel("past")
        return {
            "unpaused": [each.dag_id for each in past.filter(not_(DagModel.is_paused))],
            "paused": [each.is_paused for each in past.order_by(DagModel.dag_id)],
            "tagged": [
                past.filter(DagModel.tags.any(DagTag.name.in_(names))).count()
                for names in (["sales"], ["daily", "other"], ["other"])
            ],
            "tags": sorted(tag.name for tag in past.filter_by(dag_id="past").one().tags),
            "model": [model.is_active, model.is_subdag, model.description, model.schedule_interval],
            "owners": [model.owners, model.fileloc.endswith("/queries.py")],
            "absent": DagModel.get_dagmodel("absent"),
            "get": session.get(DagModel, "past").dag_id,
            "scoped": settings.Session.query(DagTag).filter(DagTag.name == "sales").count(),
        }

    @task
    def values():
        with create_session() as session:
            rows = session.query(XCom).filter(XCom.dag_id == "past", XCom.key == "rows")
            shop = session.query(Variable).filter(Variable.key.like("shop%")).order_by(Variable.key)
            where = {"dag_id": "past", "task_id": "load"}
            many = XCom.get_many(
                day(3), "rows", "load", "past", include_prior_dates=True, session=session
            )
            return {
                "xcoms": [[x.run_id, x.value] for x in rows.order_by(XCom.run_id)],
                "one": XCom.get_one(execution_date=day(1), key="return_value", **where),
                "prior": XCom.get_one(
                    run_id="second", key="rows", include_prior_dates=True, **where
                ),
                "many": [x.value for x in many],
                "variables": [[each.key, each.val, each.description] for each in shop],
                "connections": session.query(Connection)
                .filter(Connection.conn_id == "chat")
                .count(),
            }

    wait = PythonSensor(task_id="wait", python_callable=all_ended, **PATIENT)
    (
        start()
        >> wait
        >> runs()
        >> found()
        >> instances()
        >> dags()
        >> values()
        >> EmptyOperator(task_id="last")
    )
