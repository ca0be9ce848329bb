"""Writes a repro.py, and runs it in the engine's environment."""

from __future__ import annotations

import importlib
import os

from ..reproducer.verify import needed_steps, run_script
from ..reproducer.write import write_script
from ..runtime.protocol import Header


def probe(request: Header) -> Header:
    folder, plan = request["folder"], request["plan"]
    write_script(folder, plan, request["modules"])
    if seeds := plan.get("seeds"):
        # Only a layer's environment is sure to have the safetensors package.
        save_seeds = importlib.import_module("fmoe_worker.reproducer.seeds").save_seeds
        save_seeds(seeds["checkpoint"], seeds["bytes"], os.path.join(folder, "seeds.safetensors"))
    result = run_script(folder, plan)
    if result["shows"] and request["pruning_seconds"] > 0:
        result["needed"] = needed_steps(folder, plan, request["pruning_seconds"])
    return result
