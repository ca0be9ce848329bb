"""Compiles and links one kernel for the GPU, as an engine does at first use."""

from __future__ import annotations

import pathlib
import tempfile

from ..runtime.protocol import Header
from .compiler import run_compiler

SOURCE = "__global__ void mark(int* flag) { *flag = 1; }\nvoid launch(int* flag) { mark<<<1, 1>>>(flag); }\n"


def probe(request: Header) -> Header:
    with tempfile.TemporaryDirectory() as folder:
        source = pathlib.Path(folder, "trial.cu")
        source.write_text(SOURCE)
        # Engines link the runtime that torch has loaded, wherever the toolkit keeps its own.
        options = [f"-arch={request['target']}", "-shared", "-Xcompiler", "-fPIC", "-cudart", "none"]
        problem = run_compiler([request["nvcc"], *options, str(source), "-o", f"{folder}/trial.so"])
    return {"works": problem is None, "problem": problem and problem.replace(folder, "")}
