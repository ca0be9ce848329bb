"""Imports an engine's loader without the work that only other models need."""

from __future__ import annotations

import importlib
import importlib.util
import os
import pathlib
from typing import Any

SGLANG_MODELS = {"qwen3_moe", "gpt_oss"}


def import_engine(engine: str) -> str:
    """Returns its release."""
    if engine == "ggml":
        return ""
    if engine == "sglang" and (found := importlib.util.find_spec(engine)) and found.origin:
        models = {file.stem for file in pathlib.Path(found.origin).with_name("srt").glob("models/*.py")}
        os.environ["SGLANG_DISABLED_MODEL_ARCHS"] = ",".join(models - SGLANG_MODELS)
    if engine != "freetoken":
        importlib.import_module(f"fmoe_worker.engines.{engine}.layer")
    if engine == "vllm":
        # It would import itself again in a second process, only to look at the model's class.
        registry: Any = importlib.import_module("vllm.model_executor.models.registry")
        registry._run_in_subprocess = lambda function: function()
    return str(getattr(importlib.import_module(engine), "__version__", ""))
