"""Finds the batch sizes at which an engine changes its kernel's configuration."""

from __future__ import annotations

import json
import os
import sys
from typing import Any, Sequence


class TunedTables:
    """Engines keep a table as a JSON file with a key for each batch size, and open only the one they use."""

    def __init__(self) -> None:
        self._opened: list[str] = []
        self._sizes: set[int] = set()
        sys.addaudithook(self._note)

    def _note(self, event: str, arguments: Sequence[Any]) -> None:
        path = arguments[0] if event == "open" else None
        if isinstance(path, str) and path.endswith(".json") and os.path.basename(path).startswith("E="):
            self._opened.append(path)

    def sizes(self) -> list[int]:
        for path in filter(os.path.isfile, set(self._opened)):
            with open(path, encoding="utf-8") as table:
                self._sizes.update(int(key) for key in json.load(table) if key.isdigit())
        self._opened.clear()
        return sorted(self._sizes)
