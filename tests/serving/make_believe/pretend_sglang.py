"""SGLang without sgl_kernel, FlashInfer or a compiler for its own CUDA sources."""

import importlib.machinery
import os
import pathlib

import pretend_marlin
import small_operators
from import_hooks import after_import, hollow, replace

MODELS = {"qwen3_moe", "deepseek_v2"}


def moe_align_block_size(ids, buckets, block, sorted_routes, block_experts, total, *_, **__):
    """The first bucket is for -1, a route to another rank."""
    small_operators.align(ids, range(-1, buckets - 1), block, sorted_routes, block_experts, total)


def moe_sum_reduce(routes, out, scale):
    out.copy_(routes.float().sum(1) * scale)


def silu_and_mul(gate_up, out=None, *_, **__):
    return small_operators.silu_and_mul(gate_up, out)


def per_token_group_quant(x, codes, scales, group_size, scale_ue8m0=False, fuse_silu_and_mul=False, *_, **__):
    small_operators.to_fp8(small_operators.silu_and_mul(x) if fuse_silu_and_mul else x, codes, scales)
    return codes, scales


def install():
    hollow("sgl_kernel", "flashinfer", "tvm_ffi", "IPython", "xgrammar", "sentencepiece", "blake3")
    hollow("aiohttp", "starlette", "fastapi", "uvicorn", "openai", "partial_json_parser")

    @after_import("transformers.models.auto.configuration_auto")
    def _(configurations):
        # 0.5 brings configurations that transformers has gained since the release that it pins.
        mapping = configurations.CONFIG_MAPPING
        register = mapping.register
        mapping.register = lambda name, configuration, exist_ok=False: register(name, configuration, True)

    replace("sgl_kernel", moe_align_block_size=moe_align_block_size, moe_sum_reduce=moe_sum_reduce)
    replace(
        "sglang.jit_kernel.activation", "sglang.kernels.ops.activation.activation", silu_and_mul=silu_and_mul
    )
    replace(
        "sglang.kernels.ops.quantization.per_token_group_quant", per_token_group_quant=per_token_group_quant
    )
    # 1.0 has compiled short cuts for small batches, and Triton kernels or the operators above behind them.
    replace("sglang.kernels.ops.moe.moe_align", select_single_cta_threads=lambda *_, **__: None)
    replace("sglang.kernels.ops.moe.moe_route_warp", covered=lambda *_, **__: False)
    replace(
        "sglang.kernels.ops.gemm.tiny_gemm", tiny_gemm_bf16=lambda x, gate, **_: x.float() @ gate.float().T
    )
    pretend_marlin.install()

    # Its registry would import every model.
    models = pathlib.Path(importlib.machinery.PathFinder.find_spec("sglang").origin).parent / "srt/models"
    os.environ["SGLANG_DISABLED_MODEL_ARCHS"] = ",".join({file.stem for file in models.glob("*.py")} - MODELS)
