"""Processes forked from a warm interpreter, for DAG parsers and for the process executor.

In the runtime: `process` and `parent_socket`. In the processes: `fork_server` and `child_socket`.
Between them: `messages`, in the frames of `framing`. Each user adds orders and replies of its own.
"""
