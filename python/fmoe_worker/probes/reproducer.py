"""Writes a repro.py, and runs it in the engine's environment."""

from __future__ import annotations

from ..reproducer.verify import needed_steps, run_script
from ..reproducer.write import write_script
from ..runtime.protocol import Header


def probe(request: Header) -> Header:
    folder, plan = request["folder"], request["plan"]
    write_script(folder, plan, request["modules"])
    result = run_script(folder, plan)
    if result["shows"] and request["pruning_seconds"] > 0:
        result["needed"] = needed_steps(folder, plan, request["pruning_seconds"])
    return result
