"""Masks what tasks print to the standard streams of a program that embeds the runtime.

Only the streams' `write` is wrapped. They stay the objects that the host and its handlers hold,
and a stream that a task puts in their place, to capture some text as a value, gets it whole.
"""

from __future__ import annotations

import contextlib
import os
import sys
from typing import TextIO

from runtime.executors.log_records import secrets_of_conf
from runtime.sdk.masking import mask
from runtime.sdk.protocol import Channel, current_channel
from runtime.sdk.secret_set import SecretSet


class MaskedStream:
    """Owns the lines that tasks have begun on one stream, as masking must see a secret whole."""

    def __init__(self, stream: TextIO) -> None:
        self._attributes, self._write, self._pid = vars(stream), stream.write, os.getpid()
        self._had_own_write = "write" in self._attributes
        self._begun: dict[int, tuple[Channel, SecretSet | None, list[str]]] = {}
        """By the channel's id, which the value pins."""
        self._is_on = True
        self._attributes["write"] = self.write

    def write(self, text: str) -> int:
        channel = current_channel.get(None)
        if channel is None or not self._is_on or not isinstance(text, str):
            return self._write(text)
        if os.getpid() != self._pid:  # Nothing would finish the last line of a task's fork.
            self._write(mask(text, secrets_of_conf()))
            return len(text)
        # Taken out while in use, so that two threads of one task cannot both write it.
        begun = self._begun.pop(id(channel), None)
        conf, parts = begun[1:] if begun else (secrets_of_conf(), [])
        if end := max(text.rfind("\n"), text.rfind("\r")) + 1:
            self._write(mask("".join(parts) + text[:end], conf))
            parts = []
        if text[end:]:
            parts.append(text[end:])
        if parts and self._begun.setdefault(id(channel), (channel, conf, parts))[2] is not parts:
            self._write(mask("".join(parts), conf))
        return len(text)

    def finish(self, channel: Channel) -> None:
        if begun := self._begun.pop(id(channel), None):
            with contextlib.suppress(OSError, ValueError):  # The host may have closed it.
                self._write(mask("".join(begun[2]), begun[1]))

    def unwrap(self) -> None:
        """If another library has wrapped it since, it stays but is off."""
        self._is_on = False
        for channel, _, _ in list(self._begun.values()):
            self.finish(channel)
        if self._attributes.get("write") != self.write:
            return
        if self._had_own_write:
            self._attributes["write"] = self._write
        else:
            del self._attributes["write"]


def mask_standard_streams() -> list[MaskedStream]:
    streams = {id(stream): stream for stream in (sys.stdout, sys.stderr)}
    return [MaskedStream(stream) for stream in streams.values() if hasattr(stream, "__dict__")]
