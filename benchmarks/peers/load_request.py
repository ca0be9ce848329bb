"""What an engine's `layer.load` is asked, for a checkpoint of checkpoint.py."""

from __future__ import annotations

import json
import pathlib
from typing import Any


def load_request(folder: str, **settings: object) -> dict[str, Any]:
    config = json.loads(pathlib.Path(folder, "config.json").read_text())
    return {
        "folder": folder,
        "layer": config["num_hidden_layers"] - 1,
        "dtype": "bfloat16",
        "hidden": config["hidden_size"],
        "routed_scale": config.get("routed_scaling_factor", 1),
        "biased_experts": config["model_type"] == "gpt_oss",
        "quantized": "quantization_config" in config,
        "tp": 1,
        "ep": False,
        "rank": 0,
        "backend": "",
        "max_tokens": 0,
        "arguments": [],
        **settings,
    }
