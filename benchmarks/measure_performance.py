"""Measures everything on the performance page in one run. A wrapper script may stand for a Python."""

from __future__ import annotations

import argparse
import pathlib
import shutil
import signal
import subprocess
import sys
import tempfile

from performance.doctor import CHECKS
from performance.processes import ROOT, Python
from performance.results import Results
from performance.run import PARTS, Run

ENGINES = ("vllm", "sglang", "freetoken")


def new_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("output", type=pathlib.Path, help="a JSON file; the parts that it has and this run lacks are kept")
    for engine in ENGINES:
        add(f"--{engine}", metavar="PYTHON", help="the Python that has this engine")
    add("--ggml-gpu", metavar="FOLDER", help="holds the libggml.so that is timed on the GPU")
    add("--ggml-cpu", metavar="FOLDER", help="holds the one for the CPU, best built for this processor")
    add(
        "--parts", nargs="+", choices=PARTS, help="in order, peers first; default: all that have their engine"
    )
    add("--warm", nargs="+", choices=PARTS, default=[], help="parts whose caches need no rehearsal")
    add("--prepare-seconds", type=float, metavar="N", help="then what is ready is timed; default: no limit")
    add("--wait-for", type=pathlib.Path, metavar="FILE", help="prepares until it exists, and only then times")
    add("--loaders", type=int, default=4, metavar="N", help="an engine's peers that get ready at a time")
    add("--command-seconds", type=float, metavar="N", help="ends a timed command that takes longer")
    add("--leave-out", action="append", default=[], metavar="GLOB", help="such as 'experts_*/vllm.emulation'")
    add("--allow-busy", action="store_true", help="measure beside other work on the GPU, as a trial")
    add("--program", default=str(ROOT / "build/bin/fmoe-doctor"))
    add("--backend", default="cuda", choices=("cuda", "hip", "cpu"))
    return parser


def pythons_of(options: argparse.Namespace, parser: argparse.ArgumentParser) -> dict[str, Python]:
    programs = {engine: getattr(options, engine) for engine in ENGINES if getattr(options, engine)}
    for folder in filter(None, (options.ggml_gpu, options.ggml_cpu)):
        if not pathlib.Path(folder, "libggml.so").exists():
            parser.error(f"{folder} has no libggml.so")
        # ggml is called from a Python that has torch, as every engine's does.
        programs.setdefault("ggml", next(iter(programs.values()), sys.executable))
    pythons = {}
    for engine, program in programs.items():
        try:
            pythons[engine] = Python.behind(program)
        except (OSError, ValueError, TypeError, subprocess.CalledProcessError) as error:
            parser.error(f"--{engine} {program} does not run as a Python: {error}")
    return pythons


def main() -> None:
    parser = new_parser()
    options = parser.parse_args()
    if options.loaders < 1:
        parser.error("--loaders must be at least 1")
    if min(options.prepare_seconds or 0, options.command_seconds or 0) < 0:
        parser.error("--prepare-seconds and --command-seconds cannot be negative")
    if not shutil.which(options.program):
        parser.error(f"{options.program} is no program; build it, or pass --program")
    pythons = pythons_of(options, parser)
    lacking = {name: one.engine for name, one in CHECKS.items() if one.engine and one.engine not in pythons}
    for part in lacking.keys() & (options.parts or ()):
        parser.error(f"the part {part} needs --{lacking[part]}")
    options.parts = options.parts or [part for part in PARTS if part not in lacking]
    logs = options.output.absolute().with_suffix(".logs")
    try:
        results = Results(options.output, options.allow_busy)
        logs.mkdir(exist_ok=True)
    except (OSError, ValueError) as error:
        parser.error(f"cannot add to {options.output}: {error}")
    # So that a run that is cut short ends its processes and removes its checkpoints.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with tempfile.TemporaryDirectory(prefix="fmoe-performance-") as scratch:
        Run(options, pythons, results, pathlib.Path(scratch), logs).measure()


if __name__ == "__main__":
    main()
