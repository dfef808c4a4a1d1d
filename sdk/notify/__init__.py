"""Callbacks, and the alerts and notifiers that they send."""
