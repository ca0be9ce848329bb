"""A back end of vLLM or SGLang, as the engine's own loader builds it, with only its experts' call timed.

The whole block runs once for each routing, with tokens that steer its router there. What it then passes to
its experts is kept, and passed to them again.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
from typing import Any, ContextManager, Iterator
from unittest import mock

import torch
from fmoe_worker.layer.block import Block, Built, Undrivable
from performance.shapes import Layer
from torch.utils import _pytree as pytree

from .expert import TOLERANCE, TOLERANCE_WITH_FP4_INPUTS, WrongOutput, draw_expert
from .load_request import load_request
from .trial import Call, GraphTrial, Trial, draw_ids

BACKEND_OPTIONS = {"vllm": "--moe-backend", "sglang": "--moe-runner-backend"}
HAS_ROUTER = "its router cannot be parted from its experts"
# Exact in bf16, and the same for every route, so that each has the same weight.
CHOSEN_LOGIT = 4


def _as_for_deepseek_v4(engine: str) -> ContextManager[object]:
    """Each engine sets these by the model's architecture, which is Qwen3's in our checkpoint."""
    if engine == "vllm":
        quantization = "vllm.model_executor.layers.quantization"
        method = importlib.import_module(f"{quantization}.mxfp4").Mxfp4MoEMethod
        inputs = importlib.import_module(f"{quantization}.utils.quant_utils").kMxfp8Dynamic
        return mock.patch.object(
            method, "__init__", functools.partialmethod(method.__init__, activation_key=inputs)
        )
    configuration = importlib.import_module("sglang.srt.configs.model_config").ModelConfig
    read = configuration.from_server_args

    def with_fp4_experts(*arguments: object, **options: object) -> object:
        config = read(*arguments, **options)
        config.is_fp4_experts = True
        return config

    return mock.patch.object(configuration, "from_server_args", with_fp4_experts)


def _entry_to_experts(engine: str, block: Any) -> tuple[object, str]:
    if engine == "sglang":
        # Sixteen calls share their input, so none may write its output there.
        block.experts.moe_runner_config.inplace = False
        for module in block.modules():
            # GPT-OSS's gate is not timed, and would first have FlashInfer compile a kernel.
            if hasattr(module, "_use_tinygemm"):
                module._use_tinygemm = False
        return block.experts, "forward"
    experts = block.experts.routed_experts
    if not experts.quant_method.is_monolithic:
        return experts, "forward_modular"
    module = "vllm.model_executor.layers.fused_moe.experts.gpt_oss_triton_kernels_moe"
    return importlib.import_module(module), "triton_kernel_fused_experts"


class ExpertsCalls:
    """For one batch size."""

    def __init__(self, block: Block, entry: tuple[object, str], layer: Layer, ids: torch.Tensor) -> None:
        self._block, self._entry, self._layer, self._ids = block, entry, layer, ids
        self._tokens = ids.shape[1]
        self.row: dict[str, Any] = {"op": f"experts_{layer.format}", "shape": layer.shape(self._tokens)}
        self._others = torch.randn(self._tokens, layer.hidden, dtype=torch.bfloat16, device=ids.device)
        self._others.clamp_(max=CHOSEN_LOGIT - 1)
        self.x = self._steered(ids[0])

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        with self._block.capturing(self._tokens), self._block.context(self._tokens):
            yield

    def _steered(self, ids: torch.Tensor) -> torch.Tensor:
        return self._others.scatter(1, ids.long(), CHOSEN_LOGIT)

    def _width(self, leaf: Any) -> int:
        """Of a tensor that has a row for each token. Zero for any other argument."""
        has_rows = isinstance(leaf, torch.Tensor) and leaf.dim() == 2 and len(leaf) == self._tokens
        return leaf.shape[1] if has_rows else 0

    def _intercept(self, ids: torch.Tensor) -> tuple[list[Any], Any]:
        """The arguments of the experts' call, flattened, and their structure."""
        experts, seen = getattr(*self._entry), []

        def keep(*arguments: object, **options: object) -> Any:
            leaves, structure = pytree.tree_flatten((arguments, options))
            seen.append(([leaf.clone() if self._width(leaf) else leaf for leaf in leaves], structure))
            return experts(*arguments, **options)

        with mock.patch.object(*self._entry, keep):
            self._block.forward(self._steered(ids))
        if len(seen) != 1:
            raise Undrivable(HAS_ROUTER)
        self._require_routes(seen[0][0], ids)
        return seen[0]

    def _require_routes(self, leaves: list[Any], ids: torch.Tensor) -> None:
        routes = [
            one for one in leaves if self._width(one) == self._layer.top_k and not one.is_floating_point()
        ]
        if routes:
            if not torch.equal(routes[0].int().sort().values, ids.sort().values):
                raise WrongOutput("its router chose other experts than those with the largest logits")
        elif any(self._width(one) == self._layer.experts for one in leaves):
            raise Undrivable(HAS_ROUTER)
        else:
            # triton_kernels sorts the routes in its router, so its experts are given them sorted.
            self.row["leaves_out_sorting"] = True

    def _call(self, leaves: list[Any], structure: Any) -> Any:
        # DeepGEMM's runner empties the very tensors that it is given.
        views = [leaf.view(leaf.shape) if self._width(leaf) else leaf for leaf in leaves]
        arguments, options = pytree.tree_unflatten(views, structure)
        return getattr(*self._entry)(*arguments, **options)

    def make(self) -> list[Call]:
        calls: list[Call] = []
        first: list[Any] = []
        for ids in self._ids:
            leaves, structure = self._intercept(ids)
            first = first or leaves
            # As in `bench`, the calls differ only in their routes.
            shared = [
                was if self._width(was) >= self._layer.hidden else one for one, was in zip(leaves, first)
            ]
            calls.append(functools.partial(self._call, shared, structure))
        return calls


def load(job: dict[str, Any], device: torch.device, built: Built) -> list[Trial]:
    engine, backend, layer = job["engine"], job["backend"], job["layer"]
    arguments = [BACKEND_OPTIONS[engine], backend] if backend else []
    request = load_request(job["folder"], backend=backend, arguments=arguments)
    with _as_for_deepseek_v4(engine) if layer.format == "ds_fp4" else contextlib.nullcontext():
        block = importlib.import_module(f"fmoe_worker.engines.{engine}.layer").load(request, device, built)
    if built.unloaded:
        raise Undrivable(f"the checkpoint did not reach its {built.unloaded[0]}")
    entry, expert, ids = _entry_to_experts(engine, block.module), draw_expert(layer), draw_ids(layer, device)
    tolerance = TOLERANCE_WITH_FP4_INPUTS if built.inputs == "fp4" else TOLERANCE
    sizes = [ExpertsCalls(block, entry, layer, ids[:, :tokens]) for tokens in layer.sizes]
    return [
        GraphTrial(one.row, one.make, functools.partial(expert.verify, one.x, tolerance=tolerance), one.scope)
        for one in sizes
    ]
