"""The read model: what the store holds, as the records that people are shown."""
