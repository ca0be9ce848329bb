from .. import gpt_oss_fused_routing


def gemma4_fused_routing(logits, per_expert_scale, topk):
    weights, ids = gpt_oss_fused_routing(logits, topk)
    return weights * per_expert_scale[ids.long()], ids
