"""One MoE layer on the kernels that passed here. It checks first if there is no valid record."""

import sys

import fmoe_doctor
import torch

if not fmoe_doctor.selection():
    print(fmoe_doctor.check(level="quick"))
selected = fmoe_doctor.selection()
if not {"router", "moe_align", "experts_bf16"} <= selected.keys():
    sys.exit(f"{selected.verdict}: {selected.reason}")

device = "cuda" if selected.json["scope"] == "gpu" else "cpu"
tokens, experts, hidden, intermediate = 4, 8, 64, 32
x = torch.randn(tokens, hidden, device=device).bfloat16()
gate_up = (torch.randn(experts, 2 * intermediate, hidden, device=device) / 8).bfloat16()
down = (torch.randn(experts, hidden, intermediate, device=device) / 8).bfloat16()

weights, ids = fmoe_doctor.router(torch.randn(tokens, experts, device=device), top_k=2)
y = fmoe_doctor.experts(x, gate_up, down, weights, ids)
print(f"experts_bf16/{selected['experts_bf16']} on {device} gave {list(y.shape)}")

# For an engine that keeps its own GEMM: this takes the place of its moe_align_block_size.
sorted_ids, expert_ids, num_post_pad = fmoe_doctor.moe_align(ids, block_size=16, num_experts=experts)
print(f"moe_align/{selected['moe_align']} made {num_post_pad.item() // 16} blocks")
