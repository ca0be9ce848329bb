from .packed import e4m3, fp4, layer


def _matrix(packed, scales, overall):
    return fp4(packed) * e4m3(scales).repeat_interleave(16, -1) * overall[..., None].float()


def fused_experts_nvfp4(
    hidden_states,
    gate_up_packed,
    gate_up_scale,
    gate_up_global,
    down_packed,
    down_scale,
    down_global,
    topk_weights,
    topk_ids,
    activation,
):
    matrices = (
        _matrix(gate_up_packed, gate_up_scale, gate_up_global),
        _matrix(down_packed, down_scale, down_global),
    )
    return layer(hidden_states, topk_weights, topk_ids, matrices)


fused_experts_decode_nvfp4_marlin = fused_experts_nvfp4
