"""Probes real environments on staged healthy hosts. An error, an untrue warning or a slow probe fails."""

from __future__ import annotations

import argparse
import json
import os
import pathlib
import resource
import subprocess
import sys
import tempfile
import time
from typing import Any, Iterator

from fault_pairs import TOOLKIT, chip, toolkit
from staged_hosts import LIB, NVIDIA, driver, stage

GPUS = {"H100": ("0x2330", "sm_90"), "B200": ("0x2901", "sm_100"), "RTX 5090": ("0x2b85", "sm_120")}
# The first driver for CUDA 13, which most hosts have, and the one that vLLM 0.36's PTX needs.
COMMON_DRIVER, NEW_DRIVER = "580.126.09", "595.45.04"
MOST_SECONDS = 0.5
RUNS = 5


def healthy_host(device: str, driver_version: str, python: str) -> dict[str, Any]:
    """With this machine's glibc, libstdc++ and zlib, so that the packages' symbol versions meet real ones."""
    real = ("libc.so.6", "libm.so.6", "libstdc++.so.6", "libgcc_s.so.1", "libz.so.1")
    headers = ("cuda_runtime.h", "curand_kernel.h")
    return {
        **{name: content for name, content in NVIDIA.items() if "venv" not in f"{name} {content}"},
        **driver(driver_version),
        **chip(device),
        **toolkit("13.0.88"),
        **{f"{TOOLKIT}/include/{name}": "" for name in headers},
        **{f"{LIB}/{name}": pathlib.Path("/", LIB, name).read_bytes() for name in real},
        f"usr/include/{python}/Python.h": "",
        "usr/bin/g++": "",
        "home/user/.profile": "",
        "$HOME": "/home/user",
    }


def timed_probe(command: list[Any], variables: dict[str, str] | None) -> tuple[Any, float, float]:
    """The report, the seconds that it took, and those of processor time."""

    def processor_seconds() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    wall, processor = time.monotonic(), processor_seconds()
    done = subprocess.run([*command, "--json", "-"], env=variables, capture_output=True)
    return json.loads(done.stdout), time.monotonic() - wall, processor_seconds() - processor


def alarms_in(report: Any, true_warnings: tuple[str, ...] = ()) -> Iterator[str]:
    for found in report["findings"]:
        print(f"    {found['severity']} {found['id']}: {found['message']}")
        if found["severity"] == "error" or (
            found["severity"] == "warning" and found["id"] not in true_warnings
        ):
            yield found["id"]


def faults_on_staged_hosts(doctor: str, environment: pathlib.Path) -> Iterator[str]:
    (site,) = environment.glob("lib/python3*/site-packages")
    for gpu, (device, target) in GPUS.items():
        for version in (COMMON_DRIVER, NEW_DRIVER):
            with tempfile.TemporaryDirectory() as folder:
                root = pathlib.Path(folder, "host")
                variables = stage(root, healthy_host(device, version, site.parent.name))
                variables["PATH"] += f":{environment.absolute()}/bin"
                command = [doctor, "probe", "--root", root, "--site-packages", site]
                # The quickest, since the first reads from the disk and any may be held up by other work.
                runs = [timed_probe(command, variables) for _ in range(RUNS)]
            report, wall, processor = min(runs, key=lambda run: run[1])
            facts = report["facts"]
            engine = f"{environment.name} {facts['packages'][environment.name]['version']}"
            where = f"{engine} on {gpu}, driver {version}"
            print(f"{where}: {wall:.2f} s, {processor:.2f} s of processor time")
            # It is true only of a driver that is older than the wheel's compiler.
            true_warnings = ("ptx-newer-than-driver",) if version == COMMON_DRIVER else ()
            yield from (f"{where}: {name}" for name in alarms_in(report, true_warnings))
            if [one["name"] for one in facts["targets"]] != [target] or "unmet" not in facts["requirements"]:
                yield f"{where}: the GPU or the requirements were not read"
            # With more work than processors, the clock counts the wait for other programs' turns.
            seconds = min(wall, processor) if os.getloadavg()[0] > len(os.sched_getaffinity(0)) else wall
            if seconds >= MOST_SECONDS:
                yield f"{where}: it took {seconds:.2f} s"


def faults_of_builders(doctor: str, environment: pathlib.Path) -> Iterator[str]:
    for _, target in GPUS.values():
        command = [doctor, "probe", "--behaviour", "--target", target, "--python", environment / "bin/python"]
        report, wall, _ = timed_probe(command, None)
        builders = report["facts"]["behaviour"]["builders"]
        print(f"{environment.name} for {target}: {', '.join(one['name'] for one in builders)}, {wall:.0f} s")
        if not builders:
            yield f"{environment.name}: no builder was tried"
        yield from (f"{environment.name}: {one}" for one in builders if not one.get("works"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--builders", action="store_true", help="also compile with each builder")
    parser.add_argument("doctor")
    parser.add_argument("environments", nargs="+", type=pathlib.Path, help="each named as its engine is")
    arguments = parser.parse_args()
    checks = [faults_on_staged_hosts, *([faults_of_builders] if arguments.builders else [])]
    faults = [
        fault for check in checks for one in arguments.environments for fault in check(arguments.doctor, one)
    ]
    for fault in faults:
        print(f"FAILED {fault}")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
