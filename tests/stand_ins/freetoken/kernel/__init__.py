import numpy
import torch


def moe_align_block_size_triton(topk_ids, block_size, num_experts):
    ids = topk_ids.flatten()
    routes = len(ids)
    capacity = routes * block_size if routes <= num_experts else routes + (num_experts + 1) * (block_size - 1)
    sorted_ids = torch.empty(capacity, dtype=torch.int32)
    expert_ids = torch.empty(-(-capacity // block_size), dtype=torch.int32)
    total = 0
    for expert in sorted(set(ids.tolist()) & set(range(num_experts + 1))):
        mine = (ids == expert).nonzero().flatten()
        end = total + -(-len(mine) // block_size) * block_size
        sorted_ids[total:end] = routes
        sorted_ids[total : total + len(mine)] = mine
        expert_ids[total // block_size : end // block_size] = expert
        total = end
    return sorted_ids, expert_ids, torch.tensor([total], dtype=torch.int32)


def gpt_oss_fused_routing(logits, top_k):
    values = logits.numpy()
    ids = torch.from_numpy(numpy.lexsort((numpy.signbit(values), -values))[:, :top_k].copy())
    return logits.gather(1, ids).softmax(-1), ids.int()
