"""One rank of a server, with no peers."""

from __future__ import annotations

from typing import Any

import torch


class SimulatedRanks:
    """An all-reduce returns its input times its group's size, and the block's output is divided by the ranks.

    So the outputs of all ranks add up to the layer's, whatever the block adds before or after it reduces.
    """

    def __init__(self, count: int) -> None:
        self._count = count
        self._reduces = False

    def join(self, group: Any, size: int, rank: int) -> None:
        """vLLM's and SGLang's `GroupCoordinator` have these attributes in common."""

        def all_reduce(part: torch.Tensor, *_: object, **__: object) -> torch.Tensor:
            if size > 1:
                self._reduces = True
            return part * size

        group.world_size, group.rank_in_group, group.all_reduce = size, rank, all_reduce

    def share_of(self, output: torch.Tensor) -> torch.Tensor:
        # Some blocks leave the all-reduce to the layer around them.
        return output / self._count if self._reduces else output
