from .packed import e8m0_blocks, layer, swiglu, through_fp8


def _quantize(values):
    return through_fp8(
        values, lambda most: 2.0 ** (most.clamp(min=1e-4) * (1 / 448)).double().log2().ceil().float()
    )


def routed_experts_fp4(
    x, slots, topk_weights, gate_up_packed, gate_up_scale, down_packed, down_scale, swiglu_limit
):
    matrices = e8m0_blocks(gate_up_packed, gate_up_scale), e8m0_blocks(down_packed, down_scale)
    return layer(
        x, topk_weights, slots, matrices, lambda projected: swiglu(projected, swiglu_limit), _quantize
    )


routed_experts_fp4_prefill = routed_experts_fp4
