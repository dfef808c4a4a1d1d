"""How long a process has waited for a busy CPU, which is no fault of its code."""


def seconds_kept_waiting(pid: int) -> float:
    """For a CPU, since the process or thread began. Only Linux tells."""
    try:
        with open(f"/proc/{pid}/schedstat", "rb") as counts:
            return int(counts.read().split()[1]) / 1e9
    except OSError:
        return 0.0


def turns_so_far(pid: int) -> bytes | None:
    """What changes as soon as the process has had a CPU, or None unless it wants one now."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat, open(f"/proc/{pid}/schedstat", "rb") as file:
            is_runnable, counts = stat.read().rpartition(b")")[2].startswith(b" R"), file.read()
    except OSError:
        return None
    return counts if is_runnable and not counts.startswith(b"0 ") else None
