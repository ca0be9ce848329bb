"""Guard bands and poison, for the harness's tensors and for those that an engine allocates itself."""

from __future__ import annotations

import math
import sys
from typing import Any, Callable, NamedTuple, NoReturn, Sequence

import torch

from .protocol import Violation
from .staging import Download, Staging

GUARD_BYTES = 16384
# Repeated, this byte is NaN in every float format.
POISON = 0xFF
# As an integer that would be -1, which some engines must write. Repeated, this byte is far below any id.
INTEGER_POISON = 0xA5
BANDS = {poison: bytes([poison]) * GUARD_BYTES for poison in (POISON, INTEGER_POISON)}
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
        self._front, self._rear = self._memory[:GUARD_BYTES], self._memory[-GUARD_BYTES:]
        self.bytes = self._memory[GUARD_BYTES : GUARD_BYTES + size]
        self.tensor = self.bytes.view(dtype).view(tuple(shape))
        self._written: bytearray | None = None

    def write(self, content: bytearray, *, watch: bool, uploaded: torch.Tensor | None = None) -> None:
        """`uploaded` holds the content already, on the device."""
        if uploaded is not None and uploaded.device == self.bytes.device:
            # Unlike `copy_`, this is sure to be a kernel.
            torch.add(uploaded, 0, out=self.bytes)
        elif content:
            self.bytes.copy_(torch.frombuffer(content, dtype=torch.uint8), non_blocking=True)
        self._written = content if watch else None

    def watches(self) -> list[Watch]:
        band = BANDS[self._poison]
        watches = [
            Watch(self, self._front, band, "wrote before the start of {}"),
            Watch(self, self._rear, band, "wrote past the end of {}"),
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
        Snapshot((), self.buffers).read_checked()
        for buffer, copy in zip(self.buffers, self._copies):
            if not torch.equal(buffer.bytes, copy):
                buffer.fail(CHANGED)


class Snapshot:
    """A call's outputs and guarded buffers, as the work that is queued so far will leave them."""

    def __init__(
        self, outputs: Sequence[torch.Tensor], buffers: Sequence[Guarded], staging: Staging | None = None
    ) -> None:
        self.dtypes = [output.dtype for output in outputs]
        self._watches = [watch for buffer in buffers for watch in buffer.watches()]
        # A single element counts as contiguous whatever its stride.
        flat = [one.detach().contiguous().as_strided((one.numel(),), (1,)) for one in outputs]
        self.download = Download(
            [*(watch.part for watch in self._watches), *(one.view(torch.uint8) for one in flat)], staging
        )

    def read_checked(self) -> list[bytearray]:
        """Once the device has finished: the bytes of the outputs, provided that the buffers are intact."""
        contents = self.download.contents()
        for watch, content in zip(self._watches, contents):
            if content != watch.expected:
                watch.buffer.fail(watch.damage)
        return contents[len(self._watches) :]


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
