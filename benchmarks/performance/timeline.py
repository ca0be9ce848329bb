"""Where a check's time went: its processes, as /proc shows them, and the seconds that its report gives."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import itertools
import os
import pathlib
import threading
import time
from typing import Any, Iterator, Sequence

SAMPLE_SECONDS = 0.25
TICK_SECONDS = 1 / os.sysconf("SC_CLK_TCK")
# The doctor's workers and sessions name themselves so, after what they are at.
NAMED = "fmoe:"
SLOWEST_CASES = 15
# Leaves out the shells and small steps of a compiler.
LEAST_CORE_SECONDS = 0.3


@dataclasses.dataclass(frozen=True)
class Sample:
    seconds: float
    activity: str
    processor_seconds: float


def _stat(folder: str | pathlib.Path) -> tuple[str, int, int]:
    """The name, the parent, and the ticks that it has used."""
    start, _, rest = pathlib.Path(folder, "stat").read_text(errors="replace").rpartition(") ")
    fields = rest.split()
    return start.partition("(")[2], int(fields[1]), int(fields[11]) + int(fields[12])


def _busy_seconds() -> float:
    with open("/proc/stat") as file:
        user, nice, system = map(int, file.readline().split()[1:4])
    return (user + nice + system) * TICK_SECONDS


class Timeline:
    def __init__(self) -> None:
        self._start = time.monotonic()
        self._processes: dict[tuple[int, int], list[Sample]] = collections.defaultdict(list)
        self._host: list[Sample] = []
        self._ticks_of_thread: dict[str, int] = {}
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def watching(self, pid: int) -> Iterator[None]:
        """That process and its descendants."""
        ended = threading.Event()

        def watch() -> None:
            while not ended.wait(SAMPLE_SECONDS):
                with self._lock:
                    self._sample(pid)

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            ended.set()

    def _sample(self, root: int) -> None:
        now = time.monotonic() - self._start
        self._host.append(Sample(now, "", _busy_seconds()))
        children = collections.defaultdict(list)
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with contextlib.suppress(OSError, IndexError):
                name, parent, ticks = _stat(f"/proc/{pid}")
                children[0 if pid == root else parent or -1].append((pid, name, ticks))
        parents = [0]
        for parent in parents:
            for pid, name, ticks in children[parent]:
                parents.append(pid)
                with contextlib.suppress(OSError):
                    activity = self._sessions_at_work(pid) if name == "fmoe-doctor" and parent else name
                    self._processes[pid, parent].append(Sample(now, activity, ticks * TICK_SECONDS))

    def _sessions_at_work(self, pid: int) -> str:
        kinds = set()
        for thread in pathlib.Path(f"/proc/{pid}/task").iterdir():
            with contextlib.suppress(OSError, IndexError):
                name, _, ticks = _stat(thread)
                if name.startswith(NAMED) and ticks > self._ticks_of_thread.get(thread.name, 0):
                    kinds.add(name[len(NAMED) :].partition("_")[0])
                self._ticks_of_thread[thread.name] = ticks
        return NAMED + "+".join(sorted(kinds))

    def text(self, cases: Sequence[dict[str, Any]]) -> str:
        with self._lock:
            lines = [f"Busy cores in each second: {_cores_by_second(self._host)}", ""]
            for (pid, parent), samples in self._processes.items():
                if samples[-1].processor_seconds >= LEAST_CORE_SECONDS or NAMED in samples[-1].activity:
                    lines += _describe_process(f"{pid}, child of {parent}" if parent else str(pid), samples)
        return "\n".join([*lines, "", *_describe_cases(cases), ""])


def _cores_by_second(samples: Sequence[Sample]) -> str:
    each_second = [next(some) for _, some in itertools.groupby(samples, lambda sample: int(sample.seconds))]
    return " ".join(
        f"{(end.processor_seconds - start.processor_seconds) / (end.seconds - start.seconds):.1f}"
        for start, end in zip(each_second, each_second[1:])
    )


def _describe_process(who: str, samples: Sequence[Sample]) -> list[str]:
    first, last = samples[0], samples[-1]
    stages, used = [], 0.0
    for activity, group in itertools.groupby(samples, lambda sample: sample.activity):
        *_, end = stage = list(group)
        name = activity.replace(NAMED, "") or "other"
        stages.append(f"{stage[0].seconds:.1f} {name} ({end.processor_seconds - used:.1f})")
        used = end.processor_seconds
    lines = [f"{who}: {first.seconds:.1f} to {last.seconds:.1f} s, {used:.1f} s of a core"]
    lines.append(f"  from, at (core-seconds): {', '.join(stages)}")
    if cores := _cores_by_second(samples):
        lines.append(f"  cores in each second: {cores}")
    return lines


def _describe_cases(cases: Sequence[dict[str, Any]]) -> list[str]:
    groups = collections.defaultdict(list)
    for case in cases:
        op, impl, _, parameters = case["id"].split("/", 3)
        groups[f"{op}/{impl}{', compiled' * ('compiled=' in parameters)}"].append(case)
    totals = [
        (sum(one["seconds"] for one in some), len(some), sum(one["calls"] for one in some), name)
        for name, some in groups.items()
    ]
    slowest = sorted(cases, key=lambda case: -case["seconds"])[:SLOWEST_CASES]
    return [
        "Seconds, results and calls. Lanes run side by side, and a case's seconds include its waits.",
        *("{:8.2f} {:6} {:7} {}".format(*total) for total in sorted(totals, reverse=True)),
        "",
        *(f"{case['seconds']:8.2f} {case['id']}" for case in slowest),
    ]
