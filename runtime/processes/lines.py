"""The output of a process: writing all of it, and reading it as whole lines of text."""

import os

LONGEST_LINE = 32 * 1024 * 1024
"""Output with no newline is passed on once this many bytes of it are waiting. That is twice what
a log keeps by default, so that the leader, which knows every secret, makes the only cut."""

LONGEST_REDRAWN = 1024 * 1024
"""Beyond this a carriage return ends a line too, since a progress bar may never write a newline."""


class LineBuffer:
    """Cuts a stream of bytes at line ends, so that masking never sees half a secret."""

    __slots__ = ("waiting",)

    def __init__(self) -> None:
        self.waiting = bytearray()

    def feed(self, data: bytes) -> str:
        """The lines that `data` completes."""
        end = data.rfind(b"\n") + 1
        if not end and len(self.waiting) >= LONGEST_REDRAWN and (end := data.rfind(b"\r") + 1):
            return self.feed(data[:end] + b"\n" + data[end:])
        if not end:
            self.waiting += data
            return self._break_line() if len(self.waiting) >= LONGEST_LINE else ""
        whole, self.waiting = self.waiting + data[:end], bytearray(data[end:])
        return whole.decode(errors="replace")

    def _break_line(self) -> str:
        """After a space, a comma or a quote where there is one, as those end most secrets."""
        end = max(map(self.waiting.rfind, b' ,"\r')) + 1 or len(self.waiting)
        line, self.waiting = self.waiting[:end], self.waiting[end:]
        return line.decode(errors="replace") + "\n"

    def finish(self) -> str:
        """The unfinished last line, if there is one."""
        return self.feed(b"\n") if self.waiting else ""


def write_all(fd: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(fd, view) :]
