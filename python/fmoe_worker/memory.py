"""Guard bands and poison, for the harness's tensors and for those that an engine allocates itself."""

from __future__ import annotations

import math
import sys
from typing import Any, Callable, Sequence

import torch

from .protocol import Violation

GUARD_BYTES = 16384
# Repeated, this byte is NaN in every float format.
POISON = 0xFF
# As an integer that would be -1, which some engines must write. Repeated, this byte is far below any id.
INTEGER_POISON = 0xA5
DAMAGE = (
    "wrote before the start of {}",
    "wrote past the end of {}",
    "the input {} does not hold what was written to it",
)


class Guarded:
    """A poisoned tensor between two guard bands."""

    def __init__(
        self,
        name: str,
        shape: Sequence[int],
        dtype: torch.dtype,
        device: torch.device,
        *,
        pinned: bool = False,
        store_bytes: int = 1,
    ) -> None:
        """The tensor may be written in whole units of `store_bytes`, past its end."""
        self.name = name
        self._poison = INTEGER_POISON if dtype == torch.int32 else POISON
        size = math.prod(shape) * torch.empty(0, dtype=dtype).element_size()
        where = {"pin_memory": device.type != "cpu"} if pinned else {"device": device}
        self._memory = torch.full(
            (size + -size % store_bytes + 2 * GUARD_BYTES,), self._poison, dtype=torch.uint8, **where
        )
        self.bytes = self._memory[GUARD_BYTES : GUARD_BYTES + size]
        self.tensor = self.bytes.view(dtype).view(tuple(shape))
        self._written: torch.Tensor | None = None

    def write(self, content: bytearray, *, watch: bool) -> None:
        if content:
            self.bytes.copy_(torch.frombuffer(content, dtype=torch.uint8), non_blocking=True)
        self._written = self.bytes.clone() if watch else None

    def poison(self) -> None:
        self._memory.fill_(self._poison)

    def damage(self) -> torch.Tensor:
        """One flag for each of DAMAGE, left on the device."""
        before = (self._memory[:GUARD_BYTES] != self._poison).any()
        after = (self._memory[-GUARD_BYTES:] != self._poison).any()
        changed = (
            (self.bytes != self._written).any()
            if self._written is not None
            else before.new_zeros((), dtype=torch.bool)
        )
        return torch.stack((before, after, changed))


def require_intact(buffers: Sequence[Guarded]) -> None:
    for on_host in (False, True):
        group = [buffer for buffer in buffers if buffer.bytes.is_cuda != on_host]
        # One wait for them all: with several workers on a GPU, each wait costs a time slice.
        flags = torch.stack([buffer.damage() for buffer in group]).tolist() if group else []
        for buffer, found in zip(group, flags):
            if any(found):
                buffer.poison()
                raise Violation(DAMAGE[found.index(True)].format(buffer.name))


class GuardedAllocations(torch.overrides.TorchFunctionMode):
    """Makes each uninitialised allocation on the device a Guarded one.

    Torch's allocator would hand back the last call's memory, with its right answer still in it. Under
    capture the poisoning is recorded too, so every replay starts from poison.
    """

    _ALLOCATORS = (torch.empty, torch.empty_like, torch.Tensor.new_empty)

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device = device
        self.buffers: list[Guarded] = []

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if func not in self._ALLOCATORS or result.device != self._device or not result.is_contiguous():
            return result
        name = f"the engine's {result.dtype} buffer of shape {list(result.shape)}"
        # sgl_kernel fills sorted_ids 16 bytes at a time, which torch's allocator always has room for.
        store_bytes = 16 if result.dtype == torch.int32 and "sgl_kernel" in sys.modules else 1
        self.buffers.append(Guarded(name, result.shape, result.dtype, self._device, store_bytes=store_bytes))
        return self.buffers[-1].tensor


def poison_free_memory(tensors: Sequence[torch.Tensor]) -> None:
    """For results like `tensors` that C++ allocates: leaves poison where the allocator looks first."""
    for block in [torch.empty_like(tensor) for tensor in tensors for _ in range(2)]:
        block.view(torch.uint8).fill_(POISON)


def to_bytes(tensor: torch.Tensor) -> bytearray:
    content = bytearray(tensor.numel() * tensor.element_size())
    if content:
        torch.frombuffer(content, dtype=torch.uint8).copy_(tensor.reshape(-1).view(torch.uint8))
    return content
