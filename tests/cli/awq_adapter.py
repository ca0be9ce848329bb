"""An AWQ expert layer in plain torch. $AWQ_FAULT chooses a mistake."""

import os

import torch

FAULT = os.environ.get("AWQ_FAULT")
GROUP = 64
NIBBLE_OF_OUTPUT = range(8) if FAULT == "nibbles-in-order" else (0, 4, 1, 5, 2, 6, 3, 7)


def unpack(words):
    return torch.stack([words >> 4 * nibble & 15 for nibble in NIBBLE_OF_OUTPUT], -1).flatten(-2)


def weights_of(tensors, name):
    """[experts, inputs, outputs]"""
    zeros, scales = unpack(tensors[name + "_zeros"]), tensors[name + "_scales"].double()
    if FAULT == "zeros-of-gptq":
        zeros = zeros + 1
    if FAULT == "first-experts-scales":
        scales = scales[:1]
    return (unpack(tensors[name]) - zeros.repeat_interleave(GROUP, 1)) * scales.repeat_interleave(GROUP, 1)


def experts(shape, tensors):
    def call():
        y = torch.zeros(shape["tokens"], shape["hidden"], dtype=torch.float64)
        for expert, (gate_up, down) in enumerate(
            zip(weights_of(tensors, "gate_up"), weights_of(tensors, "down"))
        ):
            token, route = (tensors["ids"] == expert).nonzero().T
            gate, up = (tensors["x"][token].double() @ gate_up).chunk(2, -1)
            y.index_add_(
                0, token, torch.nn.functional.silu(gate) * up @ down * tensors["weights"][token, route, None]
            )
        return [y.bfloat16()]

    return call


TAKES = {"activation": "silu", "weight_on_input": False}
ENGINE = {
    "name": "mine",
    "runs_on": ["cpu"],
    "paths": [{"op": "experts_awq_int4_g64", "name": "awq", "bind": experts, "takes": TAKES}],
}
