"""Answers about the past. `counting` sums up each ended run once, and the others read the sums."""
