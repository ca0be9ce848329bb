"""Megatron-Core's MoELayer, set up for a model's block. Megatron has no loader for other checkpoints."""

from __future__ import annotations

import dataclasses
import importlib.util
import inspect
import os
from typing import Any

import torch
from megatron.core import package_info, parallel_state, tensor_parallel
from megatron.core.models.gpt.moe_module_specs import get_moe_module_spec
from megatron.core.transformer.moe import moe_utils
from megatron.core.transformer.spec_utils import ModuleSpec, build_module
from megatron.core.transformer.transformer_config import TransformerConfig

from ...layer.block import Block, Built, Refused, Undrivable, hidden_states_of
from ...runtime.protocol import Header
from ...train.weights import Checkpoint
from .places import place_of
from .settings import settings_for

# Each back end's class and the package that it needs, best first.
BACKENDS = {
    "te_grouped": ("TEGroupedMLP", "transformer_engine"),
    "legacy_grouped": ("GroupedMLP", "grouped_gemm"),
    "sequential": ("SequentialMLP", "torch"),
}
LEGACY_OPTION = "moe_use_legacy_grouped_gemm"


def _why_refused(backend: str, request: Header, settings: Header, device: torch.device) -> str:
    if backend not in BACKENDS:
        return f"its back ends are {', '.join(BACKENDS)}"
    if not importlib.util.find_spec(BACKENDS[backend][1]):
        return f"{BACKENDS[backend][1]} is not installed"
    if backend == "te_grouped" and device.type == "cpu":
        return "TransformerEngine needs a GPU"
    if backend == "legacy_grouped":
        if LEGACY_OPTION not in inspect.signature(get_moe_module_spec).parameters:
            return "this release no longer has it"
        has_clamp = "activation_func_clamp_value" in settings
        if request["dtype"] != "bfloat16" or settings["add_bias_linear"] or has_clamp:
            return "it takes only bf16 experts with no bias and no clamp"
    return ""


def _start_one_rank(device: torch.device) -> None:
    if torch.distributed.is_initialized():
        return
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    parallel_state.initialize_model_parallel()
    if device.type == "cpu":
        # The router moves itself to this device, and nothing else on the way asks for a GPU.
        torch.cuda.current_device = lambda: device
        # 0.16 leaves this undefined without TransformerEngine, which no host that lacks a GPU has.
        vars(moe_utils).setdefault("te_general_gemm", None)
    else:
        tensor_parallel.model_parallel_cuda_manual_seed(0)


def _build(backend: str, settings: Header, device: torch.device) -> Any:
    is_grouped = backend != "sequential"
    legacy = {LEGACY_OPTION: True} if backend == "legacy_grouped" else {}
    if unknown := sorted(set(settings) - {field.name for field in dataclasses.fields(TransformerConfig)}):
        raise Undrivable(f"this release has no {unknown[0]}, which the model needs")
    config = TransformerConfig(
        **settings, **legacy, moe_grouped_gemm=is_grouped, use_cpu_initialization=device.type == "cpu"
    )
    # As in Megatron's training scripts, TransformerEngine gives the other back ends their linears too.
    has_te = device.type != "cpu" and importlib.util.find_spec("transformer_engine") is not None
    spec = get_moe_module_spec(
        use_te=has_te,
        num_experts=config.num_moe_experts,
        moe_grouped_gemm=is_grouped,
        **legacy,
    )
    layer = build_module(spec, config=config) if isinstance(spec, ModuleSpec) else spec(config=config)
    layer.set_layer_number(1)
    return layer.to(device)


def load(request: Header, device: torch.device, built: Built) -> Block:
    built.version = package_info.__version__
    built.backends = list(BACKENDS)
    built.backend = request["backend"]
    checkpoint = Checkpoint(request)
    settings = settings_for(request, checkpoint)
    built.backend = built.backend or next(
        name for name in BACKENDS if not _why_refused(name, request, settings, device)
    )
    if why := _why_refused(built.backend, request, settings, device):
        raise Refused(why)
    _start_one_rank(device)
    layer = _build(built.backend, settings, device).eval()
    built.kernel = type(layer.experts).__name__
    if built.kernel != BACKENDS[built.backend][0]:
        raise Refused(f"it builds {built.kernel} all the same")
    for linear in checkpoint.linears:
        place = place_of(layer, linear)
        place.view.of(place.parameter.data, linear).copy_(checkpoint.read(linear))
    if checkpoint.layer["selection_bias"]:
        layer.router.expert_bias.copy_(torch.tensor(checkpoint.layer["selection_bias"]))
    return Block(lambda x: hidden_states_of(layer(x[:, None])).reshape(x.shape), layer)
