"""The forms of dates, times, spans and zones: the standard library's, pendulum's and dateutil's."""

from __future__ import annotations

import importlib
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from operator import itemgetter
from typing import Any

from runtime.sdk.codec.form import CodecError, Form, Parts, flatten, pair_up, type_name
from runtime.sdk.support.dates import zone_key

_first = itemgetter(0)
_DURATION_UNITS = (
    "years",
    "months",
    "weeks",
    "remaining_days",
    "hours",
    "minutes",
    "remaining_seconds",
    "microseconds",
)


def _pendulum() -> Any:
    return importlib.import_module("pendulum")


def _build_fixed_zone(parts: Parts) -> tzinfo:
    from pendulum.tz.timezone import FixedTimezone

    return FixedTimezone(parts[1], parts[0])


def _interval(start: date, end: date, absolute: bool = False) -> Any:
    """Pendulum 2 calls it a period."""
    pendulum = _pendulum()
    return (getattr(pendulum, "Interval", None) or pendulum.Period)(start, end, absolute)


def _named_zone(key: str) -> tzinfo:
    from zoneinfo import ZoneInfo

    return ZoneInfo(key)


def _storable_zone(value: datetime | time) -> tuple[tzinfo | None, int]:
    """The zone and fold to store. Another library's zone keeps its name, or else its offset."""
    zone = value.tzinfo
    if zone is None or type(zone) is timezone:
        return zone, value.fold
    key = zone_key(zone)
    if form_of(type(zone)) and (key or type(zone).__name__ == "FixedTimezone"):
        return zone, value.fold
    offset = value.utcoffset()
    if offset is None:
        raise CodecError(f"its time zone, a {type_name(type(zone))}, gives no offset")
    if key and isinstance(value, datetime):
        for fold in (value.fold, 1 - value.fold):
            named = datetime.combine(value, value.time().replace(fold=fold), _named_zone(key))
            if named.utcoffset() == offset:
                return named.tzinfo, fold
    return timezone(offset), value.fold


def _datetime_parts(value: datetime) -> Parts:
    return [datetime.isoformat(value), *_storable_zone(value)]


def _time_parts(value: time) -> Parts:
    return [time.isoformat(value), *_storable_zone(value)]


def _build_datetime(cls: Any, parts: Parts) -> Any:
    at = datetime.fromisoformat(parts[0])
    clock = (at.hour, at.minute, at.second, at.microsecond)
    return cls(at.year, at.month, at.day, *clock, tzinfo=parts[1], fold=parts[2])


def _build_time(cls: Any, parts: Parts) -> Any:
    at = time.fromisoformat(parts[0])
    return cls(at.hour, at.minute, at.second, at.microsecond, tzinfo=parts[1], fold=parts[2])


def _offset_parts(zone: timezone) -> Parts:
    offset, name = zone.utcoffset(None), zone.tzname(None)
    return [offset] if name == timezone(offset).tzname(None) else [offset, name]


def _key_parts(zone: tzinfo) -> Parts:
    if key := zone_key(zone):
        return [key]
    raise CodecError("it is a time zone that was read from a file, and has no name")


def _build_duration(parts: Parts) -> Any:
    units = (unit.removeprefix("remaining_") for unit in _DURATION_UNITS)
    return _pendulum().Duration(**dict(zip(units, parts[1:], strict=True)))


def _relativedelta_parts(span: Any) -> Parts:
    given = {name: value for name, value in vars(span).items() if not name.startswith("_")}
    if span.weekday is not None:
        given["weekday"] = (span.weekday.weekday, span.weekday.n)
    return flatten(item for item in given.items() if item[1] is not None)


def _build_relativedelta(parts: Parts) -> Any:
    from dateutil.relativedelta import relativedelta, weekday

    given = dict(pair_up(parts))
    if "weekday" in given:
        day, nth = given["weekday"]
        given["weekday"] = weekday(day, nth)
    return relativedelta(**given)


_FORMS = {
    "datetime.datetime": Form(
        30, _datetime_parts, lambda p: _build_datetime(datetime, p), show=_first
    ),
    "datetime.date": Form(31, lambda v: [v.isoformat()], lambda p: date.fromisoformat(p[0])),
    "datetime.time": Form(32, _time_parts, lambda p: _build_time(time, p), show=_first),
    "datetime.timedelta": Form(
        33,
        lambda v: [v.days, v.seconds, v.microseconds],
        lambda p: timedelta(*p),
        show=lambda p: str(timedelta(*p)),
    ),
    "datetime.timezone": Form(34, _offset_parts, lambda p: timezone(*p)),
    "zoneinfo.ZoneInfo": Form(35, _key_parts, lambda p: _named_zone(p[0])),
    "pendulum.DateTime": Form(
        36, _datetime_parts, lambda p: _build_datetime(_pendulum().DateTime, p), show=_first
    ),
    "pendulum.Date": Form(
        37, lambda v: [v.isoformat()], lambda p: _pendulum().Date.fromisoformat(p[0])
    ),
    "pendulum.Time": Form(38, _time_parts, lambda p: _build_time(_pendulum().Time, p), show=_first),
    "pendulum.Duration": Form(
        39,
        lambda v: [repr(v), *(getattr(v, unit) for unit in _DURATION_UNITS)],
        _build_duration,
        show=_first,
    ),
    "pendulum.Interval": Form(
        40,
        lambda v: [v.start, v.end, v == _interval(v.start, v.end, absolute=True)],
        lambda p: _interval(*p),
        show=lambda p: f"{p[0]}/{p[1]}",
    ),
    "pendulum.Timezone": Form(41, _key_parts, lambda p: _pendulum().timezone(str(p[0]))),
    "pendulum.FixedTimezone": Form(42, lambda v: [v.name, v.offset], _build_fixed_zone),
    "dateutil.relativedelta": Form(43, _relativedelta_parts, _build_relativedelta, "fields"),
}
ALL = tuple(_FORMS.values())
_FORMS["pendulum.Period"] = _FORMS["pendulum.Interval"]


def form_of(cls: type) -> Form | None:
    # By name, so that no library is imported until one of its values is read.
    return _FORMS.get(f"{cls.__module__.partition('.')[0]}.{cls.__qualname__}")
