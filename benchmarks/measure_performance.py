"""Measures everything on the performance page in one run. Start it with the Python that has the engines."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import pathlib
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any, Iterator

ROOT = pathlib.Path(__file__).resolve().parents[1]
OURS = ("--python", "none")
QUICK = ("--level", "quick")
SAMPLE_SECONDS = 0.2
SERVER = "import sys, torch; held = torch.ones(1, device='cuda'); print(flush=True); sys.stdin.read()"


def resident_mib(root: int) -> float:
    """Of a process and its descendants. Pages that they share count for each."""
    children: dict[int, list[int]] = {}
    pages = {}
    for path in pathlib.Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            fields = path.read_text().rpartition(")")[2].split()
            pages[int(path.parent.name)] = int(fields[21])
            children.setdefault(int(fields[1]), []).append(int(path.parent.name))
    family = [root]
    for pid in family:
        family += children.get(pid, [])
    return sum(pages.get(pid, 0) for pid in family) * os.sysconf("SC_PAGE_SIZE") / 2**20


@contextlib.contextmanager
def gpu_memory(result: dict[str, Any], backend: str) -> Iterator[None]:
    """Adds the first GPU's peak use, over what it held before."""
    if backend != "cuda" or not shutil.which("nvidia-smi"):
        yield
        return
    query = ["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    before = int(subprocess.check_output(query))
    with tempfile.TemporaryFile() as samples:
        with subprocess.Popen([*query, "--loop-ms=20"], stdout=samples) as sampler:
            try:
                yield
            finally:
                sampler.terminate()
        samples.seek(0)
        used = [int(word) for word in samples.read().split() if word.isdigit()]
    if used:
        result["gpu_mib"] = max(used) - before


class Doctor:
    """The executable, with a record and caches of its own."""

    def __init__(self, program: str, backend: str, folder: pathlib.Path) -> None:
        self.program, self.backend, self.folder = program, backend, folder
        self.caches = {
            name: folder / name for name in ("FMOE_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH")
        }
        self.variables: dict[str, Any] = {**os.environ, **self.caches, "FMOE_STATE_DIR": folder}

    def empty_caches(self, *names: str) -> None:
        for name in names or self.caches:
            shutil.rmtree(self.caches[name], ignore_errors=True)

    def start(self, *words: str) -> subprocess.Popen[bytes]:
        command = [self.program, *words, "--backend", self.backend]
        return subprocess.Popen(command, env=self.variables, stdout=subprocess.DEVNULL)

    def report(self, *words: str, memory: bool = False) -> tuple[dict[str, Any], Any]:
        path = self.folder / "report.json"
        path.unlink(missing_ok=True)
        result: dict[str, Any] = {"command": list(words)}
        start = time.monotonic()
        process = self.start(*words, "--json", str(path))
        while memory and process.poll() is None:
            result["host_mib"] = max(result.get("host_mib", 0), resident_mib(process.pid))
            time.sleep(SAMPLE_SECONDS)
        result.update(exit_code=process.wait(), seconds=time.monotonic() - start)
        if not path.exists():
            sys.exit(f"fmoe-doctor {' '.join(words)} exited {process.returncode} with no report")
        return result, json.loads(path.read_text())

    def check(self, *words: str, memory: bool = False) -> dict[str, Any]:
        on_gpu: dict[str, Any] = {}
        with gpu_memory(on_gpu, self.backend) if memory else contextlib.nullcontext():
            result, report = self.report("check", *words, memory=memory)
        engines = sorted({choice["engine"] for choice in report["selection"] if choice.get("engine")})
        results = sum(case["status"] != "skip" for case in report["cases"])
        return {**result, **on_gpu, "results": results, "engines": engines, "verdict": report["verdict"]}

    def median_time(self, *words: str) -> dict[str, Any]:
        times, codes = [], []
        for _ in range(21):
            start = time.monotonic()
            codes.append(self.start(*words).wait())
            times.append(time.monotonic() - start)
        return {"command": list(words), "exit_code": max(codes), "seconds": statistics.median(times)}


def beside_a_server(doctor: Doctor) -> Iterator[tuple[str, Any]]:
    with subprocess.Popen(
        [sys.executable, "-c", SERVER], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as server:
        if server.stdout and server.stdout.readline():
            busy = (*OURS, *QUICK, "--allow-busy")
            yield "context", doctor.check(*busy, "--only", "router/*", memory=True)
            yield "quick_busy", doctor.check(*busy, memory=True)


def measurements(doctor: Doctor, python: str) -> Iterator[tuple[str, Any]]:
    engines = ("--python", python)
    yield "quick_cold", doctor.check(*OURS, *QUICK)
    yield "quick_warm", doctor.check(*OURS, *QUICK)
    if doctor.backend == "cuda":
        yield from beside_a_server(doctor)
    # Our fallbacks would take most of the time, and no target is about them.
    fallbacks = ("--skip", "*/scalar/*", *(() if doctor.backend == "cpu" else ("--skip", "*/portable/*")))
    # It also builds the engines' own extensions and bytecode, which the targets leave out.
    run, timings = doctor.report("bench", *QUICK, *fallbacks, *engines)
    yield "bench", {**timings, **run}
    for command in ("status", "env"):
        yield command, doctor.median_time(command, *engines)
    if any(choice.get("engine") for choice in timings["selection"]):
        doctor.empty_caches("TRITON_CACHE_DIR")
        yield "standard_engines", doctor.check(*engines)
    doctor.empty_caches()
    # Sampling memory takes time, so it is done in the run with the longer target.
    yield "standard_cold", doctor.check(*OURS, memory=True)
    yield "standard_warm", doctor.check(*OURS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=pathlib.Path, help="a JSON file, rewritten after each measurement")
    parser.add_argument("--program", default=str(ROOT / "build/bin/fmoe-doctor"))
    parser.add_argument("--backend", default="cuda", choices=("cuda", "hip", "cpu"))
    parser.add_argument("--python", default=sys.executable, help="the engines' interpreter, or none")
    options = parser.parse_args()
    if not shutil.which(options.program):
        parser.error(f"{options.program} is no program; build it, or pass --program")
    if not os.access(options.output.parent, os.W_OK) or options.output.is_dir():
        parser.error(f"cannot write {options.output}")
    lines = pathlib.Path("/proc/cpuinfo").read_text().splitlines()
    processor = next((line.partition(": ")[2] for line in lines if line.startswith("model name")), "unknown")
    results: dict[str, Any] = {"host": {"processor": processor, "cores": len(os.sched_getaffinity(0))}}
    with tempfile.TemporaryDirectory() as folder:
        doctor = Doctor(options.program, options.backend, pathlib.Path(folder))
        for name, result in measurements(doctor, options.python):
            results[name] = result
            options.output.write_text(json.dumps(results, indent=1) + "\n")
            print(f"{name}: {result['seconds']:.3f} s, exit {result['exit_code']}", file=sys.stderr)
            if result.get("verdict") == "unverified" and not result.get("results", result.get("benchmarks")):
                sys.exit(f"nothing ran on the {options.backend} back end; `fmoe-doctor probe` says why")


if __name__ == "__main__":
    main()
