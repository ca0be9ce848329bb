"""Dozens of peers wait for their turn on one GPU. A layer's experts are all alike, so each keeps only one."""

from __future__ import annotations

import gc

import torch

# Below this there is little to gain, and a tensor is likelier to be a table whose address a kernel has kept.
LEAST_BYTES = 16 << 20


def _by_expert(storage: torch.UntypedStorage, experts: int) -> torch.Tensor:
    return torch.empty(0, dtype=torch.int64, device=storage.device).set_(storage).view(experts, -1)


class PackedAway:
    """Frees the memory behind every large tensor that repeats one expert. The tensors themselves stay."""

    def __init__(self, experts: int, device: torch.device) -> None:
        self._experts = experts
        self._kept: list[tuple[torch.UntypedStorage, torch.Tensor]] = []
        # Back ends keep their repacked weights in objects of their own, as well as in parameters.
        for one in gc.get_objects():
            has_memory = type(one) is torch.Tensor or issubclass(type(one), torch.nn.Parameter)
            if has_memory and one.shape[:1] == (experts,) and one.device == device:
                self._pack(one.untyped_storage())

    def _pack(self, storage: torch.UntypedStorage) -> None:
        size = storage.nbytes()
        if size < LEAST_BYTES or size % (8 * self._experts) or not storage.resizable():
            return
        rows = _by_expert(storage, self._experts)
        if bool((rows == rows[0]).all()):
            self._kept.append((storage, rows[0].clone()))
            storage.resize_(0)

    def unpack(self) -> None:
        while self._kept:
            storage, row = self._kept.pop()
            storage.resize_(row.nbytes * self._experts)
            _by_expert(storage, self._experts).copy_(row)
