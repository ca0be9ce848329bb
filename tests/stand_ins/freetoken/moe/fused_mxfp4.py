from .packed import e8m0_blocks, layer


def run_mxfp4_prefill_experts_t(
    hidden_states,
    topk_weights,
    topk_ids,
    gate_up_blocks_t,
    gate_up_scales_t,
    gate_up_bias,
    down_blocks_t,
    down_scales_t,
    down_bias,
    *,
    top_k,
    hidden_act_alpha,
    swiglu_limit,
):
    def activate(projected):
        gate = projected[..., ::2].clamp(max=swiglu_limit)
        return (
            gate
            * (hidden_act_alpha * gate).sigmoid()
            * (projected[..., 1::2].clamp(-swiglu_limit, swiglu_limit) + 1)
        )

    matrices = (
        e8m0_blocks(gate_up_blocks_t.mT, gate_up_scales_t.mT),
        e8m0_blocks(down_blocks_t.mT, down_scales_t.mT),
    )
    return layer(hidden_states, topk_weights, topk_ids, matrices, activate, biases=(gate_up_bias, down_bias))


run_mxfp4_splitk_decode_experts = run_mxfp4_prefill_experts_t
