"""Lets the processes of one machine share the tasks, and keep them when the lead changes hands.

In the leader: `followers`, `remote_follower` and `strain`. In any process that has attempts of
another's term: `follower` and `held_attempt`. Between them: `line` and `sign`.
"""
