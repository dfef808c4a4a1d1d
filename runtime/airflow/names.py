"""The one table that says what each of Airflow's names means here.

To add a name, list it under its Airflow module. Nothing is imported until a file uses it.
Its other paths follow from the index, and what is not listed is refused when it is used.
"""

from __future__ import annotations

Names = dict[str, str]


def _outside(module: str, names: str = "", **renamed: str) -> Names:
    """Names that a module has. A keyword gives its name for one, or `*` for the module itself."""
    theirs = {name: name for name in names.split()} | renamed
    return {name: f"{module}:{attribute}" for name, attribute in theirs.items()}


def _from(module: str, names: str = "", **renamed: str) -> Names:
    return _outside(f"runtime.{module}", names, **renamed)


def _sdk(names: str = "", **renamed: str) -> Names:
    return _from("sdk", names, **renamed)


def _adapted(module: str, names: str = "", **renamed: str) -> Names:
    return _from(f"airflow.{module}", names, **renamed)


_ASSETS = _sdk("Asset AssetAlias AssetAll AssetAny AssetWatcher")
_DATASET = _adapted("bases", "Dataset")
_BRANCH = _sdk("BaseBranchOperator BranchMixIn")
_SKIP = _adapted("bases", "SkipMixin")
_WIRING = _sdk("chain chain_linear cross_downstream")
_DAG = _adapted("dag", "DAG dag")
_DECORATORS = _sdk("setup task_group teardown") | _adapted("decorators", "task TaskDecorator")
_DECORATORS |= _adapted("dag", "dag")
_DETERMINE_KWARGS = _adapted("context", "determine_kwargs")
_RUN_VARIABLES = _adapted("context", "AIRFLOW_VAR_NAME_FORMAT_MAPPING context_to_airflow_vars")
_DECORATOR_BASES = (
    _sdk("Task task_decorator_factory")
    | _adapted("decorators", "DecoratedOperator TaskDecorator get_unique_task_id")
    | _from("sdk.support.awaiting", "is_async_callable")
)
_MAPPED = _from("sdk.model.mapped_operator", "MappedOperator OperatorPartial")
_LINK = _adapted("links", "BaseOperatorLink")
_OPERATOR = _adapted("bases", "BaseOperator") | _WIRING | _MAPPED | _LINK
_SENSOR = _adapted("bases", "BaseSensorOperator poke_mode_only") | _sdk("PokeReturnValue")
_HOOK = _adapted("connection", "BaseHook")
_CONNECTION = _adapted("connection", "Connection")
_SECRETS = _adapted("secret_backends", "BaseSecretsBackend")
_VARIABLE = _adapted("connection", "Variable")
_NOTIFIER = _adapted("bases", "BaseNotifier")
_PARAMS = _sdk("Param ParamsDict") | _from("sdk.model.dag_param", "DagParam")
_CONTEXT = _sdk("Context") | _adapted("context", "context_merge")
_CONF = _adapted("configuration", "conf") | _from("sdk.exceptions", "AirflowConfigException")
_LABELS = _sdk("EdgeModifier Label")
_RETURN_KEY = _from("sdk.spec", XCOM_RETURN_KEY="RETURN_KEY")
_TASK_INSTANCE = _adapted("instance", "TaskInstance") | _adapted("orm.rows", "TaskInstanceKey")
_XCOM = _adapted("orm.xcoms", "XCom")
_TRIGGER_DAG = _adapted("orm.triggering", "trigger_dag")
_DAG_BAG = _from("local.dagbag", "DagBag FileLoadStat")
_STATES = _sdk("DagRunState TaskInstanceState")
_MARKERS = _adapted("states", "NOTSET SET_DURING_EXECUTION ArgNotSet is_arg_set")
_MASKING = _sdk("mask_secret") | _from("sdk.masking", redact="mask_value")
_PATH = _adapted("paths", "ObjectStoragePath")
_TIMEOUT = _adapted("helpers", "timeout")
_LOADING = _adapted("helpers", "import_string iter_namespace qualname")
_LINEAGE = _adapted("providers", "NoOpCollector get_hook_lineage_collector")
_MACROS = _from(
    "sdk.templating.macros",
    "datetime datetime_diff_for_humans ds_add ds_format ds_format_locale random timedelta",
)
_TIMEZONE = _adapted(
    "timezone",
    """coerce_datetime convert_to_utc datetime from_timestamp is_localized is_naive make_aware
    make_naive parse parse_timezone utc utc_epoch utcnow""",
)
_EXCEPTIONS = (
    _from("sdk.params", "ParamValidationError")
    | _adapted("providers", "AirflowProviderDeprecationWarning RemovedInAirflow3Warning")
    | _adapted("policies", "AirflowClusterPolicySkipDag AirflowClusterPolicyViolation")
    | _from(
        "sdk.exceptions",
        """AirflowBadRequest AirflowConfigException AirflowDagCycleException AirflowException
        AirflowFailException AirflowNotFoundException AirflowOptionalProviderFeatureException
        AirflowRescheduleException AirflowSensorTimeout AirflowSkipException AirflowTaskTerminated
        AirflowTaskTimeout AirflowTimetableInvalid DownstreamTasksSkipped DuplicateTaskIdFound
        FailFastDagInvalidTriggerRule TaskDeferralError TaskDeferralTimeout TaskDeferred
        TaskNotFound UnmappableXComTypePushed XComNotFound""",
    )
)
_OF_PARTITIONS = _sdk("PartitionedAssetTimetable PartitionedAtRuntime")
_TIMETABLES = {
    "assets": _sdk("AssetOrTimeSchedule AssetTriggeredTimetable") | _OF_PARTITIONS,
    "events": _sdk("EventsTimetable"),
    "interval": _sdk("CronDataIntervalTimetable DeltaDataIntervalTimetable"),
    "simple": _sdk("AssetTriggeredTimetable ContinuousTimetable NullTimetable OnceTimetable")
    | _OF_PARTITIONS,
    "trigger": _sdk("CronTriggerTimetable DeltaTriggerTimetable MultipleCronTriggerTimetable")
    | _sdk("CronPartitionTimetable"),
}
_MAPPERS = {
    "allowed_key": _sdk("AllowedKeyMapper"),
    "base": _sdk("PartitionMapper RollupMapper") | _from("sdk.partitions.mappers", "is_rollup"),
    "chain": _sdk("ChainMapper"),
    "fixed_key": _sdk("FixedKeyMapper"),
    "identity": _sdk("IdentityMapper"),
    "product": _sdk("ProductMapper"),
    "temporal": _sdk(
        """FanOutMapper StartOfDayMapper StartOfHourMapper StartOfMonthMapper StartOfQuarterMapper
        StartOfWeekMapper StartOfYearMapper"""
    ),
    "wait_policy": _sdk("MinimumCount WaitForAll WaitPolicy")
    | _from("sdk.partitions.windows", "PartitionSatisfaction"),
    "window": _sdk(
        "DayWindow HourWindow MonthWindow QuarterWindow SegmentWindow WeekWindow Window YearWindow"
    ),
}

_SDK = {
    "bases.branch": _BRANCH,
    "bases.decorator": _DECORATOR_BASES | _DETERMINE_KWARGS,
    "bases.hook": _HOOK,
    "bases.notifier": _NOTIFIER,
    "bases.operator": _OPERATOR | _sdk("BaseAsyncOperator"),
    "bases.operatorlink": _LINK,
    "bases.resumablejobmixin": _adapted("resumable", "ResumableJobMixin"),
    "bases.secrets_backend": _SECRETS,
    "bases.sensor": _SENSOR,
    "bases.skipmixin": _SKIP,
    "bases.xcom": _adapted("xcom_backends", "BaseXCom"),
    "configuration": _CONF,
    "definitions.asset": _ASSETS,
    "definitions.asset.access_control": _adapted("teams", "AssetAccessControl"),
    "definitions.asset.decorators": _sdk("asset"),
    "definitions.asset.metadata": _sdk("Metadata"),
    "definitions.callback": _sdk("AsyncCallback SyncCallback"),
    "definitions.connection": _CONNECTION,
    "definitions.context": _CONTEXT
    | _sdk("get_current_context")
    | _adapted("context", "get_parsing_context"),
    "definitions.dag": _DAG,
    "definitions.deadline": _sdk("DeadlineAlert DeadlineReference"),
    "definitions.decorators": _DECORATORS | _sdk("result"),
    "definitions.edges": _LABELS,
    "definitions.mappedoperator": _MAPPED,
    "definitions.param": _PARAMS,
    "definitions.retry_policy": _from(
        "sdk.model.retry_policy",
        "ExceptionRetryPolicy RetryAction RetryDecision RetryPolicy RetryRule",
    ),
    "definitions.taskgroup": _sdk("TaskGroup"),
    "definitions.template": _sdk("literal"),
    "definitions.variable": _VARIABLE,
    "definitions.xcom_arg": _sdk("XComArg"),
    "io": _PATH,
    "io.path": _PATH,
    "log": _MASKING,
    "types": _TASK_INSTANCE,
    **{f"definitions.partition_mappers.{name}": names for name, names in _MAPPERS.items()},
    **{f"definitions.timetables.{name}": names for name, names in _TIMETABLES.items()},
}
"""Modules whose names `airflow.sdk` also has."""

_INSIDE_SDK = {
    "definitions._internal.templater": _adapted("bases", "Templater"),
    "definitions._internal.types": _MARKERS,
    "exceptions": _EXCEPTIONS,
    "execution_time.comms": _from(
        "sdk.model.asset_events", AssetEventDagRunReferenceResult="AssetEvent"
    ),
    "execution_time.context": _from(
        "sdk.model.asset_events", TriggeringAssetEventsAccessor="TriggeringEvents"
    )
    | _from(
        "sdk.model.state_store",
        "NEVER_EXPIRE",
        AssetStateStoreAccessor="StateStore",
        AssetStateStoreAccessors="AssetStateStores",
        TaskStateStoreAccessor="TaskStateStore",
    )
    | _RUN_VARIABLES,
    "execution_time.macros": _MACROS,
    "execution_time.secrets_masker": _MASKING,
    "execution_time.timeout": _TIMEOUT,
    "execution_time.xcom": _XCOM,
    "lineage": _LINEAGE,
    "module_loading": _LOADING,
    "observability.stats": _adapted("providers", "Stats"),
    "plugins_manager": _adapted("plugins", "AirflowPlugin"),
    "providers_manager_runtime": _adapted(
        "providers", ProvidersManagerTaskRuntime="ProvidersManager"
    ),
    "timezone": _TIMEZONE,
}

_STANDARD = {
    "hooks.filesystem": _adapted("standard", "FSHook"),
    "hooks.subprocess": _adapted("standard", "SubprocessHook SubprocessResult"),
    "operators.bash": _sdk("BashOperator"),
    "operators.branch": _BRANCH,
    "operators.datetime": _adapted("standard", "BranchDateTimeOperator"),
    "operators.empty": _sdk("EmptyOperator"),
    "operators.latest_only": _sdk("LatestOnlyOperator"),
    "operators.python": _sdk(
        """BranchExternalPythonOperator BranchPythonOperator BranchPythonVirtualenvOperator
        ExternalPythonOperator PythonOperator PythonVirtualenvOperator ShortCircuitOperator
        get_current_context"""
    )
    | _adapted("decorators", "task")
    | _adapted("provider_support", _SERIALIZERS="SERIALIZERS"),
    "operators.trigger_dagrun": _sdk("TriggerDagRunOperator"),
    "operators.weekday": _adapted("standard", "BranchDayOfWeekOperator"),
    "sensors.bash": _sdk("BashSensor"),
    "sensors.date_time": _sdk("DateTimeSensor DateTimeSensorAsync"),
    "sensors.external_task": _sdk("ExternalTaskMarker ExternalTaskSensor"),
    "sensors.filesystem": _sdk("FileSensor"),
    "sensors.python": _sdk("PythonSensor"),
    "sensors.time": _sdk("TimeSensor TimeSensorAsync"),
    "sensors.time_delta": _sdk("TimeDeltaSensor TimeDeltaSensorAsync WaitSensor"),
    "sensors.weekday": _sdk("DayOfWeekSensor"),
    "triggers.file": _from("triggers.file", "FileDeleteTrigger FileTrigger")
    | _adapted("standard", "DirectoryFileDeleteTrigger"),
    "triggers.temporal": _from("triggers.temporal", "DateTimeTrigger TimeDeltaTrigger"),
    "utils.python_virtualenv": _adapted("decorators", "write_python_script")
    | _adapted("provider_support", "prepare_virtualenv"),
    "utils.weekday": _sdk("WeekDay"),
}
"""Under `airflow.providers.standard` in Airflow 3, and under `airflow` in Airflow 2."""

_NEW_IN_STANDARD = {
    "exceptions": _from("sdk.exceptions", "AirflowException")
    | _adapted("hitl", "HITLRejectException HITLTimeoutError")
    | _adapted(
        "standard",
        """DuplicateStateError ExternalDagFailedError ExternalTaskFailedError
        ExternalTaskGroupFailedError""",
    ),
    "operators.hitl": _adapted(
        "hitl", "ApprovalOperator HITLBranchOperator HITLEntryOperator HITLOperator request_input"
    ),
    "sensors.asset": _from(
        "sdk.sensors.asset",
        """AssetEventSensor AssetEventTimeBound DataIntervalEnd DataIntervalStart LogicalDate
        RunAfter RunStart""",
    ),
    "utils.skipmixin": _SKIP,
}

_CORE = {
    "api.client": _adapted("orm.triggering", "get_current_api_client"),
    "api.client.local_client": _adapted("orm.triggering", "Client"),
    "api.common.experimental.trigger_dag": _TRIGGER_DAG,
    "api.common.trigger_dag": _TRIGGER_DAG,
    "cli.cli_config": _adapted(
        "provider_support",
        **dict.fromkeys(
            ("ActionCommand", "Arg", "GroupCommand", "lazy_load_command", "positive_int"),
            "CommandPart",
        ),
    ),
    "compat.functools": _outside("functools", "cache cached_property"),
    "configuration": _CONF
    | _adapted(
        "configuration",
        """AIRFLOW_CONFIG AIRFLOW_HOME get get_airflow_home getboolean getfloat getint getsection
        has_option""",
    )
    | _adapted("cfg", expand_env_var="expanded", get_airflow_config="file_in"),
    "dag_processing.dagbag": _DAG_BAG,
    "datasets": _DATASET
    | _sdk(DatasetAlias="AssetAlias", DatasetAll="AssetAll")
    | _sdk(DatasetAny="AssetAny"),
    "datasets.metadata": _adapted("bases", Metadata="DatasetMetadata"),
    "decorators": _DECORATORS,
    "decorators.base": _DECORATOR_BASES,
    "decorators.python": _adapted("decorators", python_task="task"),
    "exceptions": _EXCEPTIONS,
    "hooks.base": _HOOK,
    "io.path": _PATH,
    "lineage.entities": _adapted("entities", "Column File Table Tag User"),
    "lineage.hook": _LINEAGE,
    "listeners": _adapted("plugins", "hookimpl"),
    "macros": _MACROS,
    "models": _adapted("bases", "BaseOperator SkipMixin")
    | _LINK
    | _adapted("connection", "Connection Variable")
    | _adapted("dag", "DAG")
    | _adapted("instance", "DagRun TaskInstance")
    | _adapted("orm.rows", "DagModel DagTag clear_task_instances")
    | _XCOM
    | _from("sdk.model.mapped_operator", "MappedOperator")
    | _sdk("Param", Operator="BaseOperator"),
    "models.abstractoperator": _adapted("provider_support", "DEFAULT_QUEUE")
    | _sdk(AbstractOperator="BaseOperator"),
    "models.baseoperator": _OPERATOR,
    "models.baseoperatorlink": _LINK,
    "models.connection": _CONNECTION,
    "models.dag": _DAG
    | _adapted("orm.rows", "DagModel DagTag get_last_dagrun")
    | _from("sdk.model.operator", DagStateChangeCallback="Callback"),
    "models.dagbag": _DAG_BAG,
    "models.dagrun": _adapted("instance", "DagRun"),
    "models.mappedoperator": _MAPPED,
    "models.param": _PARAMS,
    "models.skipmixin": _SKIP,
    "models.taskinstance": _TASK_INSTANCE
    | _adapted("orm.rows", "clear_task_instances")
    | _sdk("Context TaskInstanceState"),
    "models.taskinstancekey": _adapted("orm.rows", "TaskInstanceKey"),
    "models.taskmixin": _from("sdk.model.wiring", DAGNode="Wirable", DependencyMixin="Wirable"),
    "models.variable": _VARIABLE,
    "models.xcom": _RETURN_KEY
    | _XCOM
    | _adapted("orm.xcoms", XComModel="XCom")
    | _adapted("xcom_backends", "BaseXCom")
    | _from("sdk.model.lazy_xcoms", LazyXComAccess="LazyXComSequence"),
    "models.xcom_arg": _sdk("XComArg") | _from("sdk.model.xcom_arg", "PlainXComArg"),
    "notifications.basenotifier": _NOTIFIER,
    "operators.dummy": _sdk(DummyOperator="EmptyOperator"),
    "operators.email": _adapted("mail", "EmailOperator"),
    "operators.subdag": _adapted("subdag", "SkippedStatePropagationOptions SubDagOperator"),
    "plugins_manager": _adapted("plugins", "AirflowPlugin"),
    "providers_manager": _adapted("providers", "ProvidersManager"),
    "secrets": _SECRETS,
    "secrets.base_secrets": _SECRETS,
    "secrets.local_filesystem": _adapted(
        "local_secrets", "LocalFilesystemBackend load_connections_dict load_variables"
    ),
    "security.permissions": _from(
        "sdk.compile.access", DAG_ACTIONS="OF_DAGS", RESOURCE_DAG_RUN="RUNS"
    ),
    "sensors.base": _SENSOR,
    "sensors.time_sensor": _STANDARD["sensors.time"],
    "settings": _adapted(
        "configuration", "AIRFLOW_HOME DAGS_FOLDER PLUGINS_FOLDER TIMEZONE conf pod_mutation_hook"
    )
    | _adapted("orm.session", "Session")
    | _adapted("provider_support", "WEB_COLORS"),
    "stats": _adapted("providers", "Stats"),
    "task.priority_strategy": _adapted("priorities", "PriorityWeightStrategy"),
    "template.templater": _adapted("bases", "Templater"),
    "timetables.base": _sdk("DagRunInfo DataInterval TimeRestriction Timetable"),
    "timetables.datasets": _adapted("schedules", "DatasetOrTimeSchedule"),
    "partition_mappers": {
        name: ours for names in _MAPPERS.values() for name, ours in names.items()
    },
    **{f"partition_mappers.{name}": names for name, names in _MAPPERS.items()},
    **{f"timetables.{name}": names for name, names in _TIMETABLES.items()},
    "triggers.base": _adapted("bases", "BaseEventTrigger BaseTrigger StartTriggerArgs TriggerEvent")
    | _from("triggers.base", "TaskFailedEvent TaskSkippedEvent TaskSuccessEvent"),
    "typing_compat": _outside(
        "typing", "Literal ParamSpec Protocol Self TypedDict TypeGuard Unpack runtime_checkable"
    ),
    "utils.context": _CONTEXT,
    "utils.dag_cycle_tester": _from("local.dagbag", "check_cycle", test_cycle="check_cycle"),
    "utils.dag_parsing_context": _adapted("context", "get_parsing_context"),
    "utils.dates": _adapted("timezone", "days_ago")
    | _from("sdk.timetables.cron", cron_presets="PRESETS"),
    "utils.db": _adapted("orm.session", "create_session provide_session"),
    "utils.decorators": _adapted("bases", "apply_defaults"),
    "utils.deprecation_tools": _adapted("provider_support", "add_deprecated_classes"),
    "utils.edgemodifier": _LABELS,
    "utils.email": _adapted(
        "mail", "build_mime_message get_email_address_list send_email send_email_smtp"
    ),
    "utils.hashlib_wrapper": _adapted("helpers", "md5"),
    "utils.helpers": _sdk("chain cross_downstream")
    | _adapted(
        "helpers",
        """chunks convert_camel_to_snake exactly_one is_container merge_dicts prune_dict
        validate_key""",
    ),
    "utils.json": _adapted(
        "provider_support", "AirflowJsonEncoder", WebEncoder="AirflowJsonEncoder"
    ),
    "utils.log.logging_mixin": _adapted("connection", "LoggingMixin"),
    "utils.log.secrets_masker": _MASKING,
    "utils.module_loading": _LOADING,
    "utils.operator_helpers": _DETERMINE_KWARGS | _RUN_VARIABLES,
    "utils.platform": _outside("getpass", "getuser"),
    "utils.process_utils": _adapted("helpers", "patch_environ"),
    "utils.session": _adapted(
        "orm.session", "NEW_SESSION create_session find_session_idx provide_session"
    ),
    "utils.state": _STATES | _adapted("states", "State"),
    "utils.strings": _adapted("helpers", "to_boolean")
    | _adapted("provider_support", "get_random_string"),
    "utils.task_group": _sdk("TaskGroup"),
    "utils.template": _sdk("literal"),
    "utils.timeout": _TIMEOUT,
    "utils.timezone": _TIMEZONE,
    "utils.trigger_rule": _adapted("states", "TriggerRule"),
    "utils.types": _MARKERS | _adapted("states", "DagRunType"),
    "utils.weight_rule": _sdk("WeightRule"),
    "utils.xcom": _RETURN_KEY,
    "utils.yaml": _outside("yaml", "YAMLError dump safe_dump safe_load safe_load_all"),
    "version": _adapted("providers", version="VERSION"),
    "www.views": _adapted("provider_support", "AirflowBaseView"),
    "www.utils": _adapted("provider_support", "get_attr_renderer"),
    **_STANDARD,
}

_RENAMED_IN_2 = {
    "hooks.base_hook": "hooks.base",
    "operators.bash_operator": "operators.bash",
    "operators.branch_operator": "operators.branch",
    "operators.dagrun_operator": "operators.trigger_dagrun",
    "operators.dummy_operator": "operators.dummy",
    "operators.email_operator": "operators.email",
    "operators.latest_only_operator": "operators.latest_only",
    "operators.python_operator": "operators.python",
    "operators.subdag_operator": "operators.subdag",
    "sensors.base_sensor_operator": "sensors.base",
    "sensors.date_time_sensor": "sensors.date_time",
    "sensors.external_task_sensor": "sensors.external_task",
    "sensors.time_delta_sensor": "sensors.time_delta",
    "contrib.sensors.bash_sensor": "sensors.bash",
    "contrib.sensors.file_sensor": "sensors.filesystem",
    "contrib.sensors.python_sensor": "sensors.python",
}


def _provider(module: str, names: str) -> Names:
    return _outside(f"airflow.providers.{module}", names)


MOVED_TO_PROVIDERS = {
    "airflow.contrib.hooks.ssh_hook": _provider("ssh.hooks.ssh", "SSHHook"),
    "airflow.contrib.operators.slack_webhook_operator": _provider(
        "slack.operators.slack_webhook", "SlackWebhookOperator"
    ),
    "airflow.contrib.operators.ssh_operator": _provider("ssh.operators.ssh", "SSHOperator"),
    "airflow.hooks.S3_hook": _provider("amazon.aws.hooks.s3", "S3Hook"),
    "airflow.hooks.dbapi": _provider("common.sql.hooks.sql", "DbApiHook"),
    "airflow.hooks.dbapi_hook": _provider("common.sql.hooks.sql", "DbApiHook"),
    "airflow.hooks.http_hook": _provider("http.hooks.http", "HttpHook"),
    "airflow.hooks.mysql_hook": _provider("mysql.hooks.mysql", "MySqlHook"),
    "airflow.hooks.postgres_hook": _provider("postgres.hooks.postgres", "PostgresHook"),
    "airflow.operators.docker_operator": _provider("docker.operators.docker", "DockerOperator"),
    "airflow.operators.http_operator": _provider("http.operators.http", "SimpleHttpOperator"),
    "airflow.operators.postgres_operator": _provider(
        "postgres.operators.postgres", "PostgresOperator"
    ),
    "airflow.operators.slack_operator": _provider("slack.operators.slack", "SlackAPIPostOperator"),
    "airflow.operators.sql": _provider(
        "common.sql.operators.sql",
        """BranchSQLOperator SQLCheckOperator SQLIntervalCheckOperator SQLThresholdCheckOperator
        SQLValueCheckOperator""",
    ),
    "airflow.sensors.http_sensor": _provider("http.sensors.http", "HttpSensor"),
    "airflow.sensors.s3_key_sensor": _provider("amazon.aws.sensors.s3", "S3KeySensor"),
    "airflow.sensors.sql": _provider("common.sql.sensors.sql", "SqlSensor"),
}
"""Airflow 2's paths to classes that are in provider packages."""

MODULES: dict[str, Names] = {
    "airflow": _sdk("Asset XComArg")
    | _DATASET
    | _adapted("dag", "DAG")
    | _adapted("providers", __version__="VERSION")
    | _from("sdk.exceptions", "AirflowException"),
    "airflow.sdk": {name: ours for names in _SDK.values() for name, ours in names.items()}
    | _STATES
    | _sdk("TriggerRule WeightRule")
    | _from("sdk.templating.macros", macros="*"),
    **{f"airflow.sdk.{name}": names for name, names in (_SDK | _INSIDE_SDK).items()},
    **{f"airflow.providers.standard.{k}": v for k, v in (_STANDARD | _NEW_IN_STANDARD).items()},
    **{f"airflow.{name}": names for name, names in _CORE.items()},
    **{f"airflow.{old}": _CORE[new] for old, new in _RENAMED_IN_2.items()},
    **MOVED_TO_PROVIDERS,
}

ONLY_IN_3 = ("airflow.partition_mappers", "airflow.providers.standard", "airflow.sdk")
ONLY_IN_2 = (
    *(f"airflow.{old}" for old in _RENAMED_IN_2),
    *MOVED_TO_PROVIDERS,
    "airflow.api.common.experimental",
    "airflow.contrib",
    "airflow.datasets.Dataset",
    "airflow.models.SlaMiss",
    "airflow.models.dag.DagStateChangeCallback",
    "airflow.models.taskinstance.Context",
    "airflow.models.mappedoperator.MappedOperator",
    "airflow.models.xcom.LazyXComAccess",
    "airflow.operators.dummy",
    "airflow.operators.subdag",
    "airflow.timetables.datasets",
    "airflow.utils.dates.days_ago",
    "airflow.utils.decorators.apply_defaults",
    "airflow.utils.log.secrets_masker.mask_secret",
    "airflow.www",
)
"""Importing one of these, or anything inside one, shows which version a file is for."""
