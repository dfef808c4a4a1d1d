"""Turns DAG files and DAG objects into specs for the engine and into code for executors."""
