"""Mappers, timetables and keys, as both Airflow and the tests go through them."""

from datetime import UTC, datetime, timedelta

PERIODS = ["Hour", "Day", "Week", "Month", "Quarter", "Year"]
ZONES = ["UTC", "Europe/Berlin", "America/Santiago", "Australia/Lord_Howe", "Asia/Kolkata"]
WITH_OFFSET = "input_format='%Y-%m-%dT%H:%M:%S%z'"
BACKWARD = "direction=Window.Direction.BACKWARD"

# Around changes of clocks in those zones, a leap day, and years that split a week.
TIMES = """2024-02-29T12:00:00 2020-12-31T23:59:59 2021-01-03T00:00:00 2024-12-30T00:00:00
2024-03-31T01:59:59 2024-03-31T02:30:00 2024-10-27T02:30:00 2024-09-08T00:15:00
2024-04-06T23:30:00 2024-10-06T02:15:00 2024-04-07T01:45:00 2024-07-01T00:00:00 2024-03-04 soon
""".split()
INSTANTS = """2024-03-30T23:30:00+0000 2024-10-27T00:30:00+0000 2024-10-27T01:30:00+0000
2024-09-08T04:00:00+0000 2024-12-31T22:00:00-0500 2024-03-31T02:30:00""".split()
WORDS = ["eu", "us", "mars", "eu|2024-03-31T02:30:00", "eu|us|x", "2024-01-02T03:04:05|2024"]


def mappers():
    """The text that makes each mapper, with the keys that it is given."""
    for period in PERIODS:
        for zone in ZONES:
            yield f"StartOf{period}Mapper(timezone={zone!r})", TIMES
            yield f"StartOf{period}Mapper(timezone={zone!r}, {WITH_OFFSET})", INSTANTS
        for direction in "", BACKWARD:
            window = f"window={period}Window({direction})"
            for options, keys in (
                ("timezone='Europe/Berlin'", TIMES[:7]),
                ("timezone='America/Santiago'", TIMES[7:9]),
                (f"timezone='Europe/Berlin', {WITH_OFFSET}", INSTANTS[:3]),
            ):
                inner = f"upstream_mapper=StartOf{period}Mapper({options})"
                yield f"RollupMapper({inner}, {window})", keys
                yield f"FanOutMapper({inner}, {window})", keys[:3]
    regions = "window=SegmentWindow(['us', 'eu'])"
    for text in (
        "IdentityMapper()",
        "AllowedKeyMapper(['eu', 'us'])",
        "FixedKeyMapper('all')",
        "FixedKeyMapper('')",
        "IdentityMapper(max_downstream_keys=0)",
        "ProductMapper(IdentityMapper(), StartOfDayMapper(timezone='Asia/Kolkata'))",
        "ProductMapper(StartOfMonthMapper(), StartOfYearMapper(input_format='%Y'))",
        "ProductMapper(IdentityMapper(), FixedKeyMapper('a'), IdentityMapper(), delimiter=':')",
        "ChainMapper(StartOfHourMapper(), StartOfWeekMapper(input_format='%Y-%m-%dT%H'))",
        "ChainMapper(FanOutMapper(upstream_mapper=StartOfWeekMapper(), window=WeekWindow()), "
        "StartOfMonthMapper(input_format='%Y-%m-%d'))",
        "StartOfWeekMapper(output_format='W%V of %d.%m.%Y')",
        "StartOfWeekMapper(output_format='%G-W%V')",
        "StartOfQuarterMapper(output_format='{quarter}/%Y')",
        "StartOfDayMapper(output_format='%Y%m%d', input_format='%Y-%m-%d')",
        f"RollupMapper(upstream_mapper=FixedKeyMapper('all'), {regions})",
        f"RollupMapper(upstream_mapper=StartOfDayMapper(), {regions})",
        "RollupMapper(upstream_mapper=IdentityMapper(), window=DayWindow())",
        "RollupMapper(upstream_mapper=StartOfDayMapper(), window=MonthWindow())",
        "RollupMapper(upstream_mapper=FixedKeyMapper('all'), window=SegmentWindow([]))",
        f"FanOutMapper(upstream_mapper=IdentityMapper(), {regions})",
        f"FanOutMapper(upstream_mapper=IdentityMapper(), {regions}, "
        "downstream_mapper=IdentityMapper())",
        "FanOutMapper(upstream_mapper=StartOfHourMapper(), window=HourWindow(), "
        "downstream_mapper=IdentityMapper())",
    ):
        yield text, [*WORDS, *TIMES[:3], *TIMES[-2:]]


def attempt(function, *arguments):
    try:
        return function(*arguments)
    except (ValueError, TypeError):
        return "refused"


def describe(mapper, key):
    """For each key that the mapper makes of one: that key, its date, and its window."""

    def date_of(mapped):
        date = mapper.to_partition_date(mapped)
        return date and date.astimezone(UTC).isoformat()

    def window_of(mapped):
        return " ".join(sorted(mapper.to_upstream(mapped))) if mapper.is_rollup else None

    mapped = mapper.to_downstream(key)
    keys = [mapped] if isinstance(mapped, str) else sorted(mapped)
    return [[each, attempt(date_of, each), attempt(window_of, each)] for each in keys]


def results(text, keys, names):
    mapper = attempt(eval, text, dict(names))
    return mapper if mapper == "refused" else [attempt(describe, mapper, key) for key in keys]


POLICIES = ["WaitForAll()", *(f"MinimumCount({n})" for n in (-5, -1, 0, 1, 3, 4))]


def verdicts(text, names):
    policy, expected = eval(text, dict(names)), {"a", "b", "c"}
    arrivals = [set(), {"z"}, {"a"}, {"a", "b", "z"}, expected]
    found = [policy.is_satisfied_by_keys(matched=each, expected=expected) for each in arrivals]
    return [[each.satisfied, each.unreachable] for each in found]


def timetables():
    """The text that makes each timetable, and the span in which it runs."""
    for cron, days in ("0 * * * *", 0.25), ("30 2 * * *", 3), ("0 0 1 * *", 70):
        for start in datetime(2024, 3, 30, 22, tzinfo=UTC), datetime(2024, 10, 26, 22, tzinfo=UTC):
            for options in "", ", run_offset=-1", ", run_offset=2, key_format='%Y%m%d%H%z'":
                text = f"CronPartitionTimetable({cron!r}, timezone='Europe/Berlin'{options})"
                yield text, start, start + timedelta(days=days)


HOURS = [f"2024-03-31T{hour:02}:00:00" for hour in range(24) if hour != 2]
EVENTS = [
    ("rates", "2024-12-01"),
    ("orders", "2024-12-04"),
    ("orders", "2024-12-02"),
    ("rates", "2024-12-02"),
    ("rates", None),
    ("orders", "2024-12-01"),
    *(("clicks", hour) for hour in reversed(HOURS)),
    ("clicks", "2024-04-01T00:00:00"),
    ("model", "2024-12-31T00:00:00"),
    ("model", "never"),
    ("stock", "shop::eu"),
    ("stock", "mars"),
]
"""Posted in this order to the DAGs in `dags/`, by the asset's name and the key."""

TRIGGERS = [("by_hand", "2023-05-06"), ("daily_clicks", "2020-02-29"), ("regions", "asked")]
