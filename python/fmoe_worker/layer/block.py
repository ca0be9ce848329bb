"""What an engine's `layer.load(request, device, built)` returns, and what such functions share."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field
from typing import Callable, ContextManager, Iterable, Sequence

import torch

Forward = Callable[[torch.Tensor], torch.Tensor]


class Refused(Exception):
    """The engine does not offer that back end for this model on this device."""


class Undrivable(Exception):
    """The engine may well serve this, but the check cannot drive it."""


@dataclass
class Built:
    """What was read back from the engine. It is filled in early, so that a load that fails is named too."""

    version: str = ""
    backend: str = ""  # As the engine's own option spells it.
    kernel: str = ""
    backends: list[str] = field(default_factory=list)  # All that may serve this format.
    inputs: str = "none"  # What the engine says that it quantises the experts' inputs to.
    unloaded: list[str] = field(default_factory=list)  # Parameters that no tensor of ours reached.
    max_tokens: int = 8192
    most_tokens_in_memory: int = 0  # Zero where the engine's memory does not grow much with the batch.
    capture_sizes: list[int] = field(default_factory=list)
    compiles: bool = False
    most_decoded: int = 0  # The longest batch of a `Block.decode`'s step, if there is one.
    loads_once: bool = False  # It never frees a layer, so the next one needs a new process.
    backend_option: str = ""  # Unless this release takes the first spelling in its serve.json.


@dataclass
class Block:
    # From [T, H] to [T, H]. Summed over the ranks, the results are the whole layer's.
    forward: Forward
    module: torch.nn.Module | None = None  # What `forward` calls, for `reproduce` to look inside.
    # What the engine sets up around each call of that many tokens.
    context: Callable[[int], ContextManager[object]] = lambda tokens: contextlib.nullcontext()
    # Scratch memory that the engine keeps, and that any other layer may leave garbage in.
    workspaces: Callable[[], Iterable[torch.Tensor]] = tuple
    # What it sets up besides, while it warms up and captures the graph for that many tokens.
    capturing: Callable[[int], ContextManager[object]] = lambda tokens: contextlib.nullcontext()
    # Where decoding has kernels of its own, `forward` is the prefill, and graphs capture this. It takes a
    # batch that is too long for one step in several.
    decode: Forward | None = None


def find_block(model: torch.nn.Module, layer: int) -> str:
    """The name of the module that holds that layer's experts. Engines rename a checkpoint's modules."""
    names: list[str] = [
        name
        for name, module in model.named_modules()
        if str(layer) in name.split(".")[:-1]
        and isinstance(getattr(module, "experts", None), torch.nn.Module)
    ]
    if not names:
        raise Undrivable(f"layer {layer} of its {type(model).__name__} has no block that holds the experts")
    return min(names, key=len)


def keep_only(model: torch.nn.Module, block: str) -> None:
    """Drops attention, embeddings and the other layers, so the checkpoint needs the block's tensors alone."""
    parent = model
    for step in block.split("."):
        for name, _ in list(parent.named_children()):
            if name != step:
                setattr(parent, name, torch.nn.Identity())
        parent = getattr(parent, step)


def hidden_states_of(result: torch.Tensor | Sequence[torch.Tensor]) -> torch.Tensor:
    """Some blocks also return their router's scores."""
    return result if isinstance(result, torch.Tensor) else result[0]
