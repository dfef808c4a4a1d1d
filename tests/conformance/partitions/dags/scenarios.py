from datetime import UTC, datetime

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import (
    DAG,
    AllowedKeyMapper,
    Asset,
    CronPartitionTimetable,
    DayWindow,
    FanOutMapper,
    FixedKeyMapper,
    PartitionedAssetTimetable,
    PartitionedAtRuntime,
    RollupMapper,
    SegmentWindow,
    StartOfDayMapper,
    StartOfWeekMapper,
    WeekWindow,
    task,
)
from airflow.sdk.definitions.partition_mappers.wait_policy import MinimumCount
from shop_mappers import LastPart

NAMES = "rates orders clicks model stock sales regional".split()
rates, orders, clicks, model, stock, sales, regional = (Asset(n, f"x://{n}/all") for n in NAMES)


def consumer(dag_id, assets, mapper=None, **options):
    options |= {"default_partition_mapper": mapper} if mapper else {}
    with DAG(dag_id, schedule=PartitionedAssetTimetable(assets=assets, **options)):
        EmptyOperator(task_id="use")


consumer("both", rates & orders)
consumer("either", rates | model)
consumer("by_name", Asset.ref(name="rates") & Asset.ref(uri="x://orders/all"))
berlin = StartOfDayMapper(timezone="Europe/Berlin")
consumer("daily_clicks", clicks, RollupMapper(upstream_mapper=berlin, window=DayWindow()))
week = {"upstream_mapper": StartOfWeekMapper(), "window": WeekWindow()}
consumer("each_day", model, FanOutMapper(**week))
consumer("too_many", model, FanOutMapper(**week, max_downstream_keys=6))
consumer("own_mapper", stock, LastPart())
consumer("allowed", stock, AllowedKeyMapper(["mars"]))
consumer("same_key", sales)
consumer(
    "two_mappers",
    sales & orders,
    partition_mapper_config={sales: StartOfDayMapper(timezone="Europe/Berlin")},
)
for dag_id, segments, policy in (
    ("all_regions", ["eu", "us"], {}),
    ("lacks_one", ["eu", "us", "apac"], {}),
    ("spares_one", ["eu", "us", "apac"], {"wait_policy": MinimumCount(-1)}),
):
    window = SegmentWindow(segments)
    consumer(
        dag_id,
        regional,
        RollupMapper(upstream_mapper=FixedKeyMapper("all"), window=window, **policy),
    )

with DAG("whole_asset", schedule=[orders]):
    EmptyOperator(task_id="use")

with DAG(
    "nightly",
    schedule=CronPartitionTimetable("0 0 * * *", timezone="Europe/Berlin", run_offset=-1),
    start_date=datetime(2024, 12, 1, 12, tzinfo=UTC),
    end_date=datetime(2024, 12, 3, 12, tzinfo=UTC),
    catchup=True,
):
    task(lambda: None, task_id="write", outlets=[sales])()

with DAG(
    "by_hand",
    schedule=CronPartitionTimetable("0 0 * * *", timezone="Asia/Kolkata", key_format="%Y-%m-%d"),
    start_date=datetime(2100, 1, 1, tzinfo=UTC),
):
    EmptyOperator(task_id="use")

with DAG("regions", schedule=PartitionedAtRuntime()):

    @task(outlets=[regional])
    def write(outlet_events=None):
        outlet_events[regional].add_partitions(["eu", "us"])

    write()
