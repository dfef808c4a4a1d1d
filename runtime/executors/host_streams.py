"""Masks what tasks print to the standard streams of a program that embeds the runtime.

Only the streams' `write` and `flush` are wrapped. They stay the objects that the host and its
handlers hold, and a stream that a task puts in their place, to capture some text as a value, gets
it whole.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from typing import TextIO

from runtime.executors.log_records import secrets_of_conf
from runtime.sdk.masking import known, mask, mask_parts
from runtime.sdk.protocol import Channel, current_channel
from runtime.sdk.secret_set import CONTEXT


class _Line:
    """Owns what a task has written of one line."""

    def __init__(self, channel: Channel) -> None:
        self.channel, self._conf = channel, secrets_of_conf()
        self.parts: list[str] = []
        self._shown = ""  # The end of what a flush has passed on, which can make a word a secret.

    def take(self, *, is_whole: bool = True) -> str:
        """Masked. Of a line that may go on, what could be the start of a secret stays."""
        text, start = self._shown + "".join(self.parts), len(self._shown)
        end, reach = len(text), CONTEXT
        for secrets in () if is_whole else filter(None, (known, self._conf)):
            end, reach = min(end, secrets.opening(text, start)), max(reach, secrets.longest)
        self._shown, self.parts = text[max(end - reach, 0) : end], [text[end:]]
        return list(mask_parts(text, (start, end), self._conf))[1] if end > start else ""


class MaskedStream:
    """Owns the lines that tasks have begun on one stream, as masking must see a secret whole."""

    def __init__(self, stream: TextIO, users: dict[int, Channel] | None = None) -> None:
        self.stream, self._pid = stream, os.getpid()
        self.users = users
        """By their ids, the only channels whose text is masked. None for all."""
        self._write, self._flush = stream.write, getattr(stream, "flush", lambda: None)
        self._own = {name: vars(stream).get(name) for name in ("write", "flush")}
        self._begun: dict[int, _Line] = {}  # By the channel's id, which the line pins.
        self._is_on = True
        vars(stream).update(write=self.write, flush=self.flush)

    def write(self, text: str) -> int:
        channel = current_channel.get(None)
        if channel is None or not self._is_on or not isinstance(text, str):
            return self._write(text)
        if self.users is not None and id(channel) not in self.users:
            return self._write(text)
        if os.getpid() != self._pid:  # Nothing would finish the last line of a task's fork.
            self._write(mask(text, secrets_of_conf()))
            return len(text)
        # Taken out while in use, so that two threads of one task cannot both write it.
        line = self._begun.pop(id(channel), None) or _Line(channel)
        if end := max(text.rfind("\n"), text.rfind("\r")) + 1:
            line.parts.append(text[:end])
            self._write(line.take())
        if text[end:] or not end:
            line = _Line(channel) if end else line
            line.parts.append(text[end:])
            self._keep(line)
        return len(text)

    def flush(self) -> None:
        """A prompt or a progress bar has no newline, and must show all the same."""
        is_ours = self._begun and os.getpid() == self._pid
        if is_ours and (line := self._begun.pop(id(current_channel.get(None)), None)):
            self._write(line.take(is_whole=False))
            self._keep(line)
        self._flush()

    def _keep(self, line: _Line) -> None:
        if self._begun.setdefault(id(line.channel), line) is not line:
            self._write(line.take())

    def finish(self, channel: Channel) -> None:
        if line := self._begun.pop(id(channel), None):
            with contextlib.suppress(OSError, ValueError):  # The host may have closed it.
                self._write(line.take())

    def unwrap(self) -> None:
        """If another library has wrapped it since, it stays but is off."""
        self._is_on = False
        for line in list(self._begun.values()):
            self.finish(line.channel)
        attributes = vars(self.stream)
        for name, own in self._own.items():
            if attributes.get(name) == getattr(self, name):
                del attributes[name]
                attributes.update({name: own} if own else {})


class HostStreams:
    """Owns the wrapped streams: those of the start, and those that running attempts have found.

    One that was put in place later is masked only for attempts that began after that. It may be
    the host's, or the capture of an earlier attempt.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._is_on = False
        self._masked: dict[int, MaskedStream] = {}  # Replaced, as other threads read it.

    def wrap(self) -> None:
        with self._lock:
            self._is_on = True
            self._masked = {key: MaskedStream(stream) for key, stream in _standard().items()}

    def begin(self, channel: Channel) -> None:
        for key, stream in _standard().items() if self._is_on else ():
            if (masked := self._masked.get(key)) and masked.users is None:
                continue
            with self._lock:
                if self._is_on and key not in self._masked:
                    self._masked = self._masked | {key: MaskedStream(stream, {})}
                if (masked := self._masked.get(key)) and masked.users is not None:
                    masked.users[id(channel)] = channel

    def finish(self, channel: Channel) -> None:
        for key, masked in reversed(self._masked.items()):  # A later one may write to an earlier.
            masked.finish(channel)
            if masked.users:
                with self._lock:
                    if masked.users.pop(id(channel), None) is not None and not masked.users:
                        self._masked = {k: v for k, v in self._masked.items() if k != key}
                        masked.unwrap()

    def unwrap(self) -> None:
        with self._lock:
            self._is_on, wrapped, self._masked = False, self._masked, {}
            for masked in wrapped.values():
                masked.unwrap()


def _standard() -> dict[int, TextIO]:
    return {id(each): each for each in (sys.stdout, sys.stderr) if hasattr(each, "__dict__")}
