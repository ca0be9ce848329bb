"""Runs the measurements of the performance page. It needs only the standard library."""
