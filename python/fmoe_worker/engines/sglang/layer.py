"""A model's MoE block as SGLang's loader builds it, for one rank of a server."""

from __future__ import annotations

import contextlib
import fnmatch
import functools
import inspect
import os
import re
from typing import Any, Iterator
from unittest import mock

import torch

# A rank of one talks to nobody. DeepGEMM's warm-up would spend many minutes on sizes that are never called.
os.environ.update(GLOO_SOCKET_IFNAME="lo", SGLANG_HOST_IP="127.0.0.1", SGLANG_JIT_DEEPGEMM_PRECOMPILE="0")

from sglang.srt.plugins import load_plugins

from ...layer.block import Block, Built, Undrivable, find_block, hidden_states_of, keep_only
from ...layer.requantising import LoadedCodes
from ...layer.unloaded import MarkedParameters
from ...runtime.protocol import Header, describe
from .layer_choice import read_backend
from .layer_options import graph_sizes, read_sizes, refusing_backend, require_same_arithmetic, resolve_options
from .layer_process import become_rank, configure_libraries, model_scope, publish, sglang_module

# SGLang derives these itself, so a checkpoint need not hold them.
DERIVED_PARAMETERS = ("*g_idx*", "*_swizzled")
MISSING_STATE = re.compile(
    r"NoneType|not (been |yet )?(initiali[sz]ed|published|set|written)|no forward context", re.I
)


def _load_block_alone(
    resolved: Any, model_config: Any, request: Header, device: torch.device, built: Built
) -> torch.nn.Module:
    load_config = sglang_module("configs.load_config").LoadConfig(tp_rank=request["rank"])
    loader = sglang_module("model_loader.loader").get_model_loader(load_config, model_config)
    load_and_repack = loader.load_weights_and_postprocess
    constructing = contextlib.ExitStack()
    blocks = []

    def load_block(model: Any, *arguments: object, **options: object) -> None:
        constructing.close()
        name = find_block(model, request["layer"])
        blocks.append(model.get_submodule(name))
        read_backend(blocks[0].experts, resolved.moe_runner_backend, request["backend"], built)
        load_weights, codes = model.load_weights, []

        def tracking(weights: object) -> None:
            _load_and_track(model, load_weights, name, built, weights)
            codes.append(LoadedCodes(blocks[0]))

        with mock.patch.object(model, "load_weights", tracking):
            load_and_repack(model, *arguments, **options)
        codes[0].declare_requantising(built)

    with constructing, mock.patch.object(loader, "load_weights_and_postprocess", load_block):
        constructing.enter_context(refusing_backend(request))
        device_config = sglang_module("configs.device_config").DeviceConfig(device.type, device.index or 0)
        loader.load_model(model_config=model_config, device_config=device_config)
    if not blocks:
        raise Undrivable(f"its {type(loader).__name__} loads in a way that the check cannot follow")
    block: torch.nn.Module = blocks.pop()
    return block


def _load_and_track(model: Any, load_weights: Any, block: str, built: Built, weights: object) -> None:
    marked = MarkedParameters(model.get_submodule(block))
    load_weights(weights)
    built.unloaded = [
        name
        for name in marked.unmark()
        if not any(fnmatch.fnmatch(name, pattern) for pattern in DERIVED_PARAMETERS)
    ]
    # Models look at their attention as they load, but only the block's weights are there to repack.
    keep_only(model, block)


@contextlib.contextmanager
def _calling(tokens: int) -> Iterator[None]:
    """A path that only some sizes take may read a part of the server that was never set up here."""
    try:
        with model_scope():
            yield
    except Exception as error:
        if isinstance(error, AttributeError) or MISSING_STATE.search(str(error)):
            raise Undrivable(f"a call of {tokens} tokens raised {describe(error)}") from error
        raise


@contextlib.contextmanager
def _capturing(resolved: Any, tokens: int) -> Iterator[None]:
    """Under these flags a block moves its shared expert to a second stream, and avoids reading the device."""
    with contextlib.ExitStack() as flags:
        try:
            if tokens in graph_sizes(resolved, "decode"):
                flags.enter_context(
                    sglang_module("model_executor.runner_utils.capture_mode").model_capture_mode()
                )
            elif resolved.cuda_graph_config.prefill.backend == "breakable":
                breakable = sglang_module("model_executor.runner_backend_utils.breakable_cuda_graph.context")
                flags.enter_context(breakable.enable_breakable_cuda_graph())
            yield
        except Exception as error:
            # A server may break its graph where ours cannot, so the back end is not to blame.
            raise Undrivable(f"capturing {tokens} tokens raised {describe(error)}") from error


def load(request: Header, device: torch.device, built: Built) -> Block:
    load_plugins()
    arguments, resolved = resolve_options(request, built)
    with refusing_backend(request):
        publish(arguments, request, device)
    model_config = sglang_module("configs.model_config").ModelConfig.from_server_args(arguments)
    require_same_arithmetic(model_config, request, device)
    read_sizes(resolved, model_config, request, built)
    ranks = become_rank(arguments, resolved, model_config, request, device)
    configure_libraries(arguments, resolved, device)
    with model_scope():
        block = _load_block_alone(resolved, model_config, request, device, built)
    # Blocks read the batch only to exchange tokens between ranks, though some have no default for it.
    no_batch = dict.fromkeys({"forward_batch"} & set(inspect.signature(block.forward).parameters))

    def forward(x: torch.Tensor) -> torch.Tensor:
        # The experts may overwrite x, and DeepGEMM's runner empties the very tensor that it is given.
        return ranks.share_of(hidden_states_of(block(x.view(x.shape), **no_batch)))

    return Block(forward, block, _calling, capturing=functools.partial(_capturing, resolved))
