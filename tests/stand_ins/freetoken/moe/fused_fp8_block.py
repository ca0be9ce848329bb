import functools

from .packed import e4m3, layer, through_fp8


def _matrix(codes, scales):
    return e4m3(codes) * scales.float().repeat_interleave(128, -1).repeat_interleave(128, -2)


def fused_experts_decode_fp8_block(
    hidden_states, gate_up, gate_up_scale, down, down_scale, topk_weights, topk_ids, activation, **options
):
    matrices = _matrix(gate_up, gate_up_scale), _matrix(down, down_scale)
    return layer(hidden_states, topk_weights, topk_ids, matrices, **options)


fused_experts_fp8_block = functools.partial(
    fused_experts_decode_fp8_block,
    quantize=lambda values: through_fp8(values, lambda most: most.clamp(min=1e-10) / 448),
)
