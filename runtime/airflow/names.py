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


_ASSETS = _sdk("Asset AssetAll AssetAny AssetWatcher")
_WIRING = _sdk("chain chain_linear cross_downstream")
_DECORATORS = _sdk("dag setup task task_group teardown")
_DEADLINES = _sdk("DeadlineAlert DeadlineReference")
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
    "bases.branch": _sdk("BaseBranchOperator"),
    "bases.hook": _sdk("BaseHook"),
    "bases.operator": _sdk("BaseOperator") | _WIRING,
    "bases.sensor": _SENSOR,
    "definitions.asset": _ASSETS,
    "definitions.asset.decorators": _sdk("asset"),
    "definitions.asset.metadata": _sdk("Metadata"),
    "definitions.callback": _sdk("AsyncCallback SyncCallback"),
    "definitions.connection": _sdk("Connection"),
    "definitions.context": _sdk("Context get_current_context"),
    "definitions.dag": _sdk("DAG dag"),
    "definitions.deadline": _DEADLINES,
    "definitions.decorators": _DECORATORS,
    "definitions.edges": _sdk("EdgeModifier Label"),
    "definitions.param": _PARAMS,
    "definitions.taskgroup": _sdk("TaskGroup"),
    "definitions.template": _sdk("literal"),
    "definitions.variable": _sdk("Variable"),
    "definitions.xcom_arg": _sdk("XComArg"),
    **{f"definitions.timetables.{name}": names for name, names in _TIMETABLES.items()},
}

_STANDARD = {
    "exceptions": _from("sdk.exceptions", "AirflowException"),
    "operators.bash": _sdk("BashOperator"),
    "operators.branch": _sdk("BaseBranchOperator"),
    "operators.empty": _sdk("EmptyOperator"),
    "operators.latest_only": _sdk("LatestOnlyOperator"),
    "operators.python": _sdk(
        """BranchPythonOperator ExternalPythonOperator PythonOperator PythonVirtualenvOperator
        ShortCircuitOperator get_current_context"""
    ),
    "sensors.bash": _sdk("BashSensor"),
    "sensors.date_time": _sdk("DateTimeSensor DateTimeSensorAsync"),
    "sensors.filesystem": _sdk("FileSensor"),
    "sensors.python": _sdk("PythonSensor"),
    "sensors.time": _sdk("TimeSensor"),
    "sensors.time_delta": _sdk("TimeDeltaSensor"),
    "triggers.file": _from("triggers.file", "FileDeleteTrigger FileTrigger"),
    "triggers.temporal": _from("triggers.temporal", "DateTimeTrigger TimeDeltaTrigger"),
}

MODULES: dict[str, dict[str, str]] = {
    "airflow": _sdk("DAG XComArg") | _from("sdk.exceptions", "AirflowException"),
    "airflow.decorators": _DECORATORS,
    "airflow.exceptions": _EXCEPTIONS,
    "airflow.sdk": {name: ours for names in _SDK.values() for name, ours in names.items()}
    | _sdk("DagRunState TaskInstance TaskInstanceState TriggerRule WeightRule"),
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
