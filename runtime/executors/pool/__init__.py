"""The process executor's parts, on top of `runtime.processes`.

For each version of a DAG file, a warm process with its libraries (`runtime.loading.warm_tree`)
forks a fork server, which imports the file and forks the workers. Both are the same program,
`worker`: a process becomes a fork server when it is first asked to fork.

Only `pool` and `worker_group` run in the runtime's own process.
"""

WORKER = f"{__name__}.worker"
"""The module of that program."""
