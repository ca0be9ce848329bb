"""Builds and imports a C extension as Triton does at first use. A warm Triton cache would hide a failure."""

from __future__ import annotations

import importlib.util
import os
import pathlib
import shutil
import sysconfig
import tempfile

from ..runtime.protocol import Header
from .compiler import run_compiler

SOURCE = """#include <Python.h>
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "fmoe_trial", NULL, -1, NULL};
PyMODINIT_FUNC PyInit_fmoe_trial(void) { return PyModule_Create(&definition); }
"""


def python_headers() -> str:
    scheme = getattr(sysconfig, "get_default_scheme", lambda: "posix_prefix")()
    # Debian's default scheme points under /usr/local, where its headers are not.
    return sysconfig.get_paths("posix_prefix" if scheme == "posix_local" else scheme)["include"]


def probe(request: Header) -> Header:
    # Triton runs an empty CC too.
    compiler = os.environ.get("CC", shutil.which("gcc") or shutil.which("clang"))
    if not compiler:
        return {"works": False, "problem": "there is no C compiler" if compiler is None else "CC is empty"}
    with tempfile.TemporaryDirectory() as folder:
        source, library = pathlib.Path(folder, "trial.c"), pathlib.Path(folder, "fmoe_trial.so")
        source.write_text(SOURCE)
        command = [
            compiler,
            str(source),
            "-O3",
            "-shared",
            "-fPIC",
            "-o",
            str(library),
            f"-I{python_headers()}",
        ]
        if request["libcuda_folder"]:
            command += [f"-L{request['libcuda_folder']}", "-l:libcuda.so.1"]
        problem = run_compiler(command)
        spec = None if problem else importlib.util.spec_from_file_location("fmoe_trial", library)
        try:
            if spec:
                importlib.util.module_from_spec(spec)
        except ImportError as error:
            problem = str(error)
    return {
        "compiler": compiler,
        "works": problem is None,
        "problem": problem and problem.replace(folder, ""),
    }
