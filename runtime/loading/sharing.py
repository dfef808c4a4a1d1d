"""Chooses which libraries a new warm process imports, so that the most files are spared them."""

from __future__ import annotations

from collections.abc import Sequence


def most_shared(names: Sequence[str], others: Sequence[tuple[frozenset[str], int]]) -> list[str]:
    """Some of the names, in order, or none if no second file wants any.

    `others` has each set of names that files want, with the number of those files.
    """
    # A group of files is a number with a bit for each of `others`.
    wanted_by = {
        name: sum(1 << bit for bit, (each, _) in enumerate(others) if name in each)
        for name in names
    }

    def common_to(group: int) -> list[str]:
        return [name for name in names if wanted_by[name] & group == group]

    def saving(group: int) -> int:
        files = sum(count for bit, (_, count) in enumerate(others) if group >> bit & 1)
        return (files - 1) * len(common_to(group))

    savings = {group: saving(group) for group in set(wanted_by.values())}
    groups, best = sorted(group for group in savings if savings[group] > 0), None
    # What a wider group shares comes first, or each narrower one would import it again.
    while groups:
        best = max(groups, key=savings.__getitem__)
        groups = [group for group in groups if group != best and group & best == best]
    return [] if best is None else common_to(best)
