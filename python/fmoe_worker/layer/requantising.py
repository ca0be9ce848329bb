"""Sees whether an engine rounds a checkpoint's FP8 weights again, as DeepGEMM's power-of-two scales need."""

from __future__ import annotations

import torch

from .block import Built


def _sums_of_codes(block: torch.nn.Module) -> dict[str, int]:
    """Of one expert for each stack. Shuffling or padding the codes leaves their sum as it was."""
    return {
        name: int(((one[0] if one.dim() == 3 else one).view(torch.uint8) & 0x7F).sum())
        for name, one in block.named_parameters()
        if one.dtype == torch.float8_e4m3fn and one.dim() > 1 and name.endswith("weight")
    }


class LoadedCodes:
    """Made between loading a block and repacking it."""

    def __init__(self, block: torch.nn.Module) -> None:
        self._block, self._sums = block, _sums_of_codes(block)

    def declare_requantising(self, built: Built) -> None:
        now = _sums_of_codes(self._block)
        if built.inputs == "fp8" and any(now.get(name, was) != was for name, was in self._sums.items()):
            built.inputs = "fp8_requantised"
