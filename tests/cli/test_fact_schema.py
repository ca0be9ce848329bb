"""Real probes give only the facts of the schema, and between them every one."""

import json
import pathlib
import shutil

import fact_schema
import te_sources
import test_builder_trials
import test_extension_faults
import test_field_faults
import test_first_use_faults
import test_ggml_faults
import test_loader_faults
import test_requirements
from fault_pairs import toolkit
from staged_hosts import AMD, NODES, NVIDIA, PORT, SITE, package, probe, run_probe, stage
from test_behaviour import TORCH, TRITON, loading, stand_in_driver, try_driver, try_packages  # noqa: F401
from test_probe import RULE

TABLES = [
    test_field_faults,
    test_extension_faults,
    test_requirements,
    test_first_use_faults,
    test_ggml_faults,
    test_loader_faults,
]
# What no faulty host has.
FURNISHED = {
    **NVIDIA,
    **AMD,
    **toolkit("13.0.88"),
    f"{SITE}/torch/version.py": "__version__ = '2.11.0'\nhip = '7.2.1'\nrocm = '7.2.0'",
    f"{SITE}/triton-3.6.0.dist-info/direct_url.json": '{"dir_info": {"editable": true}}',
    f"{NODES}/1/properties": "gfx_target_version 90402\nwave_front_size 64",
    f"{PORT}/current_link_speed": "2.5 GT/s",
    f"{PORT}/max_link_speed": "16.0 GT/s",
    **package("transformer_engine_rocm", "2.14.0"),
    "proc/self/cgroup": pathlib.PurePath("cgroup"),
    "rules.json": json.dumps({**RULE, "for_each": "/nothing"}),
    **{
        f"{SITE}/{path}": text
        for path, text in {
            **te_sources.engine(te_sources.ROCM_2_14),
            **te_sources.bridge(te_sources.lookup()),
        }.items()
    },
}
# Enough of Triton for its two trials to end with an answer.
WORKING_TRITON = {
    f"{SITE}/triton/__init__.py": "import unittest.mock as m\n__version__ = '3.6.0'\njit = m.MagicMock()",
    f"{SITE}/triton/language.py": "",
    f"{SITE}/triton/backends/compiler.py": "GPUTarget = lambda *_: 0",
    f"{SITE}/triton/compiler.py": "class ASTSource:\n"
    "    asm = dict(ttir='cmpi sgt', ttgir='cmpi sgt')\n"
    "    __init__ = lambda *_: None\n"
    "compile = lambda source, target: source",
}
# These take ROCm's runtime, or a build with PTX.
NEED_GPU_CODE = {
    ("facts", path) for path in ("/hip/api_version", "/behaviour/hip_works", "/behaviour/illegal_instruction")
}


def staged_reports(doctor):
    # The last host of each rule, and one with a toolkit that its builders pass over.
    rows = {row[0]: row for row in (row for table in TABLES for row in table.FAULTS)}
    rows["elsewhere"] = next(row for row in test_first_use_faults.FAULTS if "export CUDA_HOME" in row[-1])
    for name, (_, host, fault, *_) in rows.items():
        yield run_probe(doctor, "--root", name, **stage(doctor.home / name, {**host, **fault}))
    yield run_probe(
        doctor, "--root", "all", "--rules", "all/rules.json", **stage(doctor.home / "all", FURNISHED)
    )
    yield probe(doctor, "unread", test_requirements.UNMET, "--python", "none")
    yield probe(doctor, "static", {**NVIDIA, "usr/bin/llama-server": ""})
    yield run_probe(
        doctor,
        "--root",
        "wsl",
        **stage(doctor.home / "wsl", {"dev/dxg": "", "opt/rocm/lib/libamdhip64.so.7": ""}),
    )


def tried_reports(doctor):
    def trial(files, *arguments, **variables):
        shutil.rmtree(doctor.home / "packages", ignore_errors=True)
        return try_packages(doctor, files, *arguments, **variables)

    yield try_driver(doctor, "pin-cap")
    yield try_driver(doctor, "peer-writes-hang", "--timeout", 1)
    runtimes = loading("a/libamdhip64.so.7", "b/libamdhip64.so", "libcudart.so.12", "libcudart.so.13")
    nvcc = {**package("flashinfer_python", "0.6.15"), "bin/nvcc": "#!/bin/sh\nkill $PPID"}
    yield trial(
        {**runtimes, **WORKING_TRITON, **nvcc}, "--target", "gfx942", CUDA_HOME=doctor.home / "packages"
    )
    yield trial(
        {**TORCH, **TRITON, f"{SITE}/mori/__init__.py": "raise OSError"}, "--target", "gfx942", CC="false"
    )
    yield trial({**TORCH, f"{SITE}/torch/__init__.py": "raise OSError"})
    yield trial(test_builder_trials.NO_NINJA, "--target", "sm_90")


def checked_reports(doctor):
    only = ("--level", "quick", "--device", 0, "--only", "moe_align/freetoken.*")
    stage(
        doctor.home / "dies", {**TORCH, f"{SITE}/freetoken/__init__.py": "import os\nos.kill(os.getpid(), 4)"}
    )
    yield doctor.report(*only, PYTHONPATH=doctor.home / "dies" / SITE, FMOE_NVRTC="none", expect=3)
    plugin = ("--plugin", doctor.libraries / "align.so", "--only", "moe_align/plugin.*,T=1,*")
    yield doctor.report("--backend", "cpu", "--python", "none", "--level", "quick", *plugin)
    yield doctor.report("status", "--engine", "llama_cpp", "--model", "mixtral-8x7b", expect=3)


def test_the_schema_has_no_line_that_no_probe_gives(doctor):
    reports = [*staged_reports(doctor), *tried_reports(doctor), *checked_reports(doctor)]
    used = set().union(*(fact_schema.lines_used(report["facts"]) for report in reports))
    unused = set(fact_schema.LINES.values()) - used - NEED_GPU_CODE
    assert not unused, " ".join(map(str, unused))
