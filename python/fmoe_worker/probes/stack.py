"""Imports the GPU packages as a server would, runs a Triton kernel, and sees which runtimes were loaded."""

from __future__ import annotations

import importlib
import importlib.util
import os
import re
from typing import Any, Iterable

from ..runtime.protocol import Header, describe
from .triton import fresh_kernels

# Those that load native code, and build nothing, on import.
MODULES = (
    "vllm._custom_ops",
    "sgl_kernel",
    "freetoken.moe.fused",
    "flashinfer",
    "deep_gemm",
    "mori",
    "transformer_engine.pytorch",
)
RUNTIME = re.compile(
    r"lib(cuda|cudart|cublas|nvrtc|amdhip64|hsa-runtime64)(?:-[0-9a-f]+)?\.so(?:\.(\d+))?[.\d]*"
)
# Each keeps its own streams and modules. Copies of CUDA's runtime share the driver's, and are common.
SINGLE = ("cuda", "amdhip64", "hsa-runtime64")


def runtime_facts(maps: Iterable[str]) -> Header:
    files: dict[str, dict[str, str]] = {}
    majors: dict[str, str] = {}
    for line in maps:
        fields = line.rstrip("\n").split(None, 5)
        found = RUNTIME.fullmatch(os.path.basename(fields[-1])) if len(fields) == 6 else None
        if found:
            # By inode, since two names may be one file.
            files.setdefault(found[1], {}).setdefault(f"{fields[3]} {fields[4]}", fields[5])
        if found and found[1] == "cudart" and found[2]:
            majors.setdefault(found[2], fields[5])
    facts: Header = {"runtimes": {f"lib{name}": sorted(paths.values()) for name, paths in files.items()}}
    for name in SINGLE:
        if len(files.get(name, ())) > 1:
            facts.setdefault("loaded_twice", " and ".join(sorted(files[name].values())))
    if len(majors) > 1:
        facts["cuda_majors"] = " and ".join(sorted(majors.values()))
    return facts


def _histogram_is_wrong(torch: Any, request: Header) -> bool:
    used = [bin for bin in range(32) if bin % 3]
    ids = torch.tensor([used[route % len(used)] for route in range(256)], dtype=torch.int32, device="cuda")
    marks = torch.full((32,), -1, dtype=torch.int32, device="cuda")
    with fresh_kernels(request) as kernels:
        kernels.mark_used_bins[(1,)](ids, marks)
        return bool(marks.tolist() != [bin if bin in used else -1 for bin in range(32)])


def probe(request: Header) -> Header:
    torch = importlib.import_module("torch")
    if "index" not in request:
        return {}
    torch.cuda.set_device(request["index"])
    # A second runtime does not know the first one's streams, and only the default one hides that.
    torch.cuda.set_stream(torch.cuda.Stream())
    facts: Header = {"imports": {}}
    for module in MODULES:
        try:
            if importlib.util.find_spec(module.split(".")[0]):
                importlib.import_module(module)
                facts["imports"][module] = "loaded"
        except Exception as error:
            facts["imports"][module] = describe(error)
    try:
        if importlib.util.find_spec("triton"):
            facts["histogram_wrong"] = _histogram_is_wrong(torch, request)
    except Exception as error:
        facts["triton_error"] = describe(error)
    with open("/proc/self/maps", errors="replace") as maps:
        return {**facts, **runtime_facts(maps)}
