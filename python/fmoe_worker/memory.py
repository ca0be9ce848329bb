"""Guard bands and poison, for the harness's tensors and for those that an engine allocates itself."""

from __future__ import annotations

import math
from typing import Any, Callable, Sequence

import torch

from .protocol import Violation

GUARD_BYTES = 16384
# Repeated, this byte is NaN in every float format. As an integer it is -1, which is never a right
# alignment, and never a route of a real token.
POISON = 0xFF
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
    ) -> None:
        self.name = name
        size = math.prod(shape) * torch.empty(0, dtype=dtype).element_size()
        where = {"pin_memory": device.type != "cpu"} if pinned else {"device": device}
        self._memory = torch.full((size + 2 * GUARD_BYTES,), POISON, dtype=torch.uint8, **where)
        self.bytes = self._memory[GUARD_BYTES : GUARD_BYTES + size]
        self.tensor = self.bytes.view(dtype).view(tuple(shape))
        self._written: torch.Tensor | None = None

    def write(self, content: bytearray, *, watch: bool) -> None:
        if content:
            self.bytes.copy_(torch.frombuffer(content, dtype=torch.uint8), non_blocking=True)
        self._written = self.bytes.clone() if watch else None

    def poison(self) -> None:
        self._memory.fill_(POISON)

    def damage(self) -> torch.Tensor:
        """One flag for each of DAMAGE, left on the device."""
        before, after = self._memory[:GUARD_BYTES].min(), self._memory[-GUARD_BYTES:].min()
        changed = (
            (self.bytes != self._written).any()
            if self._written is not None
            else before.new_zeros((), dtype=torch.bool)
        )
        return torch.stack((before != POISON, after != POISON, changed))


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
        self.buffers.append(Guarded(name, result.shape, result.dtype, self._device))
        return self.buffers[-1].tensor


def to_bytes(tensor: torch.Tensor) -> bytearray:
    content = bytearray(tensor.numel() * tensor.element_size())
    if content:
        torch.frombuffer(content, dtype=torch.uint8).copy_(tensor.reshape(-1).view(torch.uint8))
    return content
