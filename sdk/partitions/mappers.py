"""Mappers turn the key of an asset's event into the keys of the runs that need it."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime
from typing import Any, ClassVar, TypeGuard

from runtime.sdk.exceptions import ArgumentError, DagDefinitionError
from runtime.sdk.partitions.windows import WaitForAll, WaitPolicy, Window


class PartitionMapper:
    """A subclass defines `to_downstream`, which must be quick, and raises to refuse a key."""

    is_rollup: ClassVar[bool] = False
    expected_decoded_type: ClassVar[type] = str
    max_downstream_keys: int | None = None

    def __init__(self, *, max_downstream_keys: int | None = None) -> None:
        most = max_downstream_keys
        if most is not None and not (isinstance(most, int) and most > 0):
            raise DagDefinitionError(f"max_downstream_keys must be 1 or more, not {most!r}.")
        self.max_downstream_keys = most

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        decodes = cls.decode_downstream is not PartitionMapper.decode_downstream
        if decodes != (cls.encode_upstream is not PartitionMapper.encode_upstream):
            raise ArgumentError(
                f"{cls.__name__} must define both decode_downstream and encode_upstream, or "
                "neither. With one of them no window would ever be complete."
            )

    def to_downstream(self, key: str) -> str | Iterable[str]:
        raise NotImplementedError(f"{type(self).__name__} must define to_downstream().")

    def decode_downstream(self, downstream_key: str) -> Any:
        """A run's key as the value that a window takes."""
        return downstream_key

    def encode_upstream(self, decoded: Any) -> str:
        """A window's member as the key of an event."""
        return str(decoded)

    def to_partition_date(self, downstream_key: str) -> datetime | None:
        return None

    def carry_partition_date(self, source_partition_date: datetime | None) -> datetime | None:
        """What an event's date says of the run's, where the key says nothing."""
        return None

    def serialize(self) -> dict[str, Any]:
        """Never needed here: a mapper of one's own is taken from the DAG's code."""
        return {}


def keys_from(mapper: PartitionMapper, key: str) -> list[str]:
    mapped = mapper.to_downstream(key)
    keys = (
        list(mapped) if isinstance(mapped, Iterable) and not isinstance(mapped, str) else [mapped]
    )
    if not all(isinstance(each, str) for each in keys):
        raise TypeError(f"{type(mapper).__name__} gave {mapped!r:.80}. Return one key or several.")
    return keys


def one_key_from(mapper: PartitionMapper, key: str) -> str:
    mapped = mapper.to_downstream(key)
    if not isinstance(mapped, str):
        raise TypeError(f"{type(mapper).__name__} gives several keys where only one fits.")
    return mapped


def checked_mapper(mapper: object) -> PartitionMapper:
    if not isinstance(mapper, PartitionMapper):
        raise ArgumentError(f"{mapper!r:.80} is not a mapper. Give one such as StartOfDayMapper().")
    if type(mapper).to_downstream is PartitionMapper.to_downstream:
        raise ArgumentError(f"{type(mapper).__name__} must define to_downstream().")
    return mapper


def checked_window(window: object) -> Window:
    if not isinstance(window, Window):
        raise ArgumentError(f"{window!r:.80} is not a window. Give one such as DayWindow().")
    return window


class IdentityMapper(PartitionMapper):
    """The run has the event's key and date."""

    def to_downstream(self, key: str) -> str:
        return key

    def carry_partition_date(self, source_partition_date: datetime | None) -> datetime | None:
        return source_partition_date


class AllowedKeyMapper(PartitionMapper):
    """The run has the event's key, if that is one of those listed."""

    def __init__(
        self, allowed_keys: Iterable[str], *, max_downstream_keys: int | None = None
    ) -> None:
        super().__init__(max_downstream_keys=max_downstream_keys)
        if isinstance(allowed_keys, str):
            raise ArgumentError(f"AllowedKeyMapper needs a list of keys, as [{allowed_keys!r}].")
        self.allowed_keys = sorted(allowed_keys)

    def to_downstream(self, key: str) -> str:
        if key not in self.allowed_keys:
            raise ValueError(f"The allowed keys are {', '.join(self.allowed_keys):.200}.")
        return key


class FixedKeyMapper(PartitionMapper):
    """Every event belongs to one key."""

    def __init__(self, downstream_key: str, *, max_downstream_keys: int | None = None) -> None:
        super().__init__(max_downstream_keys=max_downstream_keys)
        if not (isinstance(downstream_key, str) and downstream_key):
            raise DagDefinitionError(f"FixedKeyMapper needs a key, not {downstream_key!r:.80}.")
        self.downstream_key = downstream_key

    def to_downstream(self, key: str) -> str:
        return self.downstream_key


class ChainMapper(PartitionMapper):
    """Each mapper takes the keys of the one before."""

    def __init__(
        self,
        first: PartitionMapper,
        second: PartitionMapper,
        /,
        *others: PartitionMapper,
        max_downstream_keys: int | None = None,
    ) -> None:
        super().__init__(max_downstream_keys=max_downstream_keys)
        self.mappers = [checked_mapper(each) for each in (first, second, *others)]

    def to_downstream(self, key: str) -> str | list[str]:
        keys = [key]
        for mapper in self.mappers:
            keys = [mapped for each in keys for mapped in keys_from(mapper, each)]
        return keys[0] if len(keys) == 1 else keys

    def to_partition_date(self, downstream_key: str) -> datetime | None:
        return self.mappers[-1].to_partition_date(downstream_key)


class ProductMapper(PartitionMapper):
    """For keys of several parts, such as `eu|2026-03-01`: a mapper for each part."""

    def __init__(
        self,
        first: PartitionMapper,
        second: PartitionMapper,
        /,
        *others: PartitionMapper,
        delimiter: str = "|",
        max_downstream_keys: int | None = None,
    ) -> None:
        super().__init__(max_downstream_keys=max_downstream_keys)
        self.mappers = [checked_mapper(each) for each in (first, second, *others)]
        self.delimiter = delimiter

    def to_downstream(self, key: str) -> str:
        parts = key.split(self.delimiter)
        if len(parts) != len(self.mappers):
            raise ValueError(f"A key needs {len(self.mappers)} parts between {self.delimiter!r}.")
        return self.delimiter.join(map(one_key_from, self.mappers, parts))

    def to_partition_date(self, downstream_key: str) -> datetime | None:
        parts = downstream_key.split(self.delimiter)
        if len(parts) != len(self.mappers):
            return None
        pairs = zip(self.mappers, parts, strict=True)
        dates = [date for mapper, part in pairs if (date := mapper.to_partition_date(part))]
        return dates[0] if len(dates) == 1 else None


class RollupMapper(PartitionMapper):
    """Many keys make one, whose run waits for the members of a window."""

    is_rollup = True

    def __init__(
        self,
        *,
        upstream_mapper: PartitionMapper,
        window: Window,
        wait_policy: WaitPolicy | None = None,
        max_downstream_keys: int | None = None,
    ) -> None:
        super().__init__(max_downstream_keys=max_downstream_keys)
        self.upstream_mapper, self.window = checked_mapper(upstream_mapper), checked_window(window)
        self.wait_policy = wait_policy or WaitForAll()
        if not isinstance(self.wait_policy, WaitPolicy):
            raise ArgumentError(
                f"wait_policy is WaitForAll() or MinimumCount(n), not {wait_policy}."
            )
        gives, takes = upstream_mapper.expected_decoded_type, window.expected_decoded_type
        if gives is not takes:
            raise ArgumentError(
                f"{type(window).__name__} takes a {takes.__name__}, but "
                f"{type(upstream_mapper).__name__} gives a {gives.__name__}. Pair a window of time "
                "with a StartOf… mapper, and SegmentWindow with FixedKeyMapper."
            )

    def to_downstream(self, key: str) -> str | Iterable[str]:
        return self.upstream_mapper.to_downstream(key)

    def to_upstream(self, downstream_key: str) -> frozenset[str]:
        """The keys of the events that make up a run's key."""
        members = self.window.to_upstream(self.upstream_mapper.decode_downstream(downstream_key))
        return frozenset(map(self.upstream_mapper.encode_upstream, members))

    def to_partition_date(self, downstream_key: str) -> datetime | None:
        return self.upstream_mapper.to_partition_date(downstream_key)


def is_rollup(mapper: PartitionMapper) -> TypeGuard[RollupMapper]:
    return mapper.is_rollup
