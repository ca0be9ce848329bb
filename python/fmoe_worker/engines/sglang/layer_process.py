"""Puts this process in the state of one rank's scheduler, which SGLang's layers read as they are built.

Those steps differ from release to release, so each is taken where the installed one has it.
"""

from __future__ import annotations

import contextlib
import copy
import fnmatch
import importlib
import inspect
import os
from typing import Any, Callable, ContextManager, NoReturn
from unittest import mock

import torch
from sglang.srt import runtime_context, server_args
from sglang.srt.distributed import parallel_state

from ...layer.block import Undrivable
from ...layer.ranks import SimulatedRanks
from ...runtime.protocol import Header

# On a group of one these would return the wrong data in silence.
COLLECTIVES = ("*all_reduce*", "*allreduce*", "*gather*", "*scatter*", "*all_to_all*", "*broadcast*")
KERNEL_CHOICES = (
    ("layers.moe", "initialize_moe_config"),
    ("layers.quantization.fp8_utils", "initialize_fp8_gemm_config"),
    ("layers.quantization.fp4_utils", "initialize_fp4_gemm_config"),
    ("layers.quantization.unquant", "initialize_bf16_gemm_config"),
)


def sglang_module(name: str) -> Any:
    """Imported late, as in a scheduler: many modules read the variables that resolving the options sets."""
    return importlib.import_module(f"sglang.srt.{name}")


def _call(function: Callable[..., Any], **offered: object) -> Any:
    """Later releases read from the published options what earlier ones take as arguments."""
    taken = inspect.signature(function).parameters
    return function(**{name: value for name, value in offered.items() if name in taken})


def _needs_peers(name: str) -> Callable[..., NoReturn]:
    def refuse(*_: object, **__: object) -> NoReturn:
        raise Undrivable(f"its block calls {name}, which needs real peers")

    return refuse


def _simulated_group(ranks: SimulatedRanks, members: list[int], rank: int) -> Any:
    group = copy.copy(parallel_state.get_world_group())
    group.ranks, group.rank, group.destroy = members, rank, lambda: None
    if len(members) == 1:
        return group
    for name, _ in inspect.getmembers(type(group), inspect.isfunction):
        if not name.startswith("_") and any(fnmatch.fnmatch(name, pattern) for pattern in COLLECTIVES):
            setattr(group, name, _needs_peers(name))
    ranks.join(group, len(members), members.index(rank))
    return group


def _start_groups(request: Header, device: torch.device, expert_ranks: int) -> SimulatedRanks:
    """SGLang lays its groups out for a world of that size, and each one that it asks for is simulated."""
    store = os.path.join(request["folder"], f"store-{os.getpid()}")
    parallel_state.init_distributed_environment(1, 0, f"file://{store}", device.index or 0, "gloo")
    ranks, rank = SimulatedRanks(request["tp"]), request["rank"]

    def make_group(group_ranks: list[list[int]], *_: object, **__: object) -> Any:
        return _simulated_group(ranks, next(members for members in group_ranks if rank in members), rank)

    world = mock.patch.object(torch.distributed, "get_world_size", lambda *_: request["tp"])
    with world, mock.patch.object(parallel_state, "init_model_parallel_group", make_group):
        _call(
            parallel_state.initialize_model_parallel,
            tensor_model_parallel_size=request["tp"],
            expert_model_parallel_size=expert_ranks,
        )
    return ranks


def publish(arguments: Any, request: Header, device: torch.device) -> None:
    parallel_state.destroy_model_parallel()
    runtime_context.reset_context()
    if hasattr(runtime_context, "SpawnRanks"):
        place = runtime_context.SpawnRanks(world_rank=request["rank"], gpu_id=device.index or 0)
        runtime_context.publish(arguments, role="scheduler", ranks=place)
    else:
        server_args.set_global_server_args_for_scheduler(arguments)
    for module, name in KERNEL_CHOICES:
        if hasattr(sglang_module(module), name):
            _call(getattr(sglang_module(module), name), server_args=arguments)


def become_rank(
    arguments: Any, resolved: Any, model_config: Any, request: Header, device: torch.device
) -> SimulatedRanks:
    ranks = _start_groups(request, device, resolved.ep_size)
    known = {"server_args": arguments, "model_config": model_config}
    attention = sglang_module("layers.dp_attention")
    _call(attention.initialize_dp_attention, **known)
    if hasattr(attention, "init_dp_gathered_buffer"):
        attention.init_dp_gathered_buffer(model_config)
    if hasattr(runtime_context, "install_model_execution_configs"):
        execution = sglang_module("configs.model_execution")
        runtime_context.install_model_execution_configs(
            execution.resolve_model_execution_configs({execution.ModelRole.TARGET: model_config})
        )
    locations = sglang_module("eplb.expert_location")
    expert_rank = runtime_context.get_parallel().moe_ep_rank
    locations.set_global_expert_location_metadata(
        _call(locations.compute_initial_expert_location_metadata, **known, moe_ep_rank=expert_rank)
    )
    return ranks


def configure_libraries(arguments: Any, resolved: Any, device: torch.device) -> None:
    """As SGLang's model runner does."""
    sglang_module("utils").set_cuda_arch()
    deep_gemm = sglang_module("layers.deep_gemm_wrapper")
    if deep_gemm.ENABLE_JIT_DEEPGEMM:
        _call(deep_gemm.update_deep_gemm_config, gpu_id=device.index or 0, server_args=arguments)
    if resolved.enable_tf32_matmul:
        torch.set_float32_matmul_precision("high")
    if resolved.enable_deterministic_inference:
        sglang_module("batch_invariant_ops").enable_batch_invariant_mode()


def model_scope() -> ContextManager[object]:
    """From 1.0, some options differ between the served model and its draft."""
    if not hasattr(runtime_context, "install_model_execution_configs"):
        return contextlib.nullcontext()
    execution = sglang_module("configs.model_execution")
    scope: ContextManager[object] = execution.model_role_scope(execution.ModelRole.TARGET)
    return scope
