"""A model's MoE block as `from_pretrained` builds it."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
from typing import Any
from unittest import mock

import torch
import transformers

from ...layer.block import Block, Built, Refused, Undrivable, find_block, hidden_states_of, keep_only
from ...runtime.protocol import Header

# batched_mm copies an expert for each route, so servers and `generate` use it for decoding alone.
GATHERING = "batched_mm"


def _model_class(config: Any) -> Any:
    for name in config.architectures or ():
        if hasattr(transformers, name):
            return getattr(transformers, name)
    if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise Undrivable(f"it has no class for {config.model_type}")
    return transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]


def pretrained_block(request: Header, device: torch.device, built: Built, **more: Any) -> tuple[Any, str]:
    """The model, with nothing but the block in it, and the block's name. `more` goes to the loader."""
    config = transformers.AutoConfig.from_pretrained(request["folder"], trust_remote_code=False)
    config.tie_word_embeddings = config.get_text_config().tie_word_embeddings = False
    kind = _model_class(config)
    construct = kind.__init__
    blocks = []

    def construct_block(model: Any, *arguments: object, **options: object) -> None:
        construct(model, *arguments, **options)
        blocks.append(find_block(model, request["layer"]))
        keep_only(model, blocks[-1])
        # Otherwise the block's ancestors would try to initialise the children that are gone.
        for name, module in model.named_modules():
            module._is_hf_initialized = not f"{name}.".startswith(f"{blocks[-1]}.")

    with mock.patch.object(kind, "__init__", construct_block):
        model, loading = kind.from_pretrained(
            request["folder"],
            config=config,
            dtype=getattr(torch, request["dtype"]),
            output_loading_info=True,
            **({"device_map": device} if hasattr(config, "quantization_config") else {}),
            **more,
        )
    built.unloaded = sorted(name for name in loading["missing_keys"] if name.startswith(f"{blocks[-1]}."))
    return model, blocks[-1]


def _implementation(model: Any) -> str:
    return getattr(model.config.get_text_config(), "_experts_implementation", None) or "eager"


def _choose(model: Any, name: str, built: Built) -> None:
    try:
        model.set_experts_implementation(name)
    except (ValueError, ImportError) as error:
        raise Refused(error) from error
    if _implementation(model) != name:
        raise Refused(f"it runs this model on {_implementation(model)} all the same")
    built.backend = name


def _free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return int(torch.cuda.mem_get_info(device)[0])
    with open("/proc/meminfo") as lines:
        return next(int(line.split()[1]) for line in lines if line.startswith("MemAvailable")) * 1024


def _tokens_that_can_be_gathered(request: Header, experts: torch.nn.Module, device: torch.device) -> int:
    expert_bytes = sum(one.numel() * one.element_size() for one in experts.parameters()) / request["experts"]
    return max(int(_free_bytes(device) / 3 / expert_bytes / request["top_k"]), 1)


def load(request: Header, device: torch.device, built: Built) -> Block:
    if request["tp"] > 1:
        raise Undrivable("its ranks cannot be simulated on one device")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if not importlib.util.find_spec("transformers.integrations.moe"):
        raise Undrivable(f"{transformers.__version__} has no interface to its experts; 5.0 has")
    offered = importlib.import_module("transformers.integrations.moe").ALL_EXPERTS_FUNCTIONS
    built.backends = sorted(
        {"eager", *offered}, key=lambda name: (name != "grouped_mm", name != "eager", name)
    )
    model, name = pretrained_block(request, device, built)
    built.backend = _implementation(model)
    if request["backend"]:
        _choose(model, request["backend"], built)
    block = model.get_submodule(name).to(device).eval()
    built.kernel = type(block.experts).__name__
    if built.backend == GATHERING:
        built.most_tokens_in_memory = _tokens_that_can_be_gathered(request, block.experts, device)

    def forward(x: torch.Tensor) -> torch.Tensor:
        try:
            return hidden_states_of(block(x[None])).reshape(x.shape)
        except ImportError as error:
            # This is how a back end says, at its first call, that it needs another device or package.
            raise Refused(error) from error

    # Before `auto`, `generate` changed to batched_mm for decoding, by this very method.
    decoding = getattr(model, "_optimize_model_for_decode", None)
    if decoding is None or device.type == "cpu":
        return Block(forward, block)
    most = min(_tokens_that_can_be_gathered(request, block.experts, device), 32)
    return Block(forward, block, lambda tokens: decoding() if tokens <= most else contextlib.nullcontext())
