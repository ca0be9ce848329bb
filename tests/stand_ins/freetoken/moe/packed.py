"""One expert layer for every packed format, written apart from the references that judge it."""

import torch
from torch.nn import functional

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])


def fp4(packed):
    codes = torch.stack((packed & 15, packed >> 4), -1).flatten(-2).long()
    return E2M1[codes & 7] * (1 - 2 * (codes >> 3))


def e4m3(codes):
    codes = codes.view(torch.uint8).long()
    exponent, mantissa = codes >> 3 & 15, codes & 7
    size = (mantissa + 8 * (exponent > 0)) * 2.0 ** (exponent.clamp(min=1) - 10)
    return size * (1 - 2 * (codes >> 7))


def e8m0_blocks(packed, scales):
    return fp4(packed) * (2.0 ** (scales.float() - 127)).repeat_interleave(32, -1)


def through_fp8(values, scale_of):
    blocks = values.unflatten(-1, (-1, 128))
    scale = scale_of(blocks.abs().amax(-1, keepdim=True))
    codes = (blocks / scale).clamp(-448, 448)
    step = 2.0 ** (codes.abs().clamp(min=2**-6).double().log2().floor().float() - 3)
    return ((codes / step).round() * step * scale).flatten(-2)


def swiglu(projected, limit=float("inf")):
    gate, up = projected.chunk(2, -1)
    return functional.silu(gate.clamp(max=limit)) * up.clamp(-limit, limit)


def layer(x, weights, ids, matrices, activate=swiglu, quantize=lambda values: values, biases=None):
    def project(stage, inputs):
        sums = torch.einsum("tkrh,tkh->tkr", matrices[stage][ids.long()], quantize(inputs.float()))
        return sums + biases[stage][ids.long()] if biases else sums

    projected = project(0, x[:, None].expand(-1, ids.shape[1], -1)).bfloat16().float()
    routes = project(1, activate(projected).bfloat16()) * weights[..., None]
    return routes.bfloat16().float().sum(1).bfloat16()
