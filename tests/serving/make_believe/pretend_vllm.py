"""vLLM without its extensions and without NVML."""

import os

import small_operators
import torch
from import_hooks import Hollow, after_import, hollow, replace


def topk_softmax(weights, ids, _, logits, renormalize, *__):
    best, chosen = logits.float().softmax(-1).topk(ids.shape[1])
    weights.copy_(best / best.sum(-1, keepdim=True) if renormalize else best)
    ids.copy_(chosen)


def grouped_topk(logits, groups, kept_groups, k, renormalize, scale, bias, is_sigmoid, *_):
    scores = logits.float().sigmoid() if is_sigmoid else logits.float()
    biased = (scores + bias).unflatten(1, (groups, -1))
    dropped = biased.topk(2).values.sum(-1).topk(groups - kept_groups, largest=False).indices
    biased[torch.arange(len(biased))[:, None], dropped] = -torch.inf
    ids = biased.flatten(1).topk(k).indices
    weights = scores.gather(1, ids)
    return scale * (weights / weights.sum(-1, keepdim=True) if renormalize else weights), ids.int()


def moe_align_block_size(ids, experts, block, sorted_routes, block_experts, total, local=None, places=None):
    assert places is None
    ids = ids if local is None else local[ids.long()]
    small_operators.align(ids, range(experts), block, sorted_routes, block_experts, total)


def moe_sum(routes, out, ids=None, local=None):
    if ids is not None and local is not None:
        routes = torch.where(local[ids.long()][..., None] >= 0, routes, 0)
    out.copy_(routes.float().sum(1))


def silu_and_mul(out, gate_up):
    small_operators.silu_and_mul(gate_up, out)


def per_token_group_fp8_quant(x, codes, scales, *_):
    small_operators.to_fp8(x, codes, scales)


def silu_and_mul_per_block_quant(codes, gate_up, scales, *_):
    small_operators.to_fp8(small_operators.silu_and_mul(gate_up), codes, scales)


def cutlass_scaled_mm_supports_block_fp8(_):
    return False


def extension(name, *operators):
    for operator in operators:
        operator.default = operator
    setattr(torch.ops, name, Hollow(name, (), {operator.__name__: operator for operator in operators}))


def install():
    hollow("vllm._C_stable_libtorch", "vllm._moe_C_stable_libtorch", "vllm.vllm_flash_attn")
    hollow("aiohttp", "uvloop", "prometheus_client", "llguidance", "xgrammar", "openai", "openai_harmony")
    os.environ["VLLM_DISABLE_SHARED_EXPERTS_STREAM"] = "1"
    extension("_moe_C", topk_softmax, grouped_topk, moe_align_block_size, moe_sum)
    extension(
        "_C",
        silu_and_mul,
        per_token_group_fp8_quant,
        silu_and_mul_per_block_quant,
        cutlass_scaled_mm_supports_block_fp8,
    )
    # Only torch.compile would use these, and they need operators that are declared.
    torch.library.register_fake = lambda *_, **__: lambda function: function

    @after_import("vllm.platforms")
    def _(platforms):
        platforms.resolve_current_platform_cls_qualname = lambda: "vllm.platforms.cuda.NonNvmlCudaPlatform"

    # A second process would have to import all of this again, only to look at the model's class.
    replace("vllm.model_executor.models.registry", _run_in_subprocess=lambda function: function())
