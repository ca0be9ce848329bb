"""Guard bands and poison, for the harness's tensors and for those that an engine allocates itself."""

from __future__ import annotations

import math
import sys
from typing import Any, Callable, NamedTuple, NoReturn, Sequence

import torch

from .protocol import Violation

GUARD_BYTES = 16384
# Repeated, this byte is NaN in every float format.
POISON = 0xFF
# As an integer that would be -1, which some engines must write. Repeated, this byte is far below any id.
INTEGER_POISON = 0xA5
CHANGED = "the input {} does not hold what was written to it"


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
        self._written: bytearray | None = None

    def write(self, content: bytearray, *, watch: bool) -> None:
        if content:
            self.bytes.copy_(torch.frombuffer(content, dtype=torch.uint8), non_blocking=True)
        self._written = content if watch else None

    def watches(self) -> list[Watch]:
        band = bytes([self._poison]) * GUARD_BYTES
        watches = [
            Watch(self, self._memory[:GUARD_BYTES], band, "wrote before the start of {}"),
            Watch(self, self._memory[-GUARD_BYTES:], band, "wrote past the end of {}"),
        ]
        if self._written is not None:
            watches.append(Watch(self, self.bytes, self._written, CHANGED))
        return watches

    def fail(self, damage: str) -> NoReturn:
        self._memory.fill_(self._poison)
        raise Violation(damage.format(self.name))


class Watch(NamedTuple):
    buffer: Guarded
    part: torch.Tensor
    expected: bytes | bytearray
    damage: str


class Resident:
    """Weights, which are too large to read back: they are compared with a copy beside them."""

    def __init__(self, buffers: Sequence[Guarded] = (), contents: Sequence[bytearray] = ()) -> None:
        self.buffers = list(buffers)
        for buffer, content in zip(buffers, contents):
            buffer.write(content, watch=False)
        self._copies = [buffer.bytes.clone() for buffer in buffers]

    def require_intact(self) -> None:
        read_checked((), self.buffers)
        for buffer, copy in zip(self.buffers, self._copies):
            if not torch.equal(buffer.bytes, copy):
                buffer.fail(CHANGED)


def read_checked(outputs: Sequence[torch.Tensor], buffers: Sequence[Guarded]) -> list[bytearray]:
    """The bytes of `outputs`, provided that `buffers` are intact."""
    watches = [watch for buffer in buffers for watch in buffer.watches()]
    contents = _read([*(watch.part for watch in watches), *outputs])
    for watch, content in zip(watches, contents):
        if content != watch.expected:
            watch.buffer.fail(watch.damage)
    return contents[len(watches) :]


def _read(tensors: Sequence[torch.Tensor]) -> list[bytearray]:
    """In one copy from each device: with several workers on a GPU, each wait for it costs a time slice."""
    contents = [bytearray() for _ in tensors]
    for device in {tensor.device for tensor in tensors}:
        parts = {
            # A single element counts as contiguous whatever its stride.
            index: tensor.detach().contiguous().as_strided((tensor.numel(),), (1,)).view(torch.uint8)
            for index, tensor in enumerate(tensors)
            if tensor.device == device and tensor.numel()
        }
        whole = bytearray(sum(part.numel() for part in parts.values()))
        if whole:
            torch.frombuffer(whole, dtype=torch.uint8).copy_(torch.cat(list(parts.values())))
        start = 0
        for index, part in parts.items():
            contents[index] = whole[start : start + part.numel()]
            start += part.numel()
    return contents


class GuardedAllocations(torch.overrides.TorchFunctionMode):
    """Makes each uninitialised allocation on the device a Guarded one.

    Torch's allocator would hand back the last call's memory, with its right answer still in it. Under
    capture the poisoning is recorded too, so every replay starts from poison.
    """

    _ALLOCATORS = (torch.empty, torch.empty_like, torch.Tensor.new_empty)
    _FILLERS = (
        torch.zeros,
        torch.zeros_like,
        torch.Tensor.new_zeros,
        torch.full,
        torch.full_like,
        torch.Tensor.new_full,
    )

    def __init__(self, device: torch.device, *, filled_too: bool) -> None:
        super().__init__()
        self._guarded = self._ALLOCATORS + (self._FILLERS if filled_too else ())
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
        if func not in self._guarded or result.device != self._device or not result.is_contiguous():
            return result
        name = f"the engine's {result.dtype} buffer of shape {list(result.shape)}"
        # sgl_kernel fills sorted_ids 16 bytes at a time, which torch's allocator always has room for.
        store_bytes = 16 if result.dtype == torch.int32 and "sgl_kernel" in sys.modules else 1
        self.buffers.append(Guarded(name, result.shape, result.dtype, self._device, store_bytes=store_bytes))
        tensor = self.buffers[-1].tensor
        return tensor.copy_(result) if func in self._FILLERS else tensor


def poison_free_memory(tensors: Sequence[torch.Tensor]) -> None:
    """For results like `tensors` that C++ allocates: leaves poison where the allocator looks first."""
    for block in [torch.empty_like(tensor) for tensor in tensors for _ in range(2)]:
        block.view(torch.uint8).fill_(POISON)
