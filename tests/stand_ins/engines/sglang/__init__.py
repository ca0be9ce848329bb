"""As 0.5.12, or with `old` as 0.5.5. Its kernels are sgl_kernel's."""

import collections
import types

import sgl_kernel
import torch
from stand_in import BEHAVIOURS, forbid, provide, routes

server = []


def moe_align_block_size(topk_ids, block_size, num_experts):
    capacity = topk_ids.numel() + (num_experts + 1) * (block_size - 1)
    sizes = (capacity, -(-capacity // block_size), 1, num_experts + 2)
    *outputs, cumsum = (torch.empty(size, dtype=torch.int32) for size in sizes)
    sgl_kernel.moe_align_block_size(topk_ids, num_experts + 1, block_size, *outputs, cumsum, True)
    return outputs


def fused_topk(hidden_states, gating_output, topk, renormalize, correction_bias=None, scoring_func="softmax"):
    outputs = torch.empty(len(hidden_states), topk), torch.empty(len(hidden_states), topk, dtype=torch.int32)
    if scoring_func == "softmax":
        sgl_kernel.topk_softmax(*outputs, gating_output, renormalize)
    else:
        sgl_kernel.topk_sigmoid(*outputs, gating_output, renormalize, correction_bias)
    return outputs


def old_fused_topk(hidden_states, gating_output, topk, renormalize):
    return fused_topk(hidden_states, gating_output, topk, renormalize)


def fused_experts(hidden_states, w1, w2, topk_output, moe_runner_config, b1=None, b2=None):
    config = vars(moe_runner_config)
    forbid(not server or not config["inplace"] or w2.shape[2] % 16)
    if "tile-too-large" in BEHAVIOURS and len(hidden_states) > len(w1):
        raise RuntimeError("out of resource: shared memory, Required: 147456, Hardware limit: 101376")
    name = "swigluoai" if "gemm1_alpha" in config else config["activation"]
    each = routes(hidden_states, w1, w2, *topk_output[:2], name, config["apply_router_weight_on_input"])
    return hidden_states.copy_(each.float().sum(1))


class ServerArgs(types.SimpleNamespace):
    @staticmethod
    def add_cli_args(parser):
        parser.add_argument("--model-path", required=True)
        flags = ["cuda-graph"] if OLD else ["decode-cuda-graph", "prefill-cuda-graph"]
        for flag in ["cuda-graph-padding", *([] if "no-graph-flags" in BEHAVIOURS else flags)]:
            parser.add_argument(f"--disable-{flag}", action="store_true")


OLD = "old" in BEHAVIOURS
PACKAGE = "sglang.srt.layers.moe."
RUNNER = PACKAGE + ("fused_moe_triton" if OLD else "moe_runner.triton_utils")
provide(
    "sglang.srt.server_args",
    ServerArgs=ServerArgs,
    set_global_server_args_for_scheduler=server.append,
)
provide(PACKAGE + "moe_runner", MoeRunnerConfig=types.SimpleNamespace)
provide(
    PACKAGE + "topk",
    fused_topk=old_fused_topk if OLD else fused_topk,
    StandardTopKOutput=collections.namedtuple("StandardTopKOutput", "topk_weights topk_ids router_logits"),
)
provide(RUNNER + ".moe_align_block_size", moe_align_block_size=moe_align_block_size)
provide(RUNNER + ".fused_moe", fused_experts=fused_experts)
