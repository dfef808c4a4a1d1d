"""The leader: feeds events to the core, commits what comes out, and only then acts on it."""
