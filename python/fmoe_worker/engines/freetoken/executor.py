"""FreeToken's CPU executor: by itself, under the handshake's stresses, and inside its hybrid layer."""

from __future__ import annotations

import contextlib
import functools
import importlib
import itertools
import os
import random
import types
from typing import Any, Iterator, Sequence

import torch

from ...runtime.adapter import (
    Absent,
    Bound,
    Function,
    Path,
    Tensors,
    accepts,
    build,
    installed,
    loader,
    require,
)
from ...runtime.protocol import Header, Skip
from .common import FORMATS, activation_of, banks, require_ds_fp4_decode_sizes

EXECUTOR = "freetoken.moe.cpu_executor"
THREADS = 2
OWN_THREADS = "/proc/self/task"
# Its workers cannot be made to sleep, so they are given this many zero activations to compute.
SLOW_INTERMEDIATE = 8192
SLOW_GPU_CYCLES = 2_000_000
# A route may run on either side, so the hybrid layer has the looser of the two sides' arithmetic.
HYBRID_ARITHMETIC = {
    "bf16": {"products": "bf16"},
    "ds_fp4": {"projections": "rounded", "activations": "rounded", "quantizer": "fp8_power_of_two"},
}


def _load_executor(weight_format: str = "bf16") -> Function:
    executor = loader(EXECUTOR, "CpuMoeExecutor", ("cache", "top_k", "activation"))()
    if not installed("freetoken.kernel._cpu_moe"):
        raise Absent("this FreeToken was built without its CPU executor")
    formats = getattr(importlib.import_module(EXECUTOR), "_WFMT_IDS", None)
    if FORMATS[weight_format][0] not in (
        formats or importlib.import_module("freetoken.kernel._cpu_moe").weight_formats()
    ):
        raise Absent(f"its CPU executor has no format called {FORMATS[weight_format][0]}")
    return executor


@contextlib.contextmanager
def _sharing_cores(spins: bool) -> Iterator[int]:
    """Makes an executor fit beside our other workers, and gives its number of threads.

    It pins its threads to the first cores that it may use, where they would wait for another executor's
    while the stream holds the GPU. So they are set free afterwards. They spin between tasks only if it sees
    two cores to spare.
    """
    allowed, earlier = os.sched_getaffinity(0), set(os.listdir(OWN_THREADS))
    threads = max(1, min(len(allowed) // 2, THREADS))
    os.sched_setaffinity(0, random.sample(sorted(allowed), min(len(allowed), threads + (2 if spins else 0))))
    try:
        yield threads
    finally:
        for thread in {"0", *os.listdir(OWN_THREADS)} - earlier:
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), allowed)


def _is_timed(shape: Header) -> bool:
    """Only `bench` names a number of threads."""
    return "threads" in shape


def _create(executor: Function, shape: Header, layers: Sequence[Tensors], device: torch.device) -> Any:
    activation, alpha, limit = activation_of(shape)
    known = importlib.import_module(EXECUTOR).compiled_extension_supports(activation)
    require(known, f"this version has no {shape['activation']} on the CPU")
    name = FORMATS[shape["format"]][0]
    sources = {bank: [layer[bank] for layer in layers] for bank in layers[0]}
    cache = types.SimpleNamespace(
        quant_format=name, num_layers=len(layers), num_experts=shape["experts"], bank_sources=sources
    )
    options = {}
    if name == "ds_fp4" and accepts(executor, "layer_formats"):
        options["layer_formats"] = [(name, {"act_block": 128})] * len(layers)
    # A server's threads spin or sleep, by its cores. Only a handshake has cores to spin on.
    sharing = _sharing_cores(spins="stress" in shape)
    with contextlib.nullcontext(shape["threads"]) if _is_timed(shape) else sharing as threads:
        return executor(
            cache,
            top_k=shape["top_k"],
            activation=activation,
            apply_router_weight_on_input=shape["weight_on_input"],
            num_threads=threads,
            max_tokens=shape["tokens"],
            device=device,
            swiglu_alpha=alpha,
            swiglu_limit=limit,
            **options,
        )


def _synchronisation(executor: Any) -> str:
    if getattr(executor, "_kernel_io", False):
        return "synchronised by a kernel"
    if not executor._flag_sync:
        return "synchronised by host callbacks"
    slots = getattr(executor, "_flag_slots", None)
    if slots is not None and len(slots) < len(executor._tasks):
        return "by host callbacks once out of flag slots"
    return "synchronised by stream flags"


def _quantizer(executor: Any, shape: Header) -> str | None:
    return "int8_16" if shape["format"] == "nvfp4" and "nvfp4-w4a8" in executor.isa else None


def _experts(function: Function, shape: Header, tensors: Tensors) -> Bound:
    given = banks(shape, tensors)
    # The versions with layer_formats keep NVFP4's global scales in fp32.
    widens = accepts(function, "layer_formats")
    widened = {name: bank.float() for name, bank in given.items() if widens and name.endswith("_global")}
    executor = _create(function, shape, [{**given, **widened}], tensors["x"].device)
    return Bound(
        [lambda: [executor.decode(0, tensors["x"], tensors["weights"], tensors["ids"])]],
        prepare=lambda: [bank.copy_(given[name]) for name, bank in widened.items()],
        verify=executor.raise_if_unhealthy,
        note=lambda: str(executor.isa),
        declares={"quantizer": _quantizer(executor, shape)},
    )


def _slowed(layer: Tensors) -> Tensors:
    extra = SLOW_INTERMEDIATE - layer["down"].shape[2]
    halves = [torch.nn.functional.pad(half, (0, 0, 0, extra)) for half in layer["gate_up"].chunk(2, 1)]
    return {"gate_up": torch.cat(halves, 1), "down": torch.nn.functional.pad(layer["down"], (0, extra))}


def _handshake(function: Function, shape: Header, tensors: Tensors) -> Bound:
    x, depth, sizes = tensors["x"], shape["layers"], shape["sizes"]
    pairs = zip(tensors["gate_up"].split(shape["experts"]), tensors["down"].split(shape["experts"]))
    layers = [{"gate_up": gate_up, "down": down} for gate_up, down in pairs]
    if shape["stress"] == "slow_cpu":
        layers = [_slowed(layer) for layer in layers]
    executors = [
        _create(function, shape, layers[first : first + depth], x.device)
        for first in range(0, len(layers), depth)
    ]
    y = torch.empty_like(x)

    def run(index: int, size: int, end: int) -> Sequence[torch.Tensor]:
        for layer in range(depth):
            stop = (index * depth + layer) * sum(sizes) + end
            rows = slice(stop - size, stop)
            if shape["stress"] == "slow_gpu" and x.is_cuda:
                torch.cuda._sleep(SLOW_GPU_CYCLES)
            answer = executors[index].decode(layer, x[rows], tensors["weights"][rows], tensors["ids"][rows])
            # The copy is ours, and must not count in its time.
            if not _is_timed(shape):
                y[rows] = answer
        return ()

    return Bound(
        [
            functools.partial(run, index, size, end)
            for index in range(len(executors))
            for size, end in zip(sizes, itertools.accumulate(sizes))
        ],
        outputs=[y],
        verify=lambda: [executor.raise_if_unhealthy() for executor in executors],
        note=lambda: _synchronisation(executors[0]),
    )


def _slot_cache(name: str, layers: Sequence[Tensors], fetches: int, device: torch.device) -> Any:
    experts = len(next(iter(layers[0].values())))
    cache = importlib.import_module("freetoken.moe.offload_cache").OffloadMoeCache(
        len(layers),
        experts,
        experts,
        device,
        quant_format=name,
        decode_target="hybrid",
        hybrid_max_fetch=fetches,
    )
    cache.set_bank_sources({bank: [layer[bank] for layer in layers] for bank in layers[0]})
    return cache


def _load_hybrid() -> Function:
    _load_executor()
    if not torch.cuda.is_available():
        raise Absent("its hybrid layer needs a GPU")
    layer = loader(
        "freetoken.layers.moe",
        "OffloadMoELayer",
        ("layer_id", "num_experts", "top_k", "hidden_size", "intermediate_size"),
    )()
    distributed = importlib.import_module("freetoken.distributed.info")
    if distributed.try_get_tp_info() is None:
        distributed.set_tp_info(0, 1)
    # The copy kernel is built at its first use, which here copies nothing.
    empty = torch.zeros(2, 64, 64, dtype=torch.bfloat16, pin_memory=True)
    cache = _slot_cache(
        "bf16", [{"gate_up": empty, "down": empty}], 1, torch.device("cuda", torch.cuda.current_device())
    )
    cache._pending_src_layer = 0
    build(cache.copy_missing)
    return layer


def _hybrid(function: Function, shape: Header, tensors: Tensors) -> Bound:
    """Takes no Q4_0: its two sides quantise those activations differently, and no judge knows which ran."""
    x, weight_format = tensors["x"], shape["format"]
    require_ds_fp4_decode_sizes(shape)
    require(
        weight_format == "bf16" or not accepts(function, "quant_config"),
        "this version needs a checkpoint to build a quantised layer",
    )
    try:
        executor_class = _load_executor(weight_format)
    except Absent:
        raise Skip(f"this version has no {weight_format} on the CPU") from None
    first = banks(shape, tensors)
    whole_words = all(bank[0].numel() * bank.element_size() % 16 == 0 for bank in first.values())
    require(whole_words, "its copy needs each expert to be a multiple of 16 bytes")
    # Its cache holds a whole layer, so a second one, with the experts reversed, does the evicting.
    layers = [
        first,
        {name: bank.view(torch.uint8).flip(0).pin_memory().view(bank.dtype) for name, bank in first.items()},
    ]
    executor = _create(executor_class, shape, layers, x.device)
    require(_quantizer(executor, shape) is None, "on this processor its two sides round NVFP4 differently")
    cache = _slot_cache(FORMATS[weight_format][0], layers, shape["fetches"], x.device)
    cache.set_cpu_executor(executor)
    # Routes that the CPU takes still read slot 0, which a served model has long since filled.
    for bank in cache.bank_caches.values():
        bank.view(torch.uint8).zero_()
    activation, alpha, limit = activation_of(shape)
    modules = [
        function(
            index,
            *(shape[name] for name in ("experts", "top_k", "hidden", "intermediate")),
            activation=activation,
            apply_router_weight_on_input=shape["weight_on_input"],
        )
        for index in range(2)
    ]
    for module in modules:
        module.offload_cache = cache
        # Release 0.2 has the shorter names.
        vars(module).update(hidden_act_alpha=alpha, swiglu_limit=limit, alpha=alpha, limit=limit)

    def run() -> Sequence[torch.Tensor]:
        # It rewrites the ids in place.
        outputs = [
            module._decode_routed(x, tensors["weights"], tensors["ids"].clone())
            for module in reversed(modules)
        ]
        return outputs[-1:]

    return Bound(
        [run],
        verify=executor.raise_if_unhealthy,
        note=lambda: _synchronisation(executor),
        declares=HYBRID_ARITHMETIC.get(weight_format, {"activations": "rounded"}),
    )


PATHS = {
    "handshake/freetoken.executor": Path(_load_executor, _handshake),
    **{
        f"cpu_experts_{name}/freetoken.executor": Path(functools.partial(_load_executor, name), _experts)
        for name in FORMATS
    },
    "hybrid/freetoken.layer": Path(_load_hybrid, _hybrid),
}
