"""Stands for the values of one fault, which replace this module's text."""

from __future__ import annotations

from typing import Any

DEVICE = "cpu"
GRAPHS = False
NEVER_RAISES = False
REPEATS = 1
SEEDED = False
SECONDS = 0.0
STEPS: list[Any] = []
VARIABLES: dict[str, str] = {}
LAYER: dict[str, Any] = {}
WORKER: dict[str, Any] = {}
PLUGIN = ""
ADAPTER = ""
INTERPRETED = False
