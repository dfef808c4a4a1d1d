"""The decorators that turn functions into tasks, groups and assets."""
