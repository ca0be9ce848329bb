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
            self.bytes.copy_(torch.frombuffer(content, dtype=torch.uint8))
        self._written = self.bytes.clone() if watch else None

    def require_intact(self) -> None:
        bands = torch.stack((self._memory[:GUARD_BYTES], self._memory[-GUARD_BYTES:]))
        if int(bands.min()) != POISON:
            side = "before the start" if int(bands[0].min()) != POISON else "past the end"
            self._memory.fill_(POISON)
            raise Violation(f"wrote {side} of {self.name}")
        if self._written is not None and not torch.equal(self.bytes, self._written):
            raise Violation(f"the input {self.name} does not hold what was written to it")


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
