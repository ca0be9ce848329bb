"""Whether the installed Triton folds a comparison on a histogram. It needs no GPU and no torch."""

from __future__ import annotations

import contextlib
import importlib
import os
import pathlib
import re
import sys
import tempfile
from typing import Any, Iterator

from ..runtime.protocol import Header


def _compares(ir: str) -> bool:
    return re.search(r"cmpi\s+[su][gl][te]|cmpi\s+ne", ir) is not None


@contextlib.contextmanager
def fresh_kernels(request: Header) -> Iterator[Any]:
    with tempfile.TemporaryDirectory() as folder:
        # Neither an earlier build's cache nor the interpreter says anything about this compiler.
        os.environ.update(TRITON_CACHE_DIR=folder, TRITON_INTERPRET="0")
        # Triton reads a kernel's source from its file.
        pathlib.Path(folder, "fmoe_probe_kernels.py").write_text(
            request["modules"]["probes/triton_kernels.py"]
        )
        sys.path.append(folder)
        yield importlib.import_module("fmoe_probe_kernels")


def probe(request: Header) -> Header:
    name = request["target"]
    with fresh_kernels(request) as kernels:
        compiler = importlib.import_module("triton.compiler")
        describe = importlib.import_module("triton.backends.compiler").GPUTarget
        target = (
            describe("hip", name, 64 if name.startswith("gfx9") else 32)
            if name.startswith("gfx")
            else describe("cuda", int(name[3:]), 32)
        )
        subject, control = (
            compiler.compile(compiler.ASTSource(kernel, {"ids": "*i32", "marks": "*i32"}), target=target).asm
            for kernel in (kernels.mark_used_bins, kernels.mark_positive)
        )
        # Without this, a new spelling of the comparison would look like a fold.
        if not (_compares(subject["ttir"]) and _compares(control["ttgir"])):
            raise RuntimeError("this Triton writes comparisons in a way that the probe does not know")
        return {"folds": not _compares(subject["ttgir"])}
