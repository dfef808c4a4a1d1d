"""The process pool's parts.

The runtime spawns one clean process, the root. For each version of a DAG file the root forks a
template, which imports the file and forks the workers. All three are the same program: a process
becomes a template when it is first asked to fork.

In the runtime: `family`, `handle` and `link`. In the pool's processes: `worker`, `line`,
`template`, `surroundings` and `warming`. Between them: `wire`.
"""
