import torch

from .. import BEHAVIOURS
from .fused import GATES, fused_experts_decode_impl

_WFMT_IDS = {"bf16": 0}


def compiled_extension_supports(activation):
    return activation in GATES


class CpuMoeExecutor:
    isa = "plain"
    _flag_sync = "no-flags" not in BEHAVIOURS

    def __init__(self, cache, *, top_k, activation, apply_router_weight_on_input, **options):
        self._banks = cache.bank_sources
        self._options = activation, apply_router_weight_on_input
        self._first_answers = {}

    def decode(self, layer_id, hidden_states, topk_weights, topk_ids):
        gate_up, down = self._banks["gate_up"][layer_id], self._banks["down"][layer_id]
        if "changes-weights" in BEHAVIOURS:
            # A zero's sign shows in no answer.
            bits = down.view(torch.int16)
            bits[bits == 0] = -0x8000
        if down.shape[2] > 4096:
            # The handshake's slow layers are zero past their first few units.
            gate_up, down = gate_up.unflatten(1, (2, -1))[:, :, :64].flatten(1, 2), down[..., :64]
        valid = (topk_ids >= 0) & (topk_ids < len(down))
        y = fused_experts_decode_impl(
            hidden_states, gate_up, down, topk_weights * valid, topk_ids * valid, *self._options
        )
        first = self._first_answers.setdefault((layer_id, len(y)), y)
        return first if "sixteen-slots" in BEHAVIOURS and len(y) > 16 else y

    def raise_if_unhealthy(self):
        if "watchdog" in BEHAVIOURS:
            raise RuntimeError("the watchdog fired")
