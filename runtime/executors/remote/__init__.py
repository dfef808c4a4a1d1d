"""What executors on other machines share: the task protocol over HTTP.

In the leader: `executor`, `assignment` and `api`. In a worker: `worker`, `client` and `address`.
Between them: `wire` and `tokens`.
"""
