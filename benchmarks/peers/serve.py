"""Answers performance/pool.py in lines of JSON. Tracebacks and the engine's own words go to stderr."""

from __future__ import annotations

import contextlib
import gc
import importlib
import json
import os
import sys
import time
import traceback
from typing import Any

import torch
from fmoe_worker.layer.block import Built, Refused, Undrivable
from fmoe_worker.layer.session import DEVICE_ERRORS
from fmoe_worker.runtime import triton_interpreter
from performance.pool import OUT_OF_MEMORY
from performance.shapes import Layer

from .expert import WrongOutput
from .imports import import_engine
from .packed_away import PackedAway
from .trial import Trial

SECONDS_TO_WAIT_FOR_ROOM = 15
# The most that a loader was seen to take: triton_kernels, as it repacks DS-FP4.
PEAK_BYTES_FOR_A_WEIGHT = 3.6


def _reason(error: BaseException) -> str:
    traceback.print_exc()
    while isinstance(error, Undrivable) and error.__cause__:
        error = error.__cause__
    text = next(iter(str(error).strip().splitlines()), "")
    return (
        text if isinstance(error, (Refused, Undrivable, WrongOutput)) else f"{type(error).__name__}: {text}"
    )


def _wait_for_room(layer: Layer) -> None:
    """Repacking takes several times a layer's memory, and other peers may be in the middle of theirs."""
    deadline = time.monotonic() + SECONDS_TO_WAIT_FOR_ROOM
    needed = PEAK_BYTES_FOR_A_WEIGHT * 3 * layer.experts * layer.hidden * layer.intermediate
    while torch.cuda.mem_get_info()[0] < needed and time.monotonic() < deadline:
        time.sleep(1)


class Peer:
    def __init__(self, engine: str, backend: str) -> None:
        self._engine, self._on_gpu = engine, backend != "cpu"
        self._device = torch.device("cuda:0" if self._on_gpu else "cpu")
        self._built = Built()
        self._trials: list[Trial] = []
        self._is_spent = False
        self._experts = 0
        self._packed_away: PackedAway | None = None

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        print(f"==== {request}", file=sys.stderr)
        try:
            reply = getattr(self, f"_{request['do']}")(request) or {}
        except Exception as error:
            reply = {"reason": _reason(error), "refused": isinstance(error, Refused)}
        if "reason" in reply:
            self._trials = []
            # The runtime may keep such an error, and give it to the next back end as its own.
            self._is_spent |= any(words in reply["reason"] for words in DEVICE_ERRORS)
        reply["spent"] = not self._free_memory() or self._is_spent
        built = self._built
        names = {"version": built.version, "backend": built.backend, "backends": built.backends}
        return {**reply, **names, "kernel": built.kernel, "inputs": built.inputs}

    def _free_memory(self) -> bool:
        """Every other peer is holding its weights too. False if an error has left the GPU unusable."""
        gc.collect()
        try:
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
                torch.cuda.empty_cache()
        except RuntimeError:
            return False
        return True

    def _open(self, _: dict[str, Any]) -> None:
        if os.environ.get("TRITON_INTERPRET") == "1":
            triton_interpreter.enable()
        self._built.version = import_engine(self._engine)
        # The engine's modules stay, so no collection need look through them.
        gc.freeze()

    def _load(self, job: dict[str, Any]) -> None:
        self._built = Built(self._built.version)
        # These leave their process in a state that no other peer should inherit.
        self._is_spent = job["kind"] != "layers"
        layer = Layer(**job["layer"])
        if self._on_gpu and not job["op"].startswith("cpu_"):
            torch.cuda.set_stream(torch.cuda.Stream(self._device))
            _wait_for_room(layer)
        job.update(engine=self._engine, layer=layer)
        self._experts = layer.experts
        load = importlib.import_module(f"{__package__}.{job['kind']}").load
        # A load that SGLang gave up leaves the model's type as the default.
        torch.set_default_dtype(torch.float32)
        self._trials = load(job, self._device, self._built)

    @torch.inference_mode()  # type: ignore[untyped-decorator]
    def _warm(self, _: dict[str, Any]) -> None:
        for index, trial in enumerate(self._trials):
            try:
                trial.warm()
            except Exception as error:
                # A back end that cannot take one token would only say the same of each size.
                if (index == 0 and "peer" not in trial.row) or OUT_OF_MEMORY in str(error):
                    raise
                trial.row["reason"] = _reason(error)
        self._packed_away = PackedAway(self._experts, self._device)

    @torch.inference_mode()  # type: ignore[untyped-decorator]
    def _time(self, _: dict[str, Any]) -> dict[str, Any]:
        assert self._packed_away
        self._packed_away.unpack()
        for trial in self._trials:
            try:
                if "reason" not in trial.row:
                    trial.row["microseconds"] = 1e6 * trial.seconds()
            except Exception as error:
                trial.row["reason"] = _reason(error)
        # It stays until every peer has had its turn, since a process that ends holds the GPU up.
        with contextlib.suppress(RuntimeError):
            self._packed_away = PackedAway(self._experts, self._device)
        return {"rows": [trial.row for trial in self._trials]}


if __name__ == "__main__":
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    os.environ["HF_HUB_OFFLINE"] = "1"
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    # Dozens of these processes share the cores, and idle threads would spin while another peer is timed.
    torch.set_num_threads(1)
    peer = Peer(**json.loads(sys.argv[1]))
    for line in sys.stdin:
        print(json.dumps(peer.answer(json.loads(line))), file=replies, flush=True)
    os._exit(0)
