"""Unix sockets between the runtimes of one machine, and who is at their other end.

Their names are Linux's abstract ones, which leave no file behind. Anyone can take or call such a
name, so each side must check its peer. On other systems these functions raise `OSError`.
"""

from __future__ import annotations

import hashlib
import os
import socket
import struct

from runtime.stores.lease import LeaderInfo

BACKLOG = 1024

_PEER = struct.Struct("3i")  # The pid, user and group of a socket's other end.


def name_of_term(purpose: str, database: str, term: int) -> str:
    return f"{purpose}-{hashlib.sha256(database.encode()).hexdigest()[:32]}-{term}"


def listen(name: str) -> socket.socket:
    with socket.socket(socket.AF_UNIX) as ours:
        ours.bind(f"\0runtime-{name}")  # By hand, since uvloop refuses such a name.
        ours.listen(BACKLOG)
        return ours.dup()


def connect(name: str, pid: int | None = None) -> socket.socket:
    """Never blocks. Raises `PermissionError` unless our user listens there, with that pid."""
    with socket.socket(socket.AF_UNIX) as ours:
        ours.setblocking(False)
        ours.connect(f"\0runtime-{name}")
        if not is_ours(ours, pid):
            raise PermissionError(f"Another process has taken the socket {name}.")
        return ours.dup()


def connect_to_leader(purpose: str, database: str, leader: LeaderInfo) -> socket.socket:
    return connect(name_of_term(purpose, database, leader.term), leader.pid)


def is_ours(connection: socket.socket, pid: int | None = None) -> bool:
    """Whether the other end is a process of this user."""
    found = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER.size)
    peer, user, _ = _PEER.unpack(found)
    return user == os.geteuid() and pid in (None, peer)
