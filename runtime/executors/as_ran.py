"""Carries a try's operator and exception to its callbacks, and a step's exception to its replays.

Values go through the codec and never through pickle: a callback may run in the scheduler.
"""

from __future__ import annotations

import traceback
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from types import TracebackType
from typing import Any

from msgspec.structs import replace

from runtime.executors import error_parts
from runtime.executors.runner_errors import authors_frames, class_path, name_and_text, rebuild
from runtime.sdk import codec, masking
from runtime.sdk.model.mapped_operator import MappedOperator
from runtime.sdk.model.operator import BaseOperator
from runtime.sdk.workloads import AsRan, Error, Raised

SIZE_LIMIT = 256 * 1024
"""Of the operator's values, and of the exceptions'. The leader holds them while callbacks wait."""

CHAIN_LIMIT = 10
GROUP_LIMIT = 1000
"""Of the members of all the groups in one error. Each group keeps its first beyond that."""

_TEXT = "__text__"
"""Among the attributes of a step's error: its unmasked text and notes, and the secrets in them."""

_RAISE = compile("raise LookupError", "", "exec")


class _Packer:
    """Encodes what it can of some values, until they have taken the room that there is."""

    def __init__(self, *, keeps_text: bool = False) -> None:
        self._room, self.keeps_text = SIZE_LIMIT, keeps_text
        self.members = 0

    def pack(self, values: Mapping[str, Any]) -> dict[str, bytes]:
        encoded = {}
        for name, value in values.items():
            with suppress(Exception):  # A client, a lock or the like.
                encoded[name] = codec.encode(value)
        packed = {}
        for name, data in sorted(encoded.items(), key=lambda item: len(item[1])):
            if len(data) <= self._room:
                packed[name] = data
                self._room -= len(data)
        return packed


def _unpack(packed: Mapping[str, bytes]) -> dict[str, Any]:
    values = {}
    for name, data in packed.items():
        with suppress(codec.CodecError):  # Only the task had imported its class.
            values[name] = codec.decode(data)
    return values


def capture(declared: BaseOperator, ran: BaseOperator, error: BaseException | None) -> AsRan:
    written = vars(declared)
    changed = {k: v for k, v in vars(ran).items() if k not in written or v is not written[k]}
    packer = _Packer()
    return AsRan(_Packer().pack(changed), tuple(_raised(each, packer) for each in _chain(error)))


def capture_exception(error: BaseException) -> AsRan:
    packer = _Packer(keeps_text=True)  # The body may pass the text to a later step.
    return AsRan({}, tuple(_raised(each, packer) for each in _chain(error)))


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(CHAIN_LIMIT):
        if error is None:
            return
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def _raised(error: BaseException, packer: _Packer) -> Raised:
    values = {}
    for name in dir(error):  # Built-in exceptions keep theirs, such as `errno`, outside `vars`.
        with suppress(Exception):
            if not name.startswith("__") and not callable(value := getattr(error, name)):
                values[name] = value
    attributes, objects = packer.pack(values), {}
    for name in values.keys() - attributes.keys():
        with suppress(Exception):
            for path, parts in error_parts.of_attribute(name, values[name]):
                objects[path] = packer.pack(parts)
    if lines := error_parts.validation_lines(error):
        attributes |= packer.pack({error_parts.LINES: lines})
    described = name_and_text(error)
    with suppress(Exception):  # It may be one that cannot be printed.
        texts = [str(error), *getattr(error, "__notes__", ())] if packer.keeps_text else None
        if texts and texts != [described.message]:
            secrets = masking.stored_in("\n".join(texts).encode(errors="replace"), masking.known)
            attributes |= packer.pack({_TEXT: [texts, list(secrets)]})
    members: list[Raised] = []
    for member in error.exceptions if isinstance(error, BaseExceptionGroup) else ():
        if packer.members < GROUP_LIMIT or not members:
            packer.members += 1
            members.append(_raised(member, packer))
    frames = tuple(
        (frame.f_code.co_filename, line or 1, frame.f_code.co_name)
        for frame, line in traceback.walk_tb(authors_frames(error))
    )
    bases = tuple(class_path(b) for b in type(error).__mro__[1:] if issubclass(b, BaseException))
    has_cause = error.__cause__ is not None
    return Raised(described, attributes, objects, frames, has_cause, bases, (*members,))


def operator_of(declared: BaseOperator, as_ran: AsRan) -> BaseOperator:
    task = declared.stand_in() if isinstance(declared, MappedOperator) else declared.fresh_copy()
    vars(task).update(_unpack(as_ran.attributes))
    return task


def exception_of(as_ran: AsRan, stored: Error) -> BaseException | None:
    """Its text is the `stored` one, in which the leader has masked the secrets that it knows."""
    earlier = None
    for raised in reversed(as_ran.exceptions):
        described = (
            replace(stored, traceback="") if raised is as_ran.exceptions[0] else raised.error
        )
        error = _exception(raised, described)
        object.__setattr__(error, "__cause__" if raised.has_cause else "__context__", earlier)
        earlier = error
    return earlier


def _exception(raised: Raised, described: Error) -> BaseException:
    objects = {path: _unpack(parts) for path, parts in raised.objects.items()}
    values, make = error_parts.attributes(objects) | _unpack(raised.attributes), None
    if exact := values.pop(_TEXT, None):
        (text, *notes), secrets = exact
        described = replace(described, message=text)
        values |= {"__notes__": notes} if notes else {}
        masking.mask_secret(secrets)  # The step that came to know them is not run again.
    if members := [_exception(member, member.error) for member in raised.members]:
        values.setdefault("args", (values.get("message", ""), members))
        make = partial(_group, values.get("message", ""), members)
    elif lines := values.pop(error_parts.LINES, None):
        make = partial(error_parts.validation_error, values.get("title", ""), lines)
    error = rebuild(described, values, raised.bases, make)
    return error.with_traceback(_traceback(raised.frames))


def _group(message: str, members: list[BaseException], kind: Any) -> BaseException:
    group: BaseException = BaseExceptionGroup.__new__(kind, message, members)
    return group


def _traceback(frames: tuple[tuple[str, int, str], ...]) -> TracebackType | None:
    """Python makes a frame only by running code, so a line is run that claims each place."""
    below = None
    for file, line, function in reversed(frames):
        try:
            exec(_RAISE.replace(co_filename=file, co_name=function, co_firstlineno=line), {})
        except LookupError as marker:
            assert marker.__traceback__ and marker.__traceback__.tb_next
            below = TracebackType(below, marker.__traceback__.tb_next.tb_frame, -1, line)
    return below
