"""`SyncClient`: the operations for code that has no event loop."""
