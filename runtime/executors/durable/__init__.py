"""Records and replays the durable calls of a try. It is imported by the first such call."""
