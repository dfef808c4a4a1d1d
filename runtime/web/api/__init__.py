"""Every route. Each takes its role from its operation."""

from __future__ import annotations

from runtime.operations import Operations as Ops
from runtime.operations.run import Run
from runtime.web import airflow, changes, health, metrics, openapi
from runtime.web.api import runs, sign_in, streams
from runtime.web.routing import Route

DAG = "/dags/{dag_id}"
RUN = DAG + "/runs/{run_id}"
TASK = RUN + "/tasks/{task_id}"

SECTIONS: dict[str, list[Route]] = {
    "DAGs": [
        Route("GET", "/dags", Ops.dag_board),
        Route("GET", DAG, Ops.get_dag),
        Route("DELETE", DAG, Ops.delete_dag),
        Route("POST", DAG + "/pause", Ops.pause, via=runs.pause),
        Route("POST", DAG + "/unpause", Ops.unpause, via=runs.unpause),
        Route("POST", "/pause", Ops.pause, alias="pause_matching"),
        Route("POST", "/unpause", Ops.unpause, alias="unpause_matching"),
        Route("GET", DAG + "/graph", Ops.graph),
        Route("GET", DAG + "/grid", Ops.grid),
        Route("GET", DAG + "/params", Ops.params_schema),
        Route("GET", DAG + "/versions", Ops.list_versions),
        Route("GET", DAG + "/version", Ops.get_version),
        Route("GET", DAG + "/difference", Ops.compare_versions),
        Route("GET", DAG + "/full-difference", Ops.compare_versions_in_full),
        Route("GET", DAG + "/source", Ops.get_source, answer=runs.source),
        Route("GET", DAG + "/pending-keys", Ops.list_pending_keys),
        Route("GET", DAG + "/why", Ops.why_partition, answer=runs.reason),
        Route("GET", "/load-errors", Ops.list_load_errors),
    ],
    "Runs": [
        Route("GET", "/runs", Ops.list_runs),
        Route("GET", DAG + "/runs", Ops.list_runs),
        Route("POST", DAG + "/runs", Ops.trigger, via=runs.trigger),
        Route("GET", RUN, Ops.get_run, via=runs.get_run),
        Route("DELETE", RUN, Ops.delete_run),
        Route("GET", RUN + "/summary", Ops.run_summary),
        Route("GET", RUN + "/conf", Ops.conf_to_repeat, answer=runs.conf),
        Route("GET", RUN + "/stretches", Ops.run_stretches),
        Route("GET", RUN + "/asset-events", Ops.list_starting_events),
        Route("GET", RUN + "/children", Run.list_children),
        Route("GET", RUN + "/why", Run.why, answer=runs.reason),
        Route("GET", RUN + "/log", Run.read_log, via=runs.read_callback_log),
        Route("POST", RUN + "/cancel", Ops.cancel, via=runs.cancel),
        Route("PUT", RUN + "/note", Ops.set_note),
        Route("POST", RUN + "/upgrade", Ops.upgrade, answer=runs.upgraded),
    ],
    "Tasks": [
        Route("GET", RUN + "/tasks", Run.list_tasks),
        Route("GET", TASK, Run.task, via=runs.get_task),
        Route("GET", TASK + "/log", Run.read_log),
        Route("GET", "/logs", Ops.search_logs, stops_if_left=True),
        Route("GET", TASK + "/steps", Run.list_steps),
        Route(
            "GET",
            TASK + "/stream",
            Run.stream_events,
            via=streams.stream,
            alias="stream_task",
            media_type="text/event-stream",
        ),
        Route("GET", RUN + "/xcoms", Run.list_xcoms, withheld="masked"),
        Route("POST", DAG + "/clear", Ops.clear, answer=runs.cleared),
        Route("POST", RUN + "/mark", Ops.mark, answer=runs.effect),
        Route("POST", DAG + "/mark", Ops.mark, answer=runs.effect, alias="mark_of_dag"),
        Route("POST", "/clear", Ops.clear, answer=runs.cleared, alias="clear_runs"),
        Route("POST", "/mark", Ops.mark, answer=runs.effect, alias="mark_runs"),
        Route("PUT", TASK + "/note", Ops.set_note, alias="set_task_note"),
        Route("GET", "/waiting", Ops.list_waiting),
        Route("GET", TASK + "/approval", Ops.get_approval),
        Route("POST", TASK + "/approval", Ops.decide),
        Route("GET", TASK + "/questions", Run.list_questions),
        Route("POST", TASK + "/answer", Run.answer),
    ],
    "Schedules": [
        Route("GET", "/schedules", Ops.list_schedules),
        Route("GET", "/schedules/{schedule_id}", Ops.get_schedule),
        Route("PUT", "/schedules/{schedule_id}", Ops.set_schedule),
        Route("DELETE", "/schedules/{schedule_id}", Ops.delete_schedule),
    ],
    "Backfills": [
        Route("GET", "/backfills", Ops.list_backfills),
        Route("POST", DAG + "/backfills", Ops.backfill, answer=runs.backfilled),
        Route("GET", "/backfills/{backfill_id}", Ops.get_backfill),
        Route("POST", "/backfills/{backfill_id}/cancel", Ops.cancel_backfill),
    ],
    "Events": [
        Route("GET", "/signals", Ops.list_signals),
        Route("POST", "/signals", Ops.signal, answer=runs.sent, withheld="connection"),
        Route("GET", "/assets", Ops.list_assets),
        Route("GET", "/asset", Ops.get_asset),
        Route("GET", "/partitions", Ops.list_partitions),
        Route("GET", "/freshness", Ops.list_freshness),
        Route("GET", "/asset-events", Ops.list_asset_events),
        Route("POST", "/asset-events", Ops.emit_asset_event),
    ],
    "Lineage": [
        Route("GET", "/lineage/upstream", Ops.upstream),
        Route("GET", "/lineage/downstream", Ops.downstream),
        Route("GET", "/lineage/impact", Ops.impact),
        Route("GET", "/lineage/cause", Ops.cause),
        Route("GET", "/lineage/stale", Ops.stale),
        Route("POST", "/lineage/repair", Ops.repair),
        Route("GET", RUN + "/stale", Ops.why_stale),
    ],
    "History": [
        Route("GET", "/history/slowest", Ops.slowest_tasks),
        Route("GET", "/history/retried", Ops.most_retried_tasks),
        Route("GET", "/history/slower", Ops.newly_slower_tasks),
        Route("GET", "/history/failures", Ops.failure_groups),
        Route("GET", DAG + "/tasks/{task_id}/history", Ops.task_history),
        Route("GET", DAG + "/calendar", Ops.run_calendar),
        Route("GET", DAG + "/calendar/runs", Ops.runs_on_day),
        Route("GET", RUN + "/critical-path", Ops.critical_path),
    ],
    "Configuration": [
        Route("GET", "/pools", Ops.pool_usage),
        Route("PUT", "/pools/{name}", Ops.set_pool),
        Route("DELETE", "/pools/{name}", Ops.delete_pool),
        Route("GET", "/variables", Ops.list_masked_variables, alias="list_variables"),
        Route("GET", "/variables/{key}", Ops.get_masked_variable, alias="get_variable"),
        Route("PUT", "/variables/{key}", Ops.update_variable, alias="set_variable"),
        Route("DELETE", "/variables/{key}", Ops.delete_variable),
        Route("GET", "/connections", Ops.list_masked_connections, alias="list_connections"),
        Route("GET", "/connections/{conn_id}", Ops.get_masked_connection, alias="get_connection"),
        Route("PUT", "/connections/{conn_id}", Ops.update_connection, alias="set_connection"),
        Route("DELETE", "/connections/{conn_id}", Ops.delete_connection),
    ],
    "Access": [
        Route("GET", "/me", sign_in.me),
        Route("GET", "/me/dags", Ops.dag_roles),
        Route("POST", "/session", sign_in.sign_in),
        Route("DELETE", "/session", sign_in.sign_out),
        Route("GET", "/tokens", Ops.list_tokens),
        Route("POST", "/tokens", Ops.create_token, via=sign_in.create_token),
        Route("DELETE", "/tokens/{name}", Ops.revoke_token),
        Route("GET", "/audit", Ops.list_audit),
    ],
    "Monitoring": [
        Route("GET", "/overview", Ops.overview),
        Route("GET", "/changes", changes.stream, media_type="text/event-stream"),
        Route("GET", "/openapi.json", openapi.describe),
        Route("GET", "/health", health.health, prefix=""),
        Route("GET", "/metrics", metrics.scrape, media_type="text/plain", prefix=""),
    ],
}

ROUTES = [route for routes in SECTIONS.values() for route in routes]
EVERY_ROUTE = [*ROUTES, *airflow.ROUTES]
"""With those of Airflow's API, which its own documents describe."""
