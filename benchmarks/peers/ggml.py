"""ggml's experts, in the nodes that llama.cpp builds after its router, on the GPU or on the CPU."""

from __future__ import annotations

import ctypes
import dataclasses
import itertools
import os
from typing import Any, Iterator

import torch
from fmoe_worker.layer.block import Built, Undrivable
from fmoe_worker.runtime.timing import HOST_WARM_UP_SECONDS, median_seconds
from performance.shapes import CALLS_PER_GRAPH, Layer

from .expert import GPT_OSS_ALPHA, GPT_OSS_LIMIT, Expert, Matrix, draw_expert
from .ggml_api import F32, I32, Ggml, TensorStart
from .trial import Trial, draw_ids

DEVICE_TYPES = {"cpu": 0, "gpu": 1}
WEIGHTS_USAGE = 1
LEVEL3_CACHE_SIZE = 194  # glibc's number for it, which Python has no name for.
# These three are those of `bench`.
HOST_BYTES = min(max(8 * os.sysconf(LEVEL3_CACHE_SIZE), 1 << 30), 2 << 30)
MOST_HOST_EXPERTS = 4096
THREADS = len(os.sched_getaffinity(0)) - len(os.sched_getaffinity(0)) // 8


def _quantized(ggml: Ggml, type_name: str, matrix: Matrix) -> Matrix:
    element_type, (rows, depth) = ggml.require_type(type_name), matrix.values.shape
    blocks = torch.empty(rows * ggml("row_size", element_type, depth), dtype=torch.uint8)
    values = matrix.values.clone()
    ggml("quantize_chunk", element_type, values.data_ptr(), blocks.data_ptr(), 0, rows, depth, None)
    if type_name != "bf16":
        ggml.dequantize(type_name, blocks.data_ptr(), values.data_ptr(), values.numel())
    return Matrix(values, {"weight": blocks})


class Experts:
    """One layer's weights, on one of ggml's devices."""

    def __init__(self, ggml: Ggml, place: str, layer: Layer) -> None:
        self.ggml, self.on_cpu = ggml, place == "cpu"
        self._device = ggml("backend_dev_by_type", DEVICE_TYPES[place])
        if not self._device:
            raise Undrivable(f"this ggml finds no {place.upper()}")
        self.backend = ggml("backend_dev_init", self._device, None)
        self.memory = ggml("backend_dev_buffer_type", self._device)
        # Its threads spin at each barrier, which is slow for everyone while the cores are shared.
        self.use_threads(1)
        type_name = "mxfp4" if layer.format == "ds_fp4" else layer.format
        gate, up, down = (_quantized(ggml, type_name, one) for one in draw_expert(layer, "bf16")[:3])
        self.expert = Expert(gate, up, down, layer.activation)
        if self.on_cpu:
            count = min(HOST_BYTES // (3 * len(up.stored["weight"])), MOST_HOST_EXPERTS)
            layer = dataclasses.replace(layer, experts=count, sizes=(1,))
        self.layer, self.repacked = layer, False
        self._matrices = [self._stack(ggml.require_type(type_name), one) for one in (gate, up, down)]
        biased = (gate, up, down) if layer.activation == "gpt_oss_swiglu" else ()
        self._biases = [self.hold(torch.zeros(layer.experts, len(one.values))) for one in biased]

    def use_threads(self, count: int) -> None:
        self.ggml.extension(self._device, "ggml_backend_set_n_threads", self.backend, count)

    def fill(self, tensor: int, content: torch.Tensor) -> None:
        content = content.contiguous()
        self.ggml("backend_tensor_set", tensor, content.data_ptr(), 0, content.nbytes)

    def hold(self, content: torch.Tensor) -> int:
        context = self.ggml.new_context()
        element_type = F32 if content.is_floating_point() else I32
        tensor = self.ggml.new_tensor(context, element_type, *reversed(content.shape))
        self._allocate(context, self.memory)
        self.fill(tensor, content)
        return tensor

    def _allocate(self, context: int, memory: int) -> int:
        if not (buffer := self.ggml("backend_alloc_ctx_tensors_from_buft", context, memory)):
            raise MemoryError("ggml could not allocate a tensor")
        return int(buffer)

    def _repacking_memories(self) -> Iterator[int]:
        address = self.ggml.extension(self._device, "ggml_backend_dev_get_extra_bufts", self._device)
        while address and (memory := ctypes.c_void_p.from_address(address).value):
            yield memory
            address += ctypes.sizeof(ctypes.c_void_p)

    def _suits(self, memory: int, element_type: int, shape: tuple[int, ...]) -> bool:
        """As llama.cpp asks it."""
        ggml, top_k = self.ggml, self.layer.top_k
        context = ggml.new_context()
        weights = ggml.new_tensor(context, element_type, *shape)
        x, ids = (
            ggml.new_tensor(context, F32, shape[0], top_k, 512),
            ggml.new_tensor(context, I32, top_k, 512),
        )
        product = ggml("mul_mat_id", context, weights, x, ids)
        TensorStart.from_address(weights).buffer = ggml("backend_buft_alloc_buffer", memory, 0)
        return bool(ggml("backend_dev_supports_op", self._device, product, returns=ctypes.c_bool))

    def _stack(self, element_type: int, matrix: Matrix) -> int:
        shape = (*reversed(matrix.values.shape), self.layer.experts)
        suitable = (one for one in self._repacking_memories() if self._suits(one, element_type, shape))
        memory, context = next(suitable, self.memory), self.ggml.new_context()
        self.repacked |= memory != self.memory
        tensor = self.ggml.new_tensor(context, element_type, *shape)
        self.ggml("backend_buffer_set_usage", self._allocate(context, memory), WEIGHTS_USAGE)
        self.fill(tensor, matrix.stored["weight"].repeat(self.layer.experts))
        return tensor

    def add_call(self, context: int, graph: int, x: int, ids: int, weights: int, tokens: int) -> int:
        """The order of the nodes is llama.cpp's, since ggml's fusions look for it."""
        layer = self.layer

        def node(name: str, *arguments: object) -> int:
            return int(self.ggml(name, context, *arguments))

        def expanded(tensor: int) -> int:
            self.ggml("build_forward_expand", graph, tensor)
            return tensor

        def product(index: int, inputs: int) -> int:
            result = node("mul_mat_id", self._matrices[index], inputs, ids)
            return node("add_id", result, self._biases[index], ids) if self._biases else result

        name, *options = {
            "silu": ("swiglu_split",),
            "gelu_tanh": ("geglu_split",),
            "gpt_oss_swiglu": ("swiglu_oai", GPT_OSS_ALPHA, GPT_OSS_LIMIT),
        }[layer.activation]
        activations = node(str(name), product(0, x), product(1, x), *options)
        outputs, route = expanded(node("mul", product(2, activations), weights)), 4 * layer.hidden
        total, *others = (
            expanded(node("view_2d", outputs, layer.hidden, tokens, layer.top_k * route, index * route))
            for index in range(layer.top_k)
        )
        for other in others:
            total = expanded(node("add", total, other))
        return total


class GgmlTrial:
    """One of ggml's graphs holds the sixteen calls. ggml decides whether to capture it."""

    def __init__(self, op: str, experts: Experts, rounds: torch.Tensor) -> None:
        """`rounds` has the ids by round, call, token and route."""
        self._experts, self._ggml, self._tokens = experts, experts.ggml, rounds.shape[2]
        self._rounds = itertools.cycle(rounds.contiguous())
        self.row: dict[str, Any] = {"op": op, "shape": experts.layer.shape(self._tokens)}

    def warm(self) -> None:
        experts, ggml, layer, tokens = self._experts, self._ggml, self._experts.layer, self._tokens
        self._x, self._ids = torch.randn(tokens, layer.hidden), experts.hold(next(self._rounds))
        x = experts.hold(self._x[:, None])
        weights = experts.hold(torch.full((tokens, layer.top_k, 1), 1 / layer.top_k))
        context, row = ggml.new_context(), 4 * layer.top_k
        self._graph = ggml("new_graph", context)
        for call in range(CALLS_PER_GRAPH):
            ids = ggml("view_2d", context, self._ids, layer.top_k, tokens, row, call * tokens * row)
            self._y = experts.add_call(context, self._graph, x, ids, weights, tokens)
        ggml("set_output", self._y)
        if not ggml(
            "gallocr_alloc_graph", ggml("gallocr_new", experts.memory), self._graph, returns=ctypes.c_bool
        ):
            raise MemoryError("ggml could not allocate its graph")
        # It gives up capturing for good when several graphs in a row are new.
        for _ in range(3):
            self._one_round()
        self._verify()

    def _one_round(self) -> None:
        if self._experts.on_cpu:
            self._experts.fill(self._ids, next(self._rounds))
        self._ggml("backend_graph_compute_async", self._experts.backend, self._graph)

    def _verify(self) -> None:
        y = torch.empty_like(self._x)
        self._ggml("backend_synchronize", self._experts.backend)
        self._ggml("backend_tensor_get", self._y, y.data_ptr(), 0, y.nbytes)
        self._experts.expert.verify(self._x, y)

    def seconds(self) -> float:
        self._experts.use_threads(THREADS)
        # On the GPU, torch shares ggml's context, so the timer's synchronising waits for ggml's stream too.
        seconds = median_seconds(self._one_round, HOST_WARM_UP_SECONDS if self._experts.on_cpu else 0)
        self._verify()
        return seconds / CALLS_PER_GRAPH


def _host_rounds(layer: Layer) -> torch.Tensor:
    """No expert comes up again until all have."""
    order = torch.randperm(layer.experts, dtype=torch.int32)[: layer.experts // layer.top_k * layer.top_k]
    return order.repeat(CALLS_PER_GRAPH).view(-1, CALLS_PER_GRAPH, 1, layer.top_k)


def load(job: dict[str, Any], _: torch.device, built: Built) -> list[Trial]:
    ggml = Ggml(job["library"])
    built.version = ggml("version", returns=ctypes.c_char_p).decode()
    experts = Experts(ggml, job["backend"], job["layer"])
    built.kernel = "repacked" if experts.repacked else ""
    if experts.on_cpu:
        return [GgmlTrial(job["op"], experts, _host_rounds(experts.layer))]
    ids = draw_ids(experts.layer, torch.device("cpu"))
    return [GgmlTrial(job["op"], experts, ids[None, :, :tokens]) for tokens in experts.layer.sizes]
