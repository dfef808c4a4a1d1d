"""The forms of `xcom_pull`."""

from datetime import datetime

from airflow.decorators import dag, task


@dag(schedule_interval=None, start_date=datetime(2024, 3, 1))
def manual_xcoms():
    @task
    def first(ti):
        ti.xcom_push("shared", "from first")
        ti.xcom_push("only_first", 1)
        return "first"

    @task
    def each(number, ti):
        ti.xcom_push("doubled", number * 2)
        return number

    @task
    def second(ti):
        ti.xcom_push("shared", "from second")
        return "second"

    @task
    def silent():
        pass

    @task
    def pull(rendered, ti):
        ti.xcom_push("own", "mine")
        return {
            "rendered": rendered,
            "any_task": ti.xcom_pull(key="only_first"),
            "latest_task": ti.xcom_pull(key="shared"),
            "latest_return_value": ti.xcom_pull(),
            "own": ti.xcom_pull(key="own"),
            "any_task_missing": ti.xcom_pull(key="missing"),
            "any_task_default": ti.xcom_pull(key="missing", default="D"),
            "one": ti.xcom_pull("first"),
            "one_missing": ti.xcom_pull("silent"),
            "one_default": ti.xcom_pull("silent", default="D"),
            "unknown_task": ti.xcom_pull("nobody"),
            "list": list(ti.xcom_pull(["second", "first"])),
            "list_of_one": list(ti.xcom_pull(["first"])),
            "list_with_gap": list(ti.xcom_pull(["first", "silent", "second"])),
            "list_all_missing": list(ti.xcom_pull(["first", "second"], key="missing")),
            "mapped": list(ti.xcom_pull("each")),
            "mapped_index": ti.xcom_pull("each", key="doubled", map_indexes=1),
            "mapped_indexes": list(ti.xcom_pull("each", map_indexes=[1, 0, 7])),
            "mapped_in_list": list(ti.xcom_pull(["each", "first"])),
        }

    last = pull("{{ ti.xcom_pull(key='shared') }}")
    first() >> each.expand(number=[10, 20]) >> second() >> silent() >> last


manual_xcoms()
