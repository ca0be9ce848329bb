"""One drawn expert, which a layer repeats. A token's routes then add up to that expert's output."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from performance.shapes import Layer

E2M1 = (0, 0.5, 1, 1.5, 2, 3, 4, 6)
GPT_OSS_ALPHA, GPT_OSS_LIMIT = 1.702, 7.0
# Quantised inputs stay well under these shares of the output's size, and one lost route of eight does not.
TOLERANCE, TOLERANCE_WITH_FP4_INPUTS = 0.08, 0.3
ROWS_VERIFIED = 32


class Matrix(NamedTuple):
    values: torch.Tensor
    # As a checkpoint has them, by the last step of their names.
    stored: dict[str, torch.Tensor]


def _nibbles(rows: int, depth: int) -> torch.Tensor:
    return torch.randint(256, (rows, depth // 2), dtype=torch.uint8)


def _fp4_values(packed: torch.Tensor) -> torch.Tensor:
    table = torch.tensor([*E2M1, *(-value for value in E2M1)])
    return table[torch.stack([packed & 15, packed >> 4], -1).flatten(1).int()]


def draw_matrix(weight_format: str, rows: int, depth: int) -> Matrix:
    """Of about the size that keeps a product as large as its input."""
    typical = depth**-0.5
    if weight_format == "bf16":
        weight = (torch.randn(rows, depth) * typical).bfloat16()
        return Matrix(weight.float(), {"weight": weight})
    if weight_format == "fp8_block":
        # With a power of two for a scale, an engine that rounds the weights again changes none.
        scale = 2.0 ** round(math.log2(typical / 64))
        weight = (torch.randn(rows, depth) * 64).clamp(-448, 448).to(torch.float8_e4m3fn)
        scales = torch.full((rows // 128, depth // 128), scale)
        return Matrix(weight.float() * scale, {"weight": weight, "weight_scale_inv": scales})
    packed = _nibbles(rows, depth)
    if weight_format == "q4_0":
        codes = packed.view(rows, -1, 16)
        scales = torch.full((*codes.shape[:2], 1), typical / 4, dtype=torch.float16)
        values = (torch.cat([codes & 15, codes >> 4], -1).float() - 8) * scales
        blocks = torch.cat([scales.view(torch.uint8), codes], -1)
        return Matrix(values.flatten(1), {"weight": blocks.flatten(1)})
    group = 16 if weight_format == "nvfp4" else 32
    unit = 2.0 ** round(math.log2(typical / 4))
    steps = 2.0 ** torch.randint(2, (rows, depth // group))
    values = _fp4_values(packed) * (unit * steps).repeat_interleave(group, 1)
    if weight_format != "nvfp4":
        return Matrix(values, {"weight": packed, "weight_scale": (unit * steps).bfloat16()})
    stored = {
        "weight": packed,
        "weight_scale": (64 * steps).to(torch.float8_e4m3fn),
        "weight_scale_2": torch.tensor(unit / 64),
        "input_scale": torch.tensor(64 / (6 * 448)),
    }
    return Matrix(values, stored)


class Expert(NamedTuple):
    gate: Matrix
    up: Matrix
    down: Matrix
    activation: str

    def verify(self, x: torch.Tensor, y: torch.Tensor, tolerance: float = TOLERANCE) -> None:
        """A peer that computes something else has no time worth comparing. Biases are zero."""
        rows = x[:: math.ceil(len(x) / ROWS_VERIFIED)].float().cpu()
        gate, up = rows @ self.gate.values.T, rows @ self.up.values.T
        if self.activation == "gpt_oss_swiglu":
            gate, up = gate.clamp(max=GPT_OSS_LIMIT), up.clamp(-GPT_OSS_LIMIT, GPT_OSS_LIMIT) + 1
            gate = gate * torch.sigmoid(GPT_OSS_ALPHA * gate)
        elif self.activation == "gelu_tanh":
            gate = torch.nn.functional.gelu(gate, approximate="tanh")
        else:
            gate = torch.nn.functional.silu(gate)
        expected = (gate * up) @ self.down.values.T
        # Some back ends pad the hidden state.
        actual = y.reshape(len(x), -1)[:: math.ceil(len(x) / ROWS_VERIFIED), : x.shape[1]].float().cpu()
        error = float((actual - expected).norm() / expected.norm())
        if not error < tolerance:
            raise WrongOutput(f"its output is off by {error:.0%} of its size")


class WrongOutput(Exception):
    pass


def draw_expert(layer: Layer, weight_format: str = "") -> Expert:
    """The same in every process."""
    torch.manual_seed(0)
    inward, outward = (layer.intermediate, layer.hidden), (layer.hidden, layer.intermediate)
    gate, up, down = (draw_matrix(weight_format or layer.format, *one) for one in (inward, inward, outward))
    return Expert(gate, up, down, layer.activation)
