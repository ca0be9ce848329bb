import os

import torch

from ... import BEHAVIOURS
from .. import moe_align_block_size_triton as right


def histogram_form(topk_ids, block_size, num_experts):
    sorted_ids, expert_ids, total = right(topk_ids, block_size, num_experts)
    if "fold" in BEHAVIOURS:
        expert_ids.zero_()
    if "overrun" in BEHAVIOURS:
        sorted_ids.as_strided((len(sorted_ids) + 1,), (1,))[-1] = 0
    if "underrun" in BEHAVIOURS:
        expert_ids.as_strided((1,), (1,), expert_ids.storage_offset() - 1)[0] = 0
    if "changes-ids" in BEHAVIOURS:
        topk_ids.view(-1)[-1:] ^= 1
    if "abort" in BEHAVIOURS:
        os.abort()
    outputs = sorted_ids, expert_ids, total
    if "strided" in BEHAVIOURS:
        return [torch.stack((output, output + 1), 1)[:, 0] for output in outputs]
    return outputs


def moe_align_block_size(topk_ids, block_size, num_experts):
    use_torch = "switch" in BEHAVIOURS and os.environ.get("FREETOKEN_MOE_ALIGN_IMPL") == "torch"
    return (right if use_torch else histogram_form)(topk_ids, block_size, num_experts)


if "switch" in BEHAVIOURS:
    _moe_align_torch, _moe_align_triton = right, histogram_form
