"""Reads of what is stored, written once for both databases."""
