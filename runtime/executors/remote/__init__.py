"""What executors on other machines share: the task protocol over HTTP.

In the leader: `executor`, `assignment` and `api`. In a worker: `worker` and `client`.
Between them: `wire` and `tokens`.
"""
