"""`.runtimeignore` and `.airflowignore`: which paths they keep from being run as DAG files."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from runtime.airflow import Version
from runtime.airflow.cfg import Cfg
from runtime.sdk.workloads import Source

NAMES = (".runtimeignore", ".airflowignore")

Reading = Version | None
"""`.airflowignore` holds regular expressions in Airflow 2 and globs in Airflow 3. Where the version
is unknown, each line is taken for what it looks like. `[core] dag_ignore_file_syntax` wins."""

READINGS: frozenset[Reading] = frozenset({2, 3, None})

_LOOKS_LIKE_REGEX = re.compile(r"^\^|\$$|\\[.dw]|[(|+]|\.\*.|[\w/]\.\*$")

Rule = tuple[Callable[[str], object], bool]  # What it matches, and whether that is then ignored.


class IgnoreFile:
    """The rules of one ignore file, under each reading of its syntax."""

    def __init__(self, path: str, root: str) -> None:
        """Raises `OSError` or `ValueError` for a file that cannot be understood."""
        try:
            text = Path(path).read_text(encoding="utf-8-sig")
        except UnicodeError:
            raise ValueError(f"save {os.path.basename(path)} as UTF-8") from None
        below = os.path.relpath(os.path.dirname(path), root)
        self._skip = 0 if below == "." else len(below) + 1
        self._rules: dict[Reading, list[Rule]] = {reading: [] for reading in READINGS}
        is_airflow = os.path.basename(path) == ".airflowignore"
        syntax = is_airflow and Cfg(Source("", root)).get("core", "dag_ignore_file_syntax")
        for line in text.splitlines():
            line = line.partition("#")[0].strip() if is_airflow else line
            for reading, rules in self._rules.items():
                is_regex = reading == 2 or (reading is None and _LOOKS_LIKE_REGEX.search(line))
                is_regex = syntax == "regexp" if syntax else is_regex
                rule = (is_airflow and is_regex and _regex(line)) or self._glob(line)
                rules += [rule] if line and rule else []

    def _glob(self, line: str) -> Rule | None:
        if not (compiled := _compile_glob(line)):
            return None
        regex, ignores = compiled
        return lambda relative: regex.search(relative[self._skip :]), ignores

    def verdict(self, relative: str, reading: Reading) -> bool | None:
        """Whether the last rule that matches ignores the path. A folder's ends with a slash."""
        rules = reversed(self._rules[reading])
        return next((ignores for matches, ignores in rules if matches(relative)), None)


@functools.lru_cache(maxsize=1024)
def _compile_glob(line: str) -> tuple[re.Pattern[str], bool] | None:
    from pathspec import GitIgnoreSpec

    for pattern in GitIgnoreSpec.from_lines([line]).patterns:
        if pattern.regex and pattern.include is not None:
            return pattern.regex, pattern.include
    return None


def _regex(line: str) -> Rule | None:
    try:
        regex = re.compile(line)
    except re.error:
        return None  # Airflow 2 can be set to take globs, such as `*.py`.
    return lambda relative: regex.search(relative) or regex.search(relative.rstrip("/")), True


def readings_that_keep(
    relative: str, files: Sequence[IgnoreFile], readings: frozenset[Reading]
) -> frozenset[Reading]:
    """`files` are those of the path's folders, outermost first. The innermost has the last word."""

    def is_ignored(reading: Reading) -> bool:
        verdicts = (file.verdict(relative, reading) for file in reversed(files))
        return next((verdict for verdict in verdicts if verdict is not None), False)

    return frozenset(r for r in readings if not is_ignored(r)) if files else readings
