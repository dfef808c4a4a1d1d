"""The one table that says what each of Airflow's names means here.

To add a name, list it under its Airflow module. Nothing is imported until a file uses it.
"""

from __future__ import annotations


def _from(module: str, names: str = "", **renamed: str) -> dict[str, str]:
    """Names that one of our modules has. A keyword gives our name for one, or `*` for it all."""
    ours = {name: name for name in names.split()} | renamed
    return {name: f"runtime.{module}:{attribute}" for name, attribute in ours.items()}


def _sdk(names: str = "", **renamed: str) -> dict[str, str]:
    return _from("sdk", names, **renamed)


_ASSETS = _sdk("Asset AssetAlias AssetAll AssetAny AssetWatcher")
_BRANCH = _sdk("BaseBranchOperator BranchMixIn")
_WIRING = _sdk("chain chain_linear cross_downstream")
_DECORATORS = _sdk("dag setup task task_group teardown")
_DEADLINES = _sdk("DeadlineAlert DeadlineReference")
_MAPPED = _from("sdk.mapped_operator", "MappedOperator OperatorPartial")
_PARAMS = _sdk("Param ParamsDict")
_SENSOR = _sdk("BaseSensorOperator PokeReturnValue")
_EXCEPTIONS = _from("sdk.params", "ParamValidationError") | _from(
    "sdk.exceptions",
    """AirflowBadRequest AirflowConfigException AirflowDagCycleException AirflowException
    AirflowFailException AirflowNotFoundException AirflowOptionalProviderFeatureException
    AirflowRescheduleException AirflowSensorTimeout AirflowSkipException AirflowTaskTerminated
    AirflowTaskTimeout AirflowTimetableInvalid DownstreamTasksSkipped DuplicateTaskIdFound
    FailFastDagInvalidTriggerRule TaskDeferralError TaskDeferralTimeout TaskDeferred TaskNotFound
    UnmappableXComTypePushed XComNotFound""",
)
_TIMETABLES = {
    "assets": _from("sdk.timetables.builtin", "AssetOrTimeSchedule AssetTriggeredTimetable"),
    "events": _from("sdk.timetables.builtin", "EventsTimetable"),
    "interval": _from(
        "sdk.timetables.builtin", "CronDataIntervalTimetable DeltaDataIntervalTimetable"
    ),
    "simple": _from(
        "sdk.timetables.builtin",
        "AssetTriggeredTimetable ContinuousTimetable NullTimetable OnceTimetable",
    ),
    "trigger": _from(
        "sdk.timetables.builtin",
        "CronTriggerTimetable DeltaTriggerTimetable MultipleCronTriggerTimetable",
    ),
}

_SDK = {
    "bases.branch": _BRANCH,
    "bases.decorator": _sdk("Task task_decorator_factory"),
    "bases.hook": _sdk("BaseHook"),
    "bases.notifier": _sdk("BaseNotifier"),
    "bases.operator": _sdk("BaseAsyncOperator BaseOperator") | _WIRING | _MAPPED,
    "bases.sensor": _SENSOR,
    "bases.skipmixin": _sdk("SkipMixin"),
    "definitions.asset": _ASSETS,
    "definitions.asset.decorators": _sdk("asset"),
    "definitions.asset.metadata": _sdk("Metadata"),
    "definitions.callback": _sdk("AsyncCallback SyncCallback"),
    "definitions.connection": _sdk("Connection"),
    "definitions.context": _sdk("Context get_current_context"),
    "definitions.dag": _sdk("DAG dag"),
    "definitions.deadline": _DEADLINES,
    "definitions.decorators": _DECORATORS | _sdk("result"),
    "definitions.edges": _sdk("Label", EdgeModifier="Label"),
    "definitions.mappedoperator": _MAPPED,
    "definitions.param": _PARAMS,
    "definitions.taskgroup": _sdk("TaskGroup"),
    "definitions.template": _sdk("literal"),
    "definitions.variable": _sdk("Variable"),
    "definitions.xcom_arg": _sdk("XComArg"),
    "execution_time.macros": _from(
        "sdk.templating.macros", "datetime_diff_for_humans ds_add ds_format ds_format_locale"
    ),
    "log": _sdk("mask_secret"),
    "types": _sdk("TaskInstance"),
    **{f"definitions.timetables.{name}": names for name, names in _TIMETABLES.items()},
}

_STANDARD = {
    "exceptions": _from("sdk.exceptions", "AirflowException"),
    "operators.bash": _sdk("BashOperator"),
    "operators.branch": _BRANCH,
    "operators.empty": _sdk("EmptyOperator"),
    "operators.latest_only": _sdk("LatestOnlyOperator"),
    "operators.python": _sdk(
        "BranchPythonOperator PythonOperator ShortCircuitOperator get_current_context"
    )
    | _from("sdk.operators.virtualenv", "ExternalPythonOperator PythonVirtualenvOperator"),
    "sensors.bash": _from("sdk.sensors.bash", "BashSensor"),
    "sensors.date_time": _from("sdk.sensors.temporal", "DateTimeSensor DateTimeSensorAsync"),
    "sensors.filesystem": _from("sdk.sensors.file", "FileSensor"),
    "sensors.python": _from("sdk.sensors.python", "PythonSensor"),
    "sensors.time": _from("sdk.sensors.temporal", "TimeSensor TimeSensorAsync"),
    "sensors.time_delta": _from(
        "sdk.sensors.temporal", "TimeDeltaSensor TimeDeltaSensorAsync WaitSensor"
    ),
    "sensors.weekday": _from("sdk.sensors.temporal", "DayOfWeekSensor"),
    "triggers.file": _from("triggers.file", "FileDeleteTrigger FileTrigger"),
    "triggers.temporal": _from("triggers.temporal", "DateTimeTrigger TimeDeltaTrigger"),
    "utils.skipmixin": _sdk("SkipMixin"),
    "utils.weekday": _from("sdk.sensors.temporal", "WeekDay"),
}

MODULES: dict[str, dict[str, str]] = {
    "airflow": _sdk("Asset DAG XComArg") | _from("sdk.exceptions", "AirflowException"),
    "airflow.decorators": _DECORATORS,
    "airflow.exceptions": _EXCEPTIONS,
    "airflow.sdk": {name: ours for names in _SDK.values() for name, ours in names.items()}
    | _sdk("DagRunState TaskInstanceState TriggerRule WeightRule")
    | _from("sdk.templating.macros", macros="*"),
    "airflow.sdk.exceptions": _EXCEPTIONS,
    **{f"airflow.sdk.{name}": names for name, names in _SDK.items()},
    **{f"airflow.providers.standard.{name}": names for name, names in _STANDARD.items()},
    "airflow.timetables.base": _from(
        "sdk.timetables.base", "DagRunInfo DataInterval TimeRestriction Timetable"
    ),
    **{f"airflow.timetables.{name}": names for name, names in _TIMETABLES.items()},
    "airflow.triggers.base": _from(
        "triggers.base",
        """BaseEventTrigger BaseTrigger TaskFailedEvent TaskSkippedEvent TaskSuccessEvent
        TriggerEvent""",
    ),
}

UNSUPPORTED: dict[str, str] = {}
"""What to use instead of a module or a name that is left out on purpose."""

ONLY_IN_3 = ("airflow.providers.standard", "airflow.sdk")
ONLY_IN_2 = (
    "airflow.api.common.experimental",
    "airflow.contrib",
    "airflow.datasets.Dataset",
    "airflow.hooks.base_hook",
    "airflow.hooks.dbapi_hook",
    "airflow.hooks.http_hook",
    "airflow.hooks.postgres_hook",
    "airflow.hooks.S3_hook",
    "airflow.models.SlaMiss",
    "airflow.models.dag.DagStateChangeCallback",
    "airflow.models.taskinstance.Context",
    "airflow.models.mappedoperator.MappedOperator",
    "airflow.models.xcom.LazyXComAccess",
    "airflow.operators.bash_operator",
    "airflow.operators.dagrun_operator",
    "airflow.operators.docker_operator",
    "airflow.operators.dummy",
    "airflow.operators.dummy_operator",
    "airflow.operators.email_operator",
    "airflow.operators.http_operator",
    "airflow.operators.postgres_operator",
    "airflow.operators.python_operator",
    "airflow.operators.sql",
    "airflow.operators.subdag",
    "airflow.sensors.base_sensor_operator",
    "airflow.sensors.external_task_sensor",
    "airflow.timetables.datasets",
    "airflow.utils.dates.days_ago",
    "airflow.utils.decorators.apply_defaults",
    "airflow.utils.log.secrets_masker.mask_secret",
    "airflow.www",
)
"""Importing one of these, or anything inside one, shows which version a file is for."""
