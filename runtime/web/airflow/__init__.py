"""Airflow's REST API: version 1 is Airflow 2's, and version 2 is Airflow 3's."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from runtime.operations import Operations as Ops
from runtime.operations.run import Run
from runtime.web.airflow import assets, configuration, dags, instances, outputs, runs, service
from runtime.web.airflow.forms import ROOT, AirflowRoute

DAG = "/dags/{dag_id}"
RUN = DAG + "/dagRuns/{run_id}"
TASK = RUN + "/taskInstances/{task_id}"
VARIABLE, CONNECTION, POOL = "/variables/{key}", "/connections/{conn_id}", "/pools/{name}"


def _routes(major: int) -> Iterator[AirflowRoute]:
    route = partial(AirflowRoute, major)
    create = partial(route, "POST", status=200 if major == 2 else 201)
    noun = assets.NOUN[major]

    yield route("GET", "/dags", Ops.list_dags, dags.list_dags)
    yield route("PATCH", "/dags", Ops.pause, dags.patch_dags)
    yield route("GET", DAG, Ops.get_dag, dags.get_dag)
    yield route("PATCH", DAG, Ops.pause, dags.patch_dag)
    yield route("DELETE", DAG, Ops.delete_dag, dags.delete_dag)
    yield route("GET", DAG + "/details", Ops.get_spec, dags.get_details)
    yield route("GET", DAG + "/tasks", Ops.get_spec, dags.list_tasks)
    yield route("GET", DAG + "/tasks/{task_id}", Ops.get_spec, dags.get_task)
    yield route("GET", "/dagSources/{dag_id}", Ops.get_source, dags.get_source)
    yield route("GET", "/importErrors", Ops.list_load_errors, dags.list_import_errors)
    yield route("GET", "/importErrors/{number}", Ops.list_load_errors, dags.get_import_error)

    yield route("GET", DAG + "/dagRuns", Ops.search_runs, runs.list_runs)
    yield route("POST", DAG + "/dagRuns", Ops.trigger, runs.trigger)
    yield route("POST", DAG + "/dagRuns/list", Ops.search_runs, runs.list_batch)
    yield route("GET", RUN, Ops.get_run, runs.get_run)
    yield route("PATCH", RUN, Ops.mark, runs.mark)
    yield route("DELETE", RUN, Ops.delete_run, runs.delete)
    yield route("POST", RUN + "/clear", Ops.clear, runs.clear)

    yield route("GET", RUN + "/taskInstances", Ops.search_tasks, instances.list_instances)
    yield route("POST", RUN + "/taskInstances/list", Ops.search_tasks, instances.list_batch)
    yield route("GET", TASK + "/listMapped", Ops.search_tasks, instances.list_mapped)
    for instance in TASK, TASK + "/{map_index}":
        yield route("GET", instance, Run.task, instances.get_instance)
        yield route("PATCH", instance, Ops.mark, instances.mark)
        yield route("GET", instance + "/tries", Run.attempts, instances.list_tries)
        yield route("GET", instance + "/tries/{number}", Run.attempts, instances.get_try)
        if major == 3:
            yield route("PATCH", instance + "/dry_run", Ops.mark, instances.preview_mark)
        else:
            yield route("PATCH", instance + "/setNote", Ops.set_note, instances.set_note)
    yield route("POST", DAG + "/clearTaskInstances", Ops.clear, instances.clear)
    if major == 2:
        yield route("PATCH", RUN + "/setNote", Ops.set_note, runs.set_note)
        yield route("POST", DAG + "/updateTaskInstancesState", Ops.mark, instances.mark_by_name)
    yield route("GET", TASK + "/logs/{number}", Run.read_log, outputs.get_log)
    yield route("GET", TASK + "/xcomEntries", Run.list_xcoms, outputs.list_xcoms)
    yield route("GET", TASK + "/xcomEntries/{key}", Run.list_xcoms, outputs.get_xcom)

    yield route("GET", "/variables", Ops.list_masked_variables, configuration.list_variables)
    yield create("/variables", Ops.update_variable, configuration.create_variable)
    yield route("GET", VARIABLE, Ops.get_masked_variable, configuration.get_variable)
    yield route("PATCH", VARIABLE, Ops.update_variable, configuration.patch_variable)
    yield route("DELETE", VARIABLE, Ops.delete_variable, configuration.delete_variable)
    yield route("GET", "/connections", Ops.list_masked_connections, configuration.list_connections)
    yield create("/connections", Ops.update_connection, configuration.create_connection)
    yield route("GET", CONNECTION, Ops.get_masked_connection, configuration.get_connection)
    yield route("PATCH", CONNECTION, Ops.update_connection, configuration.patch_connection)
    yield route("DELETE", CONNECTION, Ops.delete_connection, configuration.delete_connection)
    yield route("GET", "/pools", Ops.every_pool, configuration.list_pools)
    yield create("/pools", Ops.set_pool, configuration.create_pool)
    yield route("GET", POOL, Ops.every_pool, configuration.get_pool)
    yield route("PATCH", POOL, Ops.update_pool, configuration.patch_pool)
    yield route("DELETE", POOL, Ops.delete_pool, configuration.delete_pool)

    yield route("GET", f"/{noun}s", Ops.list_assets, assets.list_assets)
    if major == 2:
        yield route("GET", "/datasets/{uri}", Ops.list_assets, assets.get_dataset)
    else:
        yield route("GET", "/assets/{number}", Ops.list_assets, assets.get_asset)
    yield route("GET", f"/{noun}s/events", Ops.search_asset_events, assets.list_events)
    yield route("POST", f"/{noun}s/events", Ops.emit_asset_event, assets.create_event)
    starting = f"{RUN}/upstream{noun.title()}Events"
    yield route("GET", starting, Ops.search_asset_events, assets.list_starting_events)

    health = "/health" if major == 2 else "/monitor/health"
    yield route("GET", health, service.health, service.health)
    yield route("GET", "/version", service.version, service.version)
    outside = f"/{ROOT}"
    if major == 2:
        yield route("GET", "/health", service.health, service.health, prefix=outside)
    else:
        yield create("/auth/token", service.create_token, service.create_token, prefix=outside)


ROUTES = [*_routes(3), *_routes(2)]
