"""Marlin's NVFP4 product in torch, so that what SGLang 0.5 does around it can run."""

import small_operators
import torch
from import_hooks import replace

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def gptq_marlin_repack(b_q_weight, size_k, **_):
    """Only the product below reads the codes, so they take Marlin's shape and keep the checkpoint's order."""
    return b_q_weight.T.reshape(size_k // 16, -1)


def decoded(codes, scales, global_scale):
    """SGLang leaves a scale as the 8 bits below the sign of 128 times its fp16, transposed and shuffled."""
    groups, outputs = scales.shape
    scales = (scales.view(torch.uint8).to(torch.int16) << 7).view(torch.float16).float() / 128
    scales = scales.view(-1, 2, 2).transpose(1, 2).reshape(-1, 8, 8).transpose(1, 2).reshape(groups, outputs)
    pairs = codes.view(torch.uint8).view(outputs, -1).long()
    values = E2M1[torch.stack((pairs & 15, pairs >> 4), -1)].view(outputs, groups, 16)
    # The bf16 global scale carries the bias that Marlin's conversions leave out.
    return (values * scales.T[..., None]).flatten(1) * (global_scale.float() * 2.0**-119)


def moe_wna16_marlin_gemm(x, out, codes, _, scales, global_scales, *rest, moe_block_size, top_k, **options):
    sorted_routes, block_experts, total, route_weights = rest[-4:]
    for block, expert in enumerate(block_experts[: total[0] // moe_block_size].tolist()):
        routes = sorted_routes[block * moe_block_size :][:moe_block_size].long()
        routes = routes[routes < len(out)]
        y = x[routes // top_k].float() @ decoded(codes[expert], scales[expert], global_scales[expert]).T
        out[routes] = (y * route_weights.flatten()[routes, None] if options["mul_topk_weights"] else y).to(
            x.dtype
        )
    return out


def moe_align_single_token(ids, block):
    aligned = [torch.empty(size, dtype=torch.int32) for size in (ids.numel() * block, ids.numel(), 1)]
    small_operators.align(ids, sorted(ids[0].tolist()), block, *aligned)
    return aligned


def install():
    replace(
        "sglang.jit_kernel.gptq_marlin_repack",
        "sglang.kernels.ops.quantization.gptq_marlin_repack",
        gptq_marlin_repack=gptq_marlin_repack,
    )
    replace(
        "sglang.jit_kernel.moe_wna16_marlin",
        "sglang.kernels.ops.moe.moe_wna16_marlin",
        moe_wna16_marlin_gemm=moe_wna16_marlin_gemm,
    )
    replace("sglang.kernels.ops.moe.moe_align_single_token", moe_align_single_token=moe_align_single_token)
