"""A model's MoE block as FreeToken's engine builds it: resident, offloaded, on the CPU, or hybrid."""

from __future__ import annotations

import contextlib
import functools
import importlib
import itertools
import types
from typing import Any, Iterator, NoReturn
from unittest import mock

import torch
from freetoken import core, distributed
from freetoken.engine import engine as engine_module
from freetoken.engine import graph

from ...layer.block import Block, Built, Refused
from ...layer.ranks import SimulatedRanks
from ...runtime.protocol import Header
from .layer_gguf import model_path_of
from .layer_options import server_config, strategy_of
from .layer_stack import LayerStack

# What the experts' inputs become, by the kernel's name. The checkpoint's own scheme tells of the others.
QUANTISING_KERNELS = {"ggml": "int8", "w4a4": "fp4", "b12x": "fp4"}


class _ExpertsAreReady(Exception):
    """Ends the engine's constructor where it would go on to the KV cache and attention."""


def _end_construction(*_: object) -> NoReturn:
    raise _ExpertsAreReady


class _EngineWithoutPeers(engine_module.Engine):
    """Each rank would take the GPU of its own number. Here they all have the one that is checked."""

    device = property(lambda self: self._checked_device, lambda self, _: None)

    def __init__(self, device: torch.device) -> None:
        self._checked_device = device

    def _init_communication(self, config: Any) -> None:
        pass

    def _sync_get_memory(self) -> tuple[int, int]:
        free = graph.get_free_memory(self.device)
        return free, free


def _binding(device: torch.device) -> contextlib.AbstractContextManager[object]:
    if not hasattr(engine_module, "gpu_identity"):
        return contextlib.nullcontext()
    selection = importlib.import_module("freetoken.gpu_select")
    return mock.patch.object(selection, "bind_assigned_gpu", lambda *_: device)


def _construct(engine: Any, config: Any, request: Header, device: torch.device, built: Built) -> None:
    """Runs the engine's own constructor, with our stack of layers as its model."""
    create_model, load_weight = engine_module.create_model, engine_module.load_weight
    load_banks = engine_module.load_expert_banks

    def create_stack(model_config: Any) -> LayerStack:
        built.backend = strategy_of(config)
        return LayerStack(create_model(model_config), model_config, request["layer"], device)

    replaced = mock.patch.multiple(
        engine_module,
        create_model=create_stack,
        load_weight=lambda *given, **named: engine.model.own_weights(load_weight(*given, **named)),
        load_expert_banks=lambda *given, **named: engine.model.load_banks(load_banks, *given, **named),
        resolve_pool_class=lambda _: types.SimpleNamespace(solve_num_pages=_end_construction),
    )
    # The constructor asserts that it is the first to use the GPU, and the first to set these.
    answers = itertools.chain([False], itertools.repeat(torch.cuda.is_initialized()))
    core._GLOBAL_CTX = distributed.info._TP_INFO = None
    unused_gpu = mock.patch.object(torch.cuda, "is_initialized", lambda: next(answers))
    with replaced, unused_gpu, _binding(device), contextlib.suppress(_ExpertsAreReady):
        engine_module.Engine.__init__(engine, config)


def _start_engine(request: Header, device: torch.device, built: Built) -> Any:
    engine = _EngineWithoutPeers(device)
    try:
        with model_path_of(request) as model_path:
            _construct(engine, server_config(request, model_path, built), request, device, built)
    except (ValueError, RuntimeError) as error:
        # It turns a model or a strategy down before it has a model, or when it has no reader for the format.
        turns_down = not hasattr(engine, "model") and (
            isinstance(error, ValueError) or type(error).__name__ == "KernelSelectionError"
        )
        if turns_down or any(isinstance(one, NotImplementedError) for one in (error, error.__cause__)):
            raise Refused(error) from error
        raise
    # Before 0.2, resident experts find their kernel here.
    if hasattr(engine_module, "create_moe_backend"):
        engine.ctx.moe_backend = engine_module.create_moe_backend(built.backend)
    return engine


def _read_back(engine: Any, built: Built) -> None:
    config, experts = engine.config, engine.model.block.experts
    kernel = getattr(getattr(experts, "quant_method", None), "kernel", experts)
    built.kernel = type(kernel).__name__
    built.inputs = QUANTISING_KERNELS.get(getattr(kernel, "name", ""), "none")
    built.max_tokens = config.max_extend_tokens
    built.capture_sizes = graph._determine_cuda_graph_bs(
        config.cuda_graph_bs, config.cuda_graph_max_bs, graph.get_free_memory(engine.device)
    )
    built.most_decoded = max([config.max_running_req, *built.capture_sizes])


def load(request: Header, device: torch.device, built: Built) -> Block:
    # Its banks of experts stay pinned for as long as the process lives.
    built.loads_once = True
    engine = _start_engine(request, device, built)
    _read_back(engine, built)
    ranks, peers = SimulatedRanks(request["tp"]), types.SimpleNamespace()
    ranks.join(peers, request["tp"], request["rank"])
    distributed.DistributedCommunicator.plugins = [peers]

    def step(phase: str, x: torch.Tensor) -> torch.Tensor:
        batch = core.Batch(reqs=[None] * (len(x) if phase == "decode" else 1), phase=phase)
        batch.padded_reqs = batch.reqs
        with engine.ctx.forward_batch(batch):
            return ranks.share_of(engine.model.forward(x))

    def decode(x: torch.Tensor) -> torch.Tensor:
        return torch.cat([step("decode", batch) for batch in x.split(built.most_decoded)])

    @contextlib.contextmanager
    def capturing(_: int) -> Iterator[None]:
        yield
        if engine.moe_offload_cache is not None:
            engine.moe_offload_cache.reset()

    return Block(functools.partial(step, "prefill"), capturing=capturing, decode=decode)
