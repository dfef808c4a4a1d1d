"""Every route, with the least role that may call it."""

from __future__ import annotations

from runtime.operations import Operations as Ops
from runtime.operations.run import Run
from runtime.web import changes, health, lineage, metrics, openapi
from runtime.web.api import runs, secrets, sign_in
from runtime.web.routing import ADMIN, ANYONE, OPERATOR, VIEWER, Route

DAG = "/dags/{dag_id}"
RUN = DAG + "/runs/{run_id}"
TASK = RUN + "/tasks/{task_id}"

SECTIONS: dict[str, list[Route]] = {
    "DAGs": [
        Route("GET", "/dags", VIEWER, Ops.dag_board),
        Route("GET", DAG, VIEWER, Ops.get_dag),
        Route("DELETE", DAG, ADMIN, Ops.delete_dag),
        Route("POST", DAG + "/pause", OPERATOR, Ops.pause),
        Route("POST", DAG + "/unpause", OPERATOR, Ops.unpause),
        Route("GET", DAG + "/graph", VIEWER, Ops.graph),
        Route("GET", DAG + "/grid", VIEWER, Ops.grid),
        Route("GET", DAG + "/params", VIEWER, Ops.params_schema),
        Route("GET", DAG + "/versions", VIEWER, Ops.list_versions),
        Route("GET", DAG + "/source", VIEWER, runs.get_source),
        Route("GET", "/load-errors", VIEWER, Ops.list_load_errors),
    ],
    "Runs": [
        Route("GET", "/runs", VIEWER, Ops.list_runs),
        Route("GET", DAG + "/runs", VIEWER, Ops.list_runs),
        Route("POST", DAG + "/runs", OPERATOR, runs.trigger),
        Route("GET", RUN, VIEWER, runs.get_run),
        Route("GET", RUN + "/summary", VIEWER, Ops.run_summary),
        Route("GET", RUN + "/why", VIEWER, runs.why),
        Route("GET", RUN + "/log", VIEWER, runs.read_callback_log),
        Route("POST", RUN + "/cancel", OPERATOR, runs.cancel),
    ],
    "Tasks": [
        Route("GET", RUN + "/tasks", VIEWER, Run.list_tasks),
        Route("GET", TASK, VIEWER, runs.get_task),
        Route("GET", TASK + "/log", VIEWER, runs.read_log),
        Route("GET", RUN + "/xcoms", VIEWER, runs.list_xcoms),
        Route("POST", DAG + "/clear", OPERATOR, runs.clear),
        Route("POST", RUN + "/mark", OPERATOR, runs.mark),
        Route("GET", "/waiting", VIEWER, Ops.list_waiting),
        Route("POST", TASK + "/approval", OPERATOR, Ops.decide),
    ],
    "Backfills": [
        Route("GET", "/backfills", VIEWER, Ops.list_backfills),
        Route("POST", DAG + "/backfills", OPERATOR, runs.backfill),
        Route("GET", "/backfills/{backfill_id}", VIEWER, Ops.get_backfill),
        Route("POST", "/backfills/{backfill_id}/cancel", OPERATOR, Ops.cancel_backfill),
    ],
    "Events": [
        Route("GET", "/signals", VIEWER, Ops.list_signals),
        Route("POST", "/signals", OPERATOR, Ops.signal),
        Route("GET", "/assets", VIEWER, Ops.list_assets),
        Route("GET", "/asset-events", VIEWER, Ops.list_asset_events),
        Route("POST", "/asset-events", OPERATOR, Ops.emit_asset_event),
    ],
    "Lineage": lineage.ROUTES,
    "Configuration": [
        Route("GET", "/pools", VIEWER, Ops.pool_usage),
        Route("PUT", "/pools/{name}", ADMIN, Ops.set_pool),
        Route("DELETE", "/pools/{name}", ADMIN, Ops.delete_pool),
        Route("GET", "/variables", OPERATOR, secrets.list_variables),
        Route("GET", "/variables/{key}", OPERATOR, secrets.get_variable),
        Route("PUT", "/variables/{key}", ADMIN, secrets.set_variable),
        Route("DELETE", "/variables/{key}", ADMIN, Ops.delete_variable),
        Route("GET", "/connections", OPERATOR, secrets.list_connections),
        Route("GET", "/connections/{conn_id}", OPERATOR, secrets.get_connection),
        Route("PUT", "/connections/{conn_id}", ADMIN, secrets.set_connection),
        Route("DELETE", "/connections/{conn_id}", ADMIN, Ops.delete_connection),
    ],
    "Access": [
        Route("GET", "/me", VIEWER, sign_in.me),
        Route("POST", "/session", ANYONE, sign_in.sign_in),
        Route("DELETE", "/session", VIEWER, sign_in.sign_out),
        Route("GET", "/tokens", ADMIN, Ops.list_tokens),
        Route("POST", "/tokens", ADMIN, sign_in.create_token),
        Route("DELETE", "/tokens/{name}", ADMIN, Ops.revoke_token),
        Route("GET", "/audit", VIEWER, Ops.list_audit),
    ],
    "Monitoring": [
        Route("GET", "/overview", VIEWER, Ops.overview),
        Route("GET", "/changes", VIEWER, changes.stream, "text/event-stream"),
        Route("GET", "/openapi.json", VIEWER, openapi.describe),
        Route("GET", "/health", ANYONE, health.health, prefix=""),
        Route("GET", "/metrics", VIEWER, metrics.scrape, "text/plain", prefix=""),
    ],
}

ROUTES = [route for routes in SECTIONS.values() for route in routes]
