"""Tells which errors are the same but for their ids, numbers, paths and addresses."""

from __future__ import annotations

import functools
import hashlib
import re

LONGEST_PATTERN = 200
ANY = "…"

# A word runs to a space, a quote or a bracket. It varies if it has a digit, a slash or an at sign,
# is a file's name, or is a long run of hexadecimal letters.
_WORD = re.compile(r"""\w+://[^\s"'`)\]>]+|[^\s"'`()\[\]{}<>,;=]+""")
_VARIES = re.compile(
    r"[\d/\\@]|^[a-f-]{8,}\W*$"
    r"|\.(?:csv|tsv|jsonl?|parquet|avro|orc|txt|xml|ya?ml|xlsx?|pdf|sql|log|tmp|gz|zip|tar)\W*$",
    re.IGNORECASE,
)
_QUOTED_PATH = re.compile(r"""(["'])(?:[A-Za-z]:|\w+:/|[.~]*)[/\\][^"'\n]*\1""")
_NAMED_ID = re.compile(r"""((?:\b|_)(?:id|uuid)["']?\s*[=:]\s*["']?)[\w-]+""", re.IGNORECASE)
_SEVERAL = re.compile(rf"""{ANY}(?:["']?[\s,;]+["']?{ANY})+""")


@functools.lru_cache(maxsize=1024)
def pattern_of(error: str) -> str:
    """Its first line that says something, with a gap for each thing that varies."""
    kind, colon, message = error.partition(": ")
    line = message.lstrip().partition("\n")[0]
    line = _NAMED_ID.sub(rf"\1{ANY}", _QUOTED_PATH.sub(rf"\1{ANY}\1", line))
    line = _SEVERAL.sub(ANY, _WORD.sub(_gap, line))
    return f"{kind}{colon}{' '.join(line.split())}"[:LONGEST_PATTERN].rstrip()


def signature_of(error: str) -> int:
    digest = hashlib.blake2b(pattern_of(error).encode(), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


def _gap(match: re.Match[str]) -> str:
    word = match[0]
    return ANY + word[len(word.rstrip(".:")) :] if _VARIES.search(word) else word
