"""What differs between pendulum 2, which Airflow 2.7 needs, and 3. `make floors` runs it on 2."""

from datetime import UTC, datetime, timedelta

import pendulum
import pytest

from runtime.sdk import DAG, CronTriggerTimetable
from runtime.sdk.codec import decode, encode
from runtime.sdk.support.dates import to_pendulum, to_standard
from runtime.sdk.timetables.compiling import zone_of


@pytest.mark.parametrize(
    ("zone", "name"), [("Europe/Berlin", "Europe/Berlin"), ("UTC", "UTC"), (2, "Etc/GMT-2")]
)
def test_a_dag_takes_the_zone_of_its_start_date(zone, name):
    dag = DAG("zoned", schedule="@daily", start_date=pendulum.datetime(2024, 1, 1, tz=zone))
    assert dag.compile().schedule.timezone == name


def test_a_timetable_takes_a_zone_object():
    timetable = CronTriggerTimetable("@daily", timezone=pendulum.timezone("Asia/Kolkata"))
    assert zone_of(DAG("zoned", schedule=timetable).compile().schedule) == "Asia/Kolkata"


@pytest.mark.parametrize(("hour", "offset"), [(0, 2), (1, 1)])
def test_each_pass_of_a_repeated_hour_keeps_its_moment(hour, offset):
    moment = datetime(2024, 10, 27, hour, 30, tzinfo=UTC).timestamp()
    local = to_pendulum(moment, "Europe/Berlin")
    for each in (local, decode(encode(local)), to_standard(local)):
        assert (each.timestamp(), each.utcoffset()) == (moment, timedelta(hours=offset))


def test_a_date_keeps_the_rules_of_its_zone():
    winter = datetime(2024, 1, 1, tzinfo=pendulum.timezone("Europe/Berlin"))
    for copy in (decode(encode(winter)), to_standard(winter)):
        assert copy.replace(month=7).utcoffset() == timedelta(hours=2)
