"""Has `from_pretrained` load one MoE block, and says why where it cannot."""

from __future__ import annotations

from typing import Any
from unittest import mock

import torch
import transformers

from ...layer.block import Built, Undrivable, find_block, keep_only
from ...runtime.protocol import Header


def _model_class(config: Any) -> Any:
    for name in config.architectures or ():
        if hasattr(transformers, name):
            return getattr(transformers, name)
    if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise Undrivable(f"it has no class for {config.model_type}")
    return transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]


def _refuse_ignored_experts(loading: dict[str, Any], block: str, method: str) -> None:
    """AWQ's and GPTQ's loaders replace each nn.Linear, and the stacked experts are not one."""
    missing, ignored = (
        sorted(name for name in loading[kind] if name.startswith(f"{block}.experts."))
        for kind in ("missing_keys", "unexpected_keys")
    )
    if missing and ignored:
        raise Undrivable(
            f"from_pretrained ignores experts in {method}, and would serve random ones: "
            f"it drops {ignored[0]}, and draws {missing[0]}"
        )


def pretrained_block(request: Header, device: torch.device, built: Built, **more: Any) -> tuple[Any, str]:
    """The model, with nothing but the block in it, and the block's name. `more` goes to the loader."""
    config = transformers.AutoConfig.from_pretrained(request["folder"], trust_remote_code=False)
    config.tie_word_embeddings = config.get_text_config().tie_word_embeddings = False
    quantization = getattr(config, "quantization_config", None) or {}
    method = quantization.get("quant_method")
    kind = _model_class(config)
    construct = kind.__init__
    blocks = []

    def construct_block(model: Any, *arguments: object, **options: object) -> None:
        construct(model, *arguments, **options)
        blocks.append(find_block(model, request["layer"]))
        keep_only(model, blocks[-1])
        if method == "awq":
            # Its loader raises on a model with no nn.Linear, and attention's have just been dropped.
            model.attention_stand_in = torch.nn.Linear(256, 256, bias=False)
        elif method:
            # Quantisers take the model's last module for its head, and would leave a shared expert unscaled.
            model.head_stand_in = torch.nn.LayerNorm(1)
        # Otherwise the block's ancestors would try to initialise the children that are gone.
        for name, module in model.named_modules():
            module._is_hf_initialized = not f"{name}.".startswith(f"{blocks[-1]}.")

    try:
        with mock.patch.object(kind, "__init__", construct_block):
            model, loading = kind.from_pretrained(
                request["folder"],
                config=config,
                dtype=getattr(torch, request["dtype"]),
                output_loading_info=True,
                **({"device_map": device} if quantization else {}),
                **more,
            )
    except RuntimeError as error:
        # It passes over a quantiser that it does not know, and then finds packed weights of the wrong shape.
        if method and not transformers.quantizers.AutoHfQuantizer.supports_quant_method(quantization):
            raise Undrivable(f"from_pretrained has no loader for checkpoints from {method}") from error
        raise
    if method:
        _refuse_ignored_experts(loading, blocks[-1], method)
    built.unloaded = sorted(name for name in loading["missing_keys"] if name.startswith(f"{blocks[-1]}."))
    return model, blocks[-1]
