"""The process executor's parts, on top of `runtime.processes`.

The runtime spawns one clean process, the root. For each version of a DAG file the root forks a
fork server, which imports the file and forks the workers. All three are the same program,
`worker`: a process becomes a fork server when it is first asked to fork.

Only `worker_group` runs in the runtime's own process.
"""
