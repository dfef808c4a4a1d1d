"""What a DAG file imports. Each name is loaded on first use, so a file pays only for its own."""

import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from runtime.sdk.assets import Asset, AssetAlias, AssetAll, AssetAny, AssetWatcher, Metadata
    from runtime.sdk.codec import CodecError, register_type
    from runtime.sdk.connection import Connection
    from runtime.sdk.decorators.assets import asset
    from runtime.sdk.decorators.dags import DAG, dag
    from runtime.sdk.decorators.groups import task_group
    from runtime.sdk.decorators.tasks import result, setup, task, teardown
    from runtime.sdk.exceptions import (
        AirflowException,
        AirflowFailException,
        AirflowSkipException,
        DagDefinitionError,
    )
    from runtime.sdk.hook import BaseHook
    from runtime.sdk.masking import mask_secret
    from runtime.sdk.model.argument_copier import literal
    from runtime.sdk.model.context import Context, get_current_context
    from runtime.sdk.model.deadlines import (
        AsyncCallback,
        DeadlineAlert,
        DeadlineReference,
        SyncCallback,
    )
    from runtime.sdk.model.decorator import Task, task_decorator_factory
    from runtime.sdk.model.groups import TaskGroup
    from runtime.sdk.model.instance import DagRun, TaskInstance
    from runtime.sdk.model.operator import BaseAsyncOperator, BaseOperator
    from runtime.sdk.model.sensor import BaseSensorOperator, PokeReturnValue
    from runtime.sdk.model.wiring import EdgeModifier, Label, chain, chain_linear, cross_downstream
    from runtime.sdk.model.xcom_arg import XComArg
    from runtime.sdk.notify.base import BaseNotifier
    from runtime.sdk.notify.senders import AppriseNotifier, WebhookNotifier
    from runtime.sdk.operators.bash import BashOperator
    from runtime.sdk.operators.branch import BaseBranchOperator, BranchMixIn, SkipMixin
    from runtime.sdk.operators.empty import EmptyOperator
    from runtime.sdk.operators.latest_only import LatestOnlyOperator
    from runtime.sdk.operators.python import (
        BranchPythonOperator,
        PythonOperator,
        ShortCircuitOperator,
    )
    from runtime.sdk.operators.sql import SQLOperator
    from runtime.sdk.operators.trigger_dagrun import TriggerDagRunOperator
    from runtime.sdk.operators.virtualenv import (
        BranchExternalPythonOperator,
        BranchPythonVirtualenvOperator,
        ExternalPythonOperator,
        PythonVirtualenvOperator,
    )
    from runtime.sdk.params import Param, ParamsDict, ParamValidationError
    from runtime.sdk.secrets import SecretsBackend
    from runtime.sdk.sensors.approval import ApprovalOperator
    from runtime.sdk.sensors.bash import BashSensor
    from runtime.sdk.sensors.dependent import DependentSensor, Upstream
    from runtime.sdk.sensors.external_task import ExternalTaskMarker, ExternalTaskSensor
    from runtime.sdk.sensors.file import FileSensor
    from runtime.sdk.sensors.http import HttpSensor
    from runtime.sdk.sensors.python import PythonSensor
    from runtime.sdk.sensors.signal import SignalSensor
    from runtime.sdk.sensors.sql import PostgresNotifySensor, SqlSensor
    from runtime.sdk.sensors.temporal import (
        DateTimeSensor,
        DateTimeSensorAsync,
        DayOfWeekSensor,
        TimeDeltaSensor,
        TimeDeltaSensorAsync,
        TimeSensor,
        TimeSensorAsync,
        WaitSensor,
        WeekDay,
    )
    from runtime.sdk.states import DagRunState, TaskInstanceState, TriggerRule, WeightRule
    from runtime.sdk.timetables import (
        AssetOrTimeSchedule,
        AssetTriggeredTimetable,
        ContinuousTimetable,
        CronDataIntervalTimetable,
        CronTriggerTimetable,
        DagRunInfo,
        DataInterval,
        DeltaDataIntervalTimetable,
        DeltaTriggerTimetable,
        EventsTimetable,
        MultipleCronTriggerTimetable,
        NullTimetable,
        OnceTimetable,
        TimeRestriction,
        Timetable,
    )
    from runtime.sdk.variable import Variable

__all__ = [
    "DAG",
    "AirflowException",
    "AirflowFailException",
    "AirflowSkipException",
    "AppriseNotifier",
    "ApprovalOperator",
    "Asset",
    "AssetAlias",
    "AssetAll",
    "AssetAny",
    "AssetOrTimeSchedule",
    "AssetTriggeredTimetable",
    "AssetWatcher",
    "AsyncCallback",
    "BaseAsyncOperator",
    "BaseBranchOperator",
    "BaseHook",
    "BaseNotifier",
    "BaseOperator",
    "BaseSensorOperator",
    "BashOperator",
    "BashSensor",
    "BranchExternalPythonOperator",
    "BranchMixIn",
    "BranchPythonOperator",
    "BranchPythonVirtualenvOperator",
    "CodecError",
    "Connection",
    "Context",
    "ContinuousTimetable",
    "CronDataIntervalTimetable",
    "CronTriggerTimetable",
    "DagDefinitionError",
    "DagRun",
    "DagRunInfo",
    "DagRunState",
    "DataInterval",
    "DateTimeSensor",
    "DateTimeSensorAsync",
    "DayOfWeekSensor",
    "DeadlineAlert",
    "DeadlineReference",
    "DeltaDataIntervalTimetable",
    "DeltaTriggerTimetable",
    "DependentSensor",
    "EdgeModifier",
    "EmptyOperator",
    "EventsTimetable",
    "ExternalPythonOperator",
    "ExternalTaskMarker",
    "ExternalTaskSensor",
    "FileSensor",
    "HttpSensor",
    "Label",
    "LatestOnlyOperator",
    "Metadata",
    "MultipleCronTriggerTimetable",
    "NullTimetable",
    "OnceTimetable",
    "Param",
    "ParamValidationError",
    "ParamsDict",
    "PokeReturnValue",
    "PostgresNotifySensor",
    "PythonOperator",
    "PythonSensor",
    "PythonVirtualenvOperator",
    "SQLOperator",
    "SecretsBackend",
    "ShortCircuitOperator",
    "SignalSensor",
    "SkipMixin",
    "SqlSensor",
    "SyncCallback",
    "Task",
    "TaskGroup",
    "TaskInstance",
    "TaskInstanceState",
    "TimeDeltaSensor",
    "TimeDeltaSensorAsync",
    "TimeRestriction",
    "TimeSensor",
    "TimeSensorAsync",
    "Timetable",
    "TriggerDagRunOperator",
    "TriggerRule",
    "Upstream",
    "Variable",
    "WaitSensor",
    "WebhookNotifier",
    "WeekDay",
    "WeightRule",
    "XComArg",
    "asset",
    "chain",
    "chain_linear",
    "cross_downstream",
    "dag",
    "get_current_context",
    "literal",
    "mask_secret",
    "register_type",
    "result",
    "setup",
    "task",
    "task_decorator_factory",
    "task_group",
    "teardown",
]

_HOMES = {
    "runtime.sdk.assets": "Asset AssetAlias AssetAll AssetAny AssetWatcher Metadata",
    "runtime.sdk.codec": "CodecError register_type",
    "runtime.sdk.connection": "Connection",
    "runtime.sdk.model.context": "Context get_current_context",
    "runtime.sdk.decorators.dags": "DAG dag",
    "runtime.sdk.model.deadlines": "AsyncCallback DeadlineAlert DeadlineReference SyncCallback",
    "runtime.sdk.decorators.assets": "asset",
    "runtime.sdk.model.decorator": "Task task_decorator_factory",
    "runtime.sdk.decorators.groups": "task_group",
    "runtime.sdk.decorators.tasks": "result setup task teardown",
    "runtime.sdk.exceptions": (
        "AirflowException AirflowFailException AirflowSkipException DagDefinitionError"
    ),
    "runtime.sdk.model.groups": "TaskGroup",
    "runtime.sdk.hook": "BaseHook",
    "runtime.sdk.model.instance": "DagRun TaskInstance",
    "runtime.sdk.masking": "mask_secret",
    "runtime.sdk.notify.base": "BaseNotifier",
    "runtime.sdk.notify.senders": "AppriseNotifier WebhookNotifier",
    "runtime.sdk.model.operator": "BaseAsyncOperator BaseOperator",
    "runtime.sdk.sensors.approval": "ApprovalOperator",
    "runtime.sdk.operators.bash": "BashOperator",
    "runtime.sdk.operators.branch": "BaseBranchOperator BranchMixIn SkipMixin",
    "runtime.sdk.operators.empty": "EmptyOperator",
    "runtime.sdk.operators.latest_only": "LatestOnlyOperator",
    "runtime.sdk.operators.python": "BranchPythonOperator PythonOperator ShortCircuitOperator",
    "runtime.sdk.operators.sql": "SQLOperator",
    "runtime.sdk.operators.trigger_dagrun": "TriggerDagRunOperator",
    "runtime.sdk.operators.virtualenv": (
        "BranchExternalPythonOperator BranchPythonVirtualenvOperator ExternalPythonOperator "
        "PythonVirtualenvOperator"
    ),
    "runtime.sdk.params": "Param ParamValidationError ParamsDict",
    "runtime.sdk.secrets": "SecretsBackend",
    "runtime.sdk.model.sensor": "BaseSensorOperator PokeReturnValue",
    "runtime.sdk.sensors.bash": "BashSensor",
    "runtime.sdk.sensors.dependent": "DependentSensor Upstream",
    "runtime.sdk.sensors.external_task": "ExternalTaskMarker ExternalTaskSensor",
    "runtime.sdk.sensors.file": "FileSensor",
    "runtime.sdk.sensors.http": "HttpSensor",
    "runtime.sdk.sensors.python": "PythonSensor",
    "runtime.sdk.sensors.signal": "SignalSensor",
    "runtime.sdk.sensors.sql": "PostgresNotifySensor SqlSensor",
    "runtime.sdk.sensors.temporal": (
        "DateTimeSensor DateTimeSensorAsync DayOfWeekSensor TimeDeltaSensor "
        "TimeDeltaSensorAsync TimeSensor TimeSensorAsync WaitSensor WeekDay"
    ),
    "runtime.sdk.states": "DagRunState TaskInstanceState TriggerRule WeightRule",
    "runtime.sdk.model.argument_copier": "literal",
    "runtime.sdk.timetables": (
        "AssetOrTimeSchedule AssetTriggeredTimetable ContinuousTimetable "
        "CronDataIntervalTimetable CronTriggerTimetable DagRunInfo DataInterval "
        "DeltaDataIntervalTimetable DeltaTriggerTimetable EventsTimetable "
        "MultipleCronTriggerTimetable NullTimetable OnceTimetable TimeRestriction Timetable"
    ),
    "runtime.sdk.variable": "Variable",
    "runtime.sdk.model.wiring": "EdgeModifier Label chain chain_linear cross_downstream",
    "runtime.sdk.model.xcom_arg": "XComArg",
}


class _Package(ModuleType):
    """Imports each public name on first use, so that a DAG file loads only what it needs."""

    def __getattr__(self, name: str) -> Any:
        for home, names in _HOMES.items():
            if name in names.split():
                value = vars(self)[name] = getattr(importlib.import_module(home), name)
                return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}", name=name, obj=self)

    def __dir__(self) -> list[str]:
        return __all__


sys.modules[__name__].__class__ = _Package
