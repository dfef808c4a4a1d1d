"""How long a process has waited for a busy CPU, which is no fault of its code."""


def seconds_kept_waiting(pid: int) -> float:
    """For a CPU, since the process began. Only Linux tells."""
    try:
        with open(f"/proc/{pid}/schedstat", "rb") as counts:
            return int(counts.read().split()[1]) / 1e9
    except OSError:
        return 0.0
