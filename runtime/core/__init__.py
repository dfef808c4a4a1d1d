"""The synchronous core. Events go in with the time; rows to write and work to start come out.

Nothing in this package does I/O or reads a clock. Start reading at `core.py`; `model.py` has the
states, their transitions, and what each counter means.
"""
