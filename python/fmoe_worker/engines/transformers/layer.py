"""A model's MoE block as `from_pretrained` builds it, and as `generate` calls it."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

import torch
import transformers

from ...layer.block import Block, Built, Refused, Undrivable, hidden_states_of
from ...runtime.protocol import Header
from .layer_choice import choose, describe_experts, implementation, is_quantised, plain_backends
from .layer_loading import pretrained_block

# batched_mm copies an unquantised expert for each route, so `generate` uses it for decoding alone.
GATHERING = "batched_mm"
MOST_DECODED = 32
# Where decoding runs on the prompt's kernels, only the shape of its batch is new.
MOST_DECODED_ALIKE = 4


def _free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return int(torch.cuda.mem_get_info(device)[0])
    with open("/proc/meminfo") as lines:
        return next(int(line.split()[1]) for line in lines if line.startswith("MemAvailable")) * 1024


def _tokens_that_can_be_gathered(request: Header, experts: torch.nn.Module, device: torch.device) -> int:
    expert_bytes = (
        sum(one.numel() * one.element_size() for one in experts.state_dict().values()) / request["experts"]
    )
    return max(int(_free_bytes(device) / 3 / expert_bytes / request["top_k"]), 1)


def _decodes_differently(model: Any, built: Built) -> bool:
    """Before `auto`, `generate` changed to batched_mm for decoding on a GPU, by this very method."""
    if not hasattr(model, "_optimize_model_for_decode") or GATHERING not in built.backends:
        return False
    with model._optimize_model_for_decode():
        return implementation(model) != built.backend


def load(request: Header, device: torch.device, built: Built) -> Block:
    if request["tp"] > 1:
        raise Undrivable("its ranks cannot be simulated on one device")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    built.backends = plain_backends()
    model, name = pretrained_block(request, device, built)
    block = model.get_submodule(name).to(device).eval()
    choose(model, block.experts, request["backend"], built)
    built.kernel = describe_experts(model, block.experts)
    gathers = not is_quantised(block.experts)
    most_gathered = _tokens_that_can_be_gathered(request, block.experts, device) if gathers else MOST_DECODED
    if gathers and built.backend == GATHERING:
        built.most_tokens_in_memory = most_gathered

    def call(x: torch.Tensor, sequences: int) -> torch.Tensor:
        try:
            return hidden_states_of(block(x.unflatten(0, (sequences, -1)))).reshape(x.shape)
        except ImportError as error:
            # This is how a back end says, at its first call, that it needs another device or package.
            raise Refused(error) from error

    differs = _decodes_differently(model, built)
    built.most_decoded = min(most_gathered, MOST_DECODED if differs else MOST_DECODED_ALIKE)

    def decode(x: torch.Tensor) -> torch.Tensor:
        """Each token is a sequence of its own."""
        with model._optimize_model_for_decode() if differs else contextlib.nullcontext():
            return torch.cat([call(step, len(step)) for step in x.split(built.most_decoded)])

    return Block(functools.partial(call, sequences=1), block, decode=decode)
