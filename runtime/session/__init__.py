"""An open store and the way to the leader, wherever that runs."""
