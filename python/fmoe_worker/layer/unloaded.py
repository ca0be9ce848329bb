"""Finds the parameters that a loader never wrote, for engines whose loaders do not say."""

from __future__ import annotations

import torch

# As fp32, fp16, bf16 or E4M3 this holds a NaN, which no weight or scale of ours is.
MARK = (0xA5, 0x7F, 0xFF, 0x7F)


def _ends(parameter: torch.Tensor) -> list[torch.Tensor]:
    if not parameter.is_contiguous() or parameter.numel() * parameter.element_size() < len(MARK):
        return []
    content = parameter.data.view(-1).view(torch.uint8)
    return [content[: len(MARK)], content[-len(MARK) :]][: len(content) // len(MARK)]


class MarkedParameters:
    """Marks both ends of each parameter before loading. Either end alone may be padding."""

    def __init__(self, block: torch.nn.Module) -> None:
        self._block = block
        self._covered: dict[str, list[torch.Tensor]] = {}
        for name, parameter in block.named_parameters():
            self._covered[name] = [end.clone() for end in _ends(parameter)]
            for end in _ends(parameter):
                end.copy_(torch.tensor(MARK, dtype=torch.uint8))

    def unmark(self) -> list[str]:
        """Puts back what each surviving mark covered, and names the parameters that kept all of theirs."""
        unloaded = []
        for name, parameter in self._block.named_parameters():
            ends = list(zip(_ends(parameter), self._covered.get(name, ())))
            marked = [(end, covered) for end, covered in ends if tuple(end.tolist()) == MARK]
            for end, covered in marked:
                end.copy_(covered)
            if marked and len(marked) == len(ends):
                unloaded.append(name)
        return unloaded
