"""Writes a checkpoint of one MoE block. Its gate passes on a token's first values as the logits.

GPT-OSS's block holds MXFP4, and Qwen3's every other format, so that no shared expert runs beside the others.
"""

from __future__ import annotations

import json
import pathlib
import sys
from typing import Any, Dict, Iterator

import safetensors.torch
import torch
from performance.processes import ROOT
from performance.shapes import Layer

from .expert import GPT_OSS_LIMIT, Expert, draw_expert

Tensors = Dict[str, torch.Tensor]

EXPERTS_IN_A_SHARD = 32
PRESETS = json.loads((ROOT / "spec/model_presets.json").read_text())
AROUND_THE_BLOCK = {
    "vocab_size": 1024,
    "num_hidden_layers": 1,
    "num_attention_heads": 8,
    "num_key_value_heads": 8,
    "head_dim": 64,
    "hidden_act": "silu",
}
FP8 = {**PRESETS["quantizations"]["fp8 throughout"], "modules_to_not_convert": ["model.layers.0.mlp.gate"]}
QUANTIZATIONS = {
    "fp8_block": FP8,
    "ds_fp4": {**FP8, "store_dtype": "mxfp4"},
    "nvfp4": {**PRESETS["quantizations"]["nvfp4"], "ignore": ["*.mlp.gate", "*self_attn*", "lm_head"]},
    "mxfp4": PRESETS["quantizations"]["mxfp4"],
}


def _preset(name: str) -> dict[str, Any]:
    preset = next(one for one in PRESETS["models"] if name in one["names"])
    config = dict(preset["config"], dtype="bfloat16", torch_dtype="bfloat16")
    if "stored" in preset:
        config["quantization_config"] = PRESETS["quantizations"][preset["stored"]]
    return config


def _config_of(layer: Layer) -> dict[str, Any]:
    if layer.format == "mxfp4":
        config = _preset("gpt-oss-20b")
        config.update(num_local_experts=layer.experts, intermediate_size=layer.intermediate)
        config.update(layer_types=["full_attention"], swiglu_limit=GPT_OSS_LIMIT)
    else:
        config = _preset("qwen3-30b-a3b")
        config.update(num_experts=layer.experts, moe_intermediate_size=layer.intermediate)
    config.update(AROUND_THE_BLOCK, hidden_size=layer.hidden, num_experts_per_tok=layer.top_k)
    if layer.format in QUANTIZATIONS:
        config["quantization_config"] = QUANTIZATIONS[layer.format]
    return config


def _layer_of(config: dict[str, Any]) -> Layer:
    return Layer(
        "fp8_block" if "quantization_config" in config else "bf16",
        config.get("num_experts") or config["n_routed_experts"],
        config["num_experts_per_tok"],
        config["hidden_size"],
        config["moe_intermediate_size"],
    )


def _gpt_oss_shards(layer: Layer, expert: Expert) -> Iterator[Tensors]:
    gate_up = {
        name: torch.stack([one, expert.up.stored[name]], 1).flatten(0, 1)
        for name, one in expert.gate.stored.items()
    }
    for projection, stored in {"gate_up_proj": gate_up, "down_proj": expert.down.stored}.items():
        rows = len(stored["weight"])
        arrays = {
            "blocks": stored["weight"].view(rows, -1, 16),
            "scales": (stored["weight_scale"].float().log2().round() + 127).to(torch.uint8),
            "bias": torch.zeros(rows, dtype=torch.bfloat16),
        }
        yield {
            f"experts.{projection}_{name}": torch.stack([one] * layer.experts) for name, one in arrays.items()
        }
    yield {
        "router.weight": torch.eye(layer.experts, layer.hidden, dtype=torch.bfloat16),
        "router.bias": torch.zeros(layer.experts, dtype=torch.bfloat16),
    }


def _shards(
    layer: Layer, expert: Expert, config: dict[str, Any], renamed: dict[str, str]
) -> Iterator[Tensors]:
    matrices = {"gate_proj": expert.gate, "up_proj": expert.up, "down_proj": expert.down}
    modules = [f"experts.{index}" for index in range(layer.experts)]
    modules += ["shared_experts"] * config.get("n_shared_experts", 0)
    for first in range(0, len(modules), EXPERTS_IN_A_SHARD):
        yield {
            f"{module}.{projection}.{renamed.get(name, name)}": array.clone()
            for module in modules[first : first + EXPERTS_IN_A_SHARD]
            for projection, matrix in matrices.items()
            for name, array in matrix.stored.items()
        }
    bias = {"gate.e_score_correction_bias": torch.zeros(layer.experts)} if "topk_method" in config else {}
    yield {"gate.weight": torch.eye(layer.experts, layer.hidden, dtype=torch.bfloat16), **bias}


def write(request: dict[str, Any]) -> None:
    """Of a `preset` model's first MoE layer, or of a `layer` for an `engine`."""
    if "preset" in request:
        config = _preset(request["preset"])
        config["num_hidden_layers"] = config.get("first_k_dense_replace", 0) + 1
        layer = _layer_of(config)
    else:
        layer = Layer(**request["layer"])
        config = _config_of(layer)
    is_sglangs_ds_fp4 = layer.format == "ds_fp4" and request["engine"] == "sglang"
    renamed = {"weight_scale": "weight_scale_inv"} if is_sglangs_ds_fp4 else {}
    expert = draw_expert(layer)
    shards = (
        _gpt_oss_shards(layer, expert) if layer.format == "mxfp4" else _shards(layer, expert, config, renamed)
    )
    folder, files = pathlib.Path(request["folder"]), {}
    folder.mkdir(exist_ok=True)
    for index, shard in enumerate(shards):
        named = {
            f"model.layers.{config['num_hidden_layers'] - 1}.mlp.{name}": one for name, one in shard.items()
        }
        safetensors.torch.save_file(named, folder / f"model-{index}.safetensors", {"format": "pt"})
        files.update(dict.fromkeys(named, f"model-{index}.safetensors"))
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))
    (folder / "config.json").write_text(json.dumps(config))


if __name__ == "__main__":
    torch.set_num_threads(1)
    write(json.loads(sys.argv[1]))
