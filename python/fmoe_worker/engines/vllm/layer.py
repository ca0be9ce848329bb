"""A model's MoE block as vLLM's loader builds it, for one rank of a server."""

from __future__ import annotations

import contextlib
import fnmatch
import functools
import os
from typing import Any, Iterator

import torch

# A rank of one talks to nobody, and a check is no use of vLLM to count.
os.environ.update(VLLM_NO_USAGE_STATS="1", GLOO_SOCKET_IFNAME="lo", VLLM_HOST_IP="127.0.0.1")

from vllm.config import set_current_vllm_config
from vllm.distributed import parallel_state
from vllm.forward_context import set_forward_context
from vllm.model_executor.model_loader import get_model_loader
from vllm.v1.worker import workspace

from ...layer.block import Block, Built, Refused, find_block, hidden_states_of, keep_only
from ...layer.ranks import SimulatedRanks
from ...layer.requantising import LoadedCodes
from ...runtime.protocol import Header
from .layer_choice import read_backend, read_kernel
from .layer_config import engine_config

# vLLM derives these itself, so a checkpoint need not hold them.
DERIVED_PARAMETERS = ("*g_idx*", "*_ub")
# Under GPTQ it makes these for any model, in case its checkpoint has them.
EXPERT_BIASES = ("*w13_bias", "*w2_bias")


@functools.lru_cache(maxsize=None)
def _start_one_rank(device: torch.device, store: str) -> None:
    parallel_state.init_distributed_environment(1, 0, f"file://{store}", device.index or 0, "gloo")
    parallel_state.ensure_model_parallel_initialized(1, 1)
    workspace.init_workspace_manager(device)


def _become_rank(size: int, rank: int) -> SimulatedRanks:
    """Makes vLLM's groups of one believe that they are one rank of many."""
    ranks = SimulatedRanks(size)
    for group in (parallel_state.get_tp_group(), parallel_state.get_ep_group()):
        ranks.join(group, size, rank)
    return ranks


def _load_block_alone(config: Any, request: Header, built: Built) -> torch.nn.Module:
    loader = get_model_loader(config.load_config)
    # Its own tracking stops at the first missing tensor, and only in an unquantised model.
    loader.enable_weights_track = False
    load_weights = loader.load_weights
    blocks, codes = [], []

    def load_block(model: Any, *arguments: object, **options: object) -> None:
        name = find_block(model, request["layer"])
        keep_only(model, name)
        blocks.append(model.get_submodule(name))
        read_backend(blocks[0], request["backend"], built)
        model.load_weights = functools.partial(
            _load_and_track, model, request["biased_experts"], model.load_weights, blocks[0], built
        )
        load_weights(model, *arguments, **options)
        codes.append(LoadedCodes(blocks[0]))

    loader.load_weights = load_block
    try:
        loader.load_model(vllm_config=config, model_config=config.model_config)
    except (ValueError, NotImplementedError) as error:
        # vLLM chooses its back end as it constructs the layer, before any weight is read.
        if blocks or not request["backend"]:
            raise
        raise Refused(error) from error
    read_kernel(blocks[0], built)
    codes[0].declare_requantising(built)
    return blocks[0]


def _load_and_track(
    model: Any, biased_experts: bool, load_weights: Any, block: Any, built: Built, weights: object
) -> object:
    loaded = load_weights(weights)
    if loaded is not None:
        optional = DERIVED_PARAMETERS + (() if biased_experts else EXPERT_BIASES)
        named = dict(model.named_parameters(remove_duplicate=False))
        # 0.26 reports the experts' parameters without this step of their names.
        named.update({name.replace(".routed_experts.", "."): one for name, one in named.items()})
        reached = {id(named[name]) for name in loaded if name in named}
        built.unloaded = [
            name
            for name, parameter in block.named_parameters()
            if parameter.numel() > 0
            and id(parameter) not in reached
            and not any(fnmatch.fnmatch(name, pattern) for pattern in optional)
        ]
    return loaded


def _workspaces() -> list[torch.Tensor]:
    held = getattr(workspace.current_workspace_manager(), "_current_workspaces", ())
    return [one for one in held if one is not None]


def load(request: Header, device: torch.device, built: Built) -> Block:
    config = engine_config(request, device, built)
    with set_current_vllm_config(config):
        _start_one_rank(device, os.path.join(request["folder"], f"store-{os.getpid()}"))
        ranks = _become_rank(request["tp"], request["rank"])
        block = _load_block_alone(config, request, built)

    @contextlib.contextmanager
    def context(tokens: int) -> Iterator[None]:
        with set_current_vllm_config(config), set_forward_context(None, config, num_tokens=tokens):
            yield

    return Block(lambda x: ranks.share_of(hidden_states_of(block(x))), block, context, _workspaces)
