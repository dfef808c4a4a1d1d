# `make docs` writes this file from the operators' constructors. Only type checkers import it.

from __future__ import annotations

import os
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from types import EllipsisType
from typing import Any, TypedDict

from runtime.sdk.model.context import Context
from runtime.sdk.model.dag import BaseDAG
from runtime.sdk.model.groups import TaskGroup
from runtime.sdk.model.operator import Callback, Callbacks
from runtime.sdk.model.retry_policy import RetryPolicy


class TaskOptions(TypedDict, total=False):
    task_id: str
    dag: BaseDAG | None
    task_group: TaskGroup | None
    default_args: Mapping[str, Any] | None
    params: Mapping[str, Any] | None
    trigger_rule: str
    retries: int | None
    retry_delay: timedelta | float
    retry_exponential_backoff: float
    max_retry_delay: timedelta | float | None
    execution_timeout: timedelta | float | None
    restart_if_interrupted: bool | None
    start_date: datetime | str | None
    end_date: datetime | str | None
    depends_on_past: bool
    wait_for_downstream: bool
    executor: str | None
    executor_config: Mapping[str, Any] | None
    queue: str | None
    pool: str | None
    pool_slots: int
    priority_weight: int
    weight_rule: str
    max_active_tis_per_dag: int | None
    max_active_tis_per_dagrun: int | None
    max_active_tis_per_key: int | None
    pre_execute: Callback | None
    post_execute: Callable[[Context, Any], object] | None
    on_execute_callback: Callbacks
    on_success_callback: Callbacks
    on_failure_callback: Callbacks
    on_retry_callback: Callbacks
    on_skipped_callback: Callbacks
    email: str | Iterable[str] | None
    email_on_retry: bool
    email_on_failure: bool
    do_xcom_push: bool
    multiple_outputs: bool
    map_index_template: str | None
    render_template_as_native_obj: bool | None
    inlets: Any
    outlets: Any
    owner: str | None
    task_display_name: str | None
    doc: str | None
    doc_md: str | None
    doc_json: str | None
    doc_yaml: str | None
    doc_rst: str | None
    logger_name: str | None
    allow_nested_operators: bool
    ignore_first_depends_on_past: bool
    wait_for_past_depends_before_skipping: bool
    sla: timedelta | None
    resources: Mapping[str, Any] | None
    run_as_user: str | None
    retry_policy: RetryPolicy | None
    templates_dict: Mapping[str, Any] | None
    templates_exts: Sequence[str] | None
    show_return_value_in_logs: bool


class SensorOptions(TaskOptions, total=False):
    poke_interval: timedelta | float
    timeout: timedelta | float | EllipsisType
    mode: str | None
    soft_fail: bool
    silent_fail: bool
    never_fail: bool
    exponential_backoff: bool
    max_wait: timedelta | float | None


class BashOptions(TaskOptions, total=False):
    env: Mapping[str, Any] | None
    append_env: bool
    output_encoding: str
    cwd: str | os.PathLike[str] | None
    skip_on_exit_code: int | Container[int] | None
    output_processor: Callable[[str], Any]


class ShortCircuitOptions(TaskOptions, total=False):
    ignore_downstream_trigger_rules: bool


class VirtualenvOptions(TaskOptions, total=False):
    serializer: str | None
    string_args: Sequence[str] | None
    skip_on_exit_code: int | Container[int] | None
    env_vars: Mapping[str, str] | None
    inherit_env: bool
    expect_airflow: bool
    expect_pendulum: bool
    requirements: str | Sequence[str] | None
    python_version: str | None
    system_site_packages: bool
    pip_install_options: Sequence[str] | None
    index_urls: str | Sequence[str] | None
    index_urls_from_connection_ids: str | Sequence[str] | None
    venv_cache_path: str | os.PathLike[str] | None


class ExternalPythonOptions(TaskOptions, total=False):
    serializer: str | None
    string_args: Sequence[str] | None
    skip_on_exit_code: int | Container[int] | None
    env_vars: Mapping[str, str] | None
    inherit_env: bool
    expect_airflow: bool
    expect_pendulum: bool
    python: str | os.PathLike[str]


class TeardownOptions(TypedDict, total=False):
    on_failure_fail_dagrun: bool
