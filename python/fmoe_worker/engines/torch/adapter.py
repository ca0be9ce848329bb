"""torch._grouped_mm as implementations: an expert layer and an adapter, built on it as frameworks do."""

from __future__ import annotations

import functools
import re
from typing import Sequence

import torch
from torch.nn import functional

from ...runtime.adapter import Absent, Bound, Function, Path, Tensors, require, worker_device
from ...runtime.protocol import Header
from ..lora import bind_lora

# How each version declines a GPU: 2.8 takes only compute capability 9.0, and has nothing for ROCm.
DECLINES = re.compile("only supported on|not supported on", re.IGNORECASE)

# Where it falls back on cuBLAS, that may otherwise add the parts of a split product in bf16.
if hasattr(torch, "_grouped_mm") and torch.backends.cuda.is_built():
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False


def _small_product() -> Function:
    rows = torch.ones(16, 16, dtype=torch.bfloat16, device=worker_device())
    ends = torch.full((1,), 16, dtype=torch.int32, device=rows.device)
    return lambda: torch._grouped_mm(rows, rows[None].transpose(1, 2), offs=ends)


def _load() -> Function:
    if not hasattr(torch, "_grouped_mm"):
        raise Absent
    if (
        worker_device().type == "cuda"
        and not torch.version.hip
        and torch.cuda.get_device_capability() < (8, 0)
    ):
        raise Absent("this GPU has no units for bf16")
    try:
        _small_product()()
    except RuntimeError as error:
        # Any other error is the cases' to report.
        if isinstance(error, NotImplementedError) or DECLINES.search(str(error)):
            raise Absent("it declines this device") from error
    function: Function = torch._grouped_mm
    return function


@functools.lru_cache(maxsize=None)
def _why_not_captured() -> str:
    if worker_device().type != "cuda":
        return ""
    product = _small_product()
    torch.cuda.set_sync_debug_mode("error")
    try:
        product()
    except RuntimeError as error:
        if "synchronizing" not in str(error):
            raise
        return "on this GPU it reads the offsets back to the host"
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return ""


def _require_sizes(shape: Header, *sizes: str) -> None:
    require(all(shape[size] % 8 == 0 for size in sizes), "its rows must be multiples of 16 bytes")
    require(shape["experts"] < 1024, "it takes under 1024 groups")


def _activate(shape: Header, projected: torch.Tensor) -> torch.Tensor:
    name, limit = shape["activation"], shape["limit"]
    gate, up = (projected[:, ::2], projected[:, 1::2]) if name == "gpt_oss_swiglu" else projected.chunk(2, 1)
    if name.startswith("gelu"):
        return functional.gelu(gate, approximate="tanh" if name == "gelu_tanh" else "none") * up
    if name == "silu":
        return functional.silu(gate) * up
    up = up.clamp(-limit, limit)
    if name == "silu_then_clamp":
        return functional.silu(gate).clamp(max=limit) * up
    gate = gate.clamp(max=limit)
    if name == "silu_clamp":
        return functional.silu(gate) * up
    return gate * torch.sigmoid(shape["alpha"] * gate) * (up + 1)


def _experts(function: Function, shape: Header, tensors: Tensors) -> Bound:
    _require_sizes(shape, "hidden", "intermediate")
    x, top_k = tensors["x"], shape["top_k"]

    def call() -> Sequence[torch.Tensor]:
        ids, order = tensors["ids"].flatten().sort()
        experts = torch.arange(shape["experts"], dtype=ids.dtype, device=ids.device)
        ends = torch.searchsorted(ids, experts, right=True, out_int32=True)
        rows = x[order.div(top_k, rounding_mode="floor")]
        projected = function(rows, tensors["gate_up"].transpose(1, 2), offs=ends)
        routes = function(
            _activate(shape, projected.float()).to(x.dtype), tensors["down"].transpose(1, 2), offs=ends
        )
        routes = torch.empty_like(routes).index_copy_(0, order, routes).view(len(x), top_k, -1)
        return [(routes.float() * tensors["weights"][..., None]).to(x.dtype).float().sum(1).to(x.dtype)]

    return Bound([call], why_not_captured=_why_not_captured())


def _lora(function: Function, shape: Header, tensors: Tensors) -> Bound:
    _require_sizes(shape, "rank", "inputs", "outputs")

    def project(
        rows: torch.Tensor, name: str, splits: torch.Tensor
    ) -> tuple[torch.Tensor, Sequence[torch.Tensor]]:
        weights = tensors[name].detach().requires_grad_()
        return function(rows, weights.transpose(1, 2), offs=splits.cumsum(0, dtype=torch.int32)), [weights]

    return bind_lora(project, shape, tensors, _why_not_captured())


PATHS = {
    "experts_bf16/torch.grouped_mm": Path(_load, _experts),
    "grouped_lora/torch.grouped_mm": Path(_load, _lora),
}
