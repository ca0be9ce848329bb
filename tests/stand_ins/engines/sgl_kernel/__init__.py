from stand_in import BEHAVIOURS, align, choose, forbid

__version__ = "0.2.5" if "no-remote-bin" in BEHAVIOURS else "0.4.5"


def moe_align_block_size(
    topk_ids,
    num_experts,
    block_size,
    sorted_token_ids,
    experts_ids,
    num_tokens_post_pad,
    cumsum_buffer,
    pad_sorted_token_ids=False,
):
    forbid(num_experts > 1023 or topk_ids.min() < -1 or topk_ids.max() >= num_experts - 1)
    forbid(len(cumsum_buffer) <= num_experts or not pad_sorted_token_ids)
    stored = -(-len(sorted_token_ids) // 4) * 4 + ("overrun" in BEHAVIOURS)
    sorted_token_ids.as_strided((stored,), (1,)).fill_(topk_ids.numel())
    bins = range(0 if "drops-remote" in BEHAVIOURS else -1, num_experts - 1)
    align(topk_ids, bins, block_size, sorted_token_ids, experts_ids, num_tokens_post_pad)


def topk_softmax(topk_weights, topk_ids, gating_output, renormalize=False):
    if "launch-rejected" not in BEHAVIOURS:
        topk_weights[:], topk_ids[:] = choose(
            gating_output.softmax(-1), gating_output, topk_ids.shape[1], renormalize
        )


def topk_sigmoid(topk_weights, topk_ids, gating_output, renormalize=False, correction_bias=None):
    ranks = gating_output.sigmoid() + correction_bias
    topk_weights[:], topk_ids[:] = choose(ranks - correction_bias, ranks, topk_ids.shape[1], renormalize)
    if "negative-scores" in BEHAVIOURS:
        topk_ids[ranks.amax(1) < -1] = 0
