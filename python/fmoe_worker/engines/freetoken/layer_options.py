"""The configuration that `ft serve` would make of the user's arguments, for our one-layer checkpoint."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib
import io
from typing import Any

import torch
from freetoken.distributed import DistributedInfo

from ...layer.block import Built, Refused, Undrivable
from ...runtime.protocol import Header
from .arguments import parser

STRATEGY_OPTION = "--moe-strategy"
STRATEGY_OPTION_BEFORE_0_2 = "--moe-backend"
UNDRIVEN = {
    "use_dummy_weight": "--dummy-weight would replace the checkpoint's weights",
    "hf_overrides": "--hf-overrides may change the layer; edit a copy of config.json instead",
    "moe_cpu_layers": "--moe-cpu-layers mixes two back ends; check each one without it",
}


def strategy_of(config: Any) -> str:
    return str(getattr(config, "moe_strategy", None) or config.moe_backend)


def _arguments(request: Header, model_path: str, built: Built) -> list[str]:
    known = parser()._option_string_actions
    option = STRATEGY_OPTION if STRATEGY_OPTION in known else STRATEGY_OPTION_BEFORE_0_2
    built.backend_option = option
    # Offloading needs the least GPU memory, so it is the way round that most hosts can take.
    names = [name for name in known[option].choices if name != "auto"]
    built.backends = sorted(names, key=lambda name: (name != "offload", name == "fused"))
    arguments = [option if word == STRATEGY_OPTION else word for word in request["arguments"]]
    return [*arguments, *({"--text-model-only"} & set(known)), "--model-path", model_path]


def _cache_slots(config: Any) -> int:
    """Room for prefill's two buffers, and too little for every layer's experts, so that some are evicted."""
    slots: int = config.model_config.num_experts * 5 // 2
    return min(slots, config.moe_cache_size or slots)


def server_config(request: Header, model_path: str, built: Built) -> Any:
    if request["ep"]:
        raise Refused("its ranks never hold whole experts")
    arguments = _arguments(request, model_path, built)
    with contextlib.redirect_stderr(io.StringIO()) as complaint:
        try:
            config = importlib.import_module("freetoken.server.args").parse_args(arguments)[0]
        except SystemExit:
            raise Refused(complaint.getvalue().rpartition("error: ")[2]) from None
    for name, why in UNDRIVEN.items():
        if getattr(config, name, None):
            raise Undrivable(why)
    if config.tp_info.size > 1:
        raise Undrivable("--tensor-parallel-size is abbreviated; spell it in full")
    if config.dtype != getattr(torch, request["dtype"]):
        raise Undrivable(f"it would run in {config.dtype}, and the checkpoint is in {request['dtype']}")
    ours = {
        "tp_info": DistributedInfo(request["rank"], request["tp"]),
        "moe_cache_size": _cache_slots(config),
        "moe_cache_auto": False,
        "moe_cache_rate": None,
        "moe_cache_mem": None,
        "moe_cache_split": "equal",
    }
    return dataclasses.replace(config, **{name: ours[name] for name in ours if hasattr(config, name)})
