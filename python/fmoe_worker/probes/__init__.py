"""Trials of an installation. Each module has a `probe(request)` that returns facts."""
