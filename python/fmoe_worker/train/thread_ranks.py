"""Ranks with real collectives, as threads of this process on one device."""

from __future__ import annotations

import functools
import importlib
import os
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, Callable, TypeVar

import torch

Result = TypeVar("Result")


class ThreadRanks:
    """Only one rank runs at a time, and it gives way where it waits for the others.

    Loaders change process-wide settings, such as the default type, so they cannot run side by side. A process
    has one of these at most, since it replaces torch.distributed's world.
    """

    def __init__(self, count: int, device: torch.device) -> None:
        self.count = count
        self._turn = threading.Lock()
        self._threads = [ThreadPoolExecutor(1) for _ in range(count)]
        self._groups = groups = importlib.import_module(
            "torch.testing._internal.distributed.multi_threaded_pg"
        )
        groups.Collective.join = self._giving_way(groups.Collective.join)
        vars(groups)["_store_based_barrier"] = self._giving_way(groups._store_based_barrier)
        with torch.autograd.set_multithreading_enabled(True):  # Undoes the next line's change to this thread.
            groups._install_threaded_pg()
        torch._C._distributed_c10d._set_thread_isolation_mode(True)
        os.environ.update(WORLD_SIZE=str(count), LOCAL_RANK=str(device.index or 0))
        store = torch.distributed.HashStore()
        stream = torch.cuda.current_stream() if device.type == "cuda" else None

        def start(rank: int) -> None:
            if stream is not None:
                torch.cuda.set_device(device)
                torch.cuda.set_stream(stream)
            # Otherwise the ranks' backward passes would wait for each other on the device's one thread.
            torch.autograd.set_multithreading_enabled(False)
            torch.distributed.init_process_group("threaded", rank=rank, world_size=count, store=store)

        self.run(start)

    def _giving_way(self, blocking: Callable[..., Any]) -> Callable[..., Any]:
        def without_the_turn(*arguments: Any) -> Any:
            rank = int(os.environ["RANK"])
            self._turn.release()
            try:
                return blocking(*arguments)
            finally:
                self._take_turn(rank)

        return without_the_turn

    def _take_turn(self, rank: int) -> None:
        self._turn.acquire()
        os.environ["RANK"] = str(rank)

    def run(self, work: Callable[[int], Result]) -> list[Result]:
        """Raises the first error of any rank."""
        errors: list[Exception] = []
        self._groups.ProcessLocalGroup.reset()

        def as_rank(rank: int) -> Result:
            self._take_turn(rank)
            try:
                return work(rank)
            except Exception as error:
                errors.append(error)
                self._groups.ProcessLocalGroup.exception_handle(error)
                raise
            finally:
                self._turn.release()

        futures = [thread.submit(as_rank, rank) for rank, thread in enumerate(self._threads)]
        wait(futures)
        if errors:
            raise errors[0]
        return [future.result() for future in futures]


@functools.lru_cache(maxsize=None)
def thread_ranks(count: int, device: torch.device) -> ThreadRanks:
    return ThreadRanks(count, device)
