"""Each first-use builder's trial, on stand-ins. scripts/real-environments has the real ones."""

import shutil
import sys

import pytest
from staged_hosts import SITE, run_probe, stage, torch
from test_behaviour import TORCH, TRITON, try_packages

# It keeps its arguments, and fails as a build tool does: with its command first, and a summary last.
COMPILER = """#!/bin/sh
echo "$@" >> "$HOME/compiled"
[ -z "$BROKEN" ] && exit
printf '%s\\n' "[1/2] $0 -Werror" 'crt/host_config.h:1:2: error: planted' 'ninja: build stopped.'
exit 1"""
BUILD = """import os, subprocess
def compile(*arguments):
    done = subprocess.run([os.environ["CUDA_HOME"] + "/bin/nvcc", *arguments], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError("Error building: " + done.stdout)
"""


def module(name, source=""):
    return {f"{SITE}/{name.split('/')[0]}/__init__.py": "", f"{SITE}/{name}.py": source}


CUDA = {**TORCH, "bin/nvcc": COMPILER, "bin/hipcc": COMPILER}
FLASHINFER = {
    **CUDA,
    **module(
        "flashinfer/jit/core",
        f"""{BUILD}
class gen_jit_spec:
    def __init__(self, name, sources):
        self.source = sources[0].read_text()
    def write_ninja(self):
        pass
    def build(self, verbose):
        assert os.environ["FLASHINFER_WORKSPACE_BASE"] != os.environ["HOME"]
        assert "curand_kernel.h" in self.source
        compile(os.environ["FLASHINFER_CUDA_ARCH_LIST"])""",
    ),
}
TVM_FFI = module(
    "tvm_ffi/cpp",
    f"{BUILD}def build_inline(name, **options):\n    compile(os.environ['TVM_FFI_CUDA_ARCH_LIST'])",
)
SGLANG_TOOLCHAIN = module(
    "sglang/kernels/jit/utils/compile/toolchain",
    """import os
compilers = lambda: [os.environ["CUDA_HOME"] + "/bin/nvcc"] * 2
base_cuda_flags = base_include_paths = list
base_link_flags = lambda with_device: ["-lcudart"]""",
)
TORCH_BUILDER = {
    f"{SITE}/torch/utils/cpp_extension.py": f"""{BUILD}
CUDA_HOME = os.environ["CUDA_HOME"]
def load(name, sources, **options):
    compile(os.environ["TORCH_CUDA_ARCH_LIST"])"""
}
ROCM = {**CUDA, **torch(hip="7.2.1"), "bin/rocminfo": ""}
AITER = {
    **ROCM,
    **module("aiter/jit/utils/cpp_extension", "import os\nROCM_HOME = os.environ['CUDA_HOME']"),
    **module(
        "aiter/jit/core",
        f"""{BUILD}
def build_module(md_name, srcs, third_party, torch_exclude, hipify=False):
    assert srcs[0].startswith(os.environ["AITER_JIT_DIR"]) and (third_party, torch_exclude) == ([], False)
    try:
        compile(os.environ["GPU_ARCHS"])
    except RuntimeError:
        raise SystemExit("build failed")""",
    ),
}
TORCH_ON_ROCM = {
    **ROCM,
    **{
        path: source.replace("\nCUDA_HOME", "\nROCM_HOME").replace(
            "TORCH_CUDA_ARCH_LIST", "PYTORCH_ROCM_ARCH"
        )
        for path, source in TORCH_BUILDER.items()
    },
}
HIP_HELPER = f"{SITE}/triton/backends/amd"
TRITON_ON_ROCM = {
    **ROCM,
    **TRITON,
    f"{HIP_HELPER}/driver.c": "#include <hip_trial.h>",
    f"{HIP_HELPER}/include/hip_trial.h": "int runtime;",
    f"{HIP_HELPER}/driver.py": """import os
def _get_path_to_hip_runtime_dylib():
    if "BROKEN" in os.environ:
        raise RuntimeError("cannot locate libamdhip64.so")""",
}
DEEP_GEMM = {**CUDA, **module("deep_gemm/__init__")}

# The builder, its packages, the target, and what its compiler must be given.
BUILDERS = [
    ("FlashInfer", FLASHINFER, "sm_120", "12.0"),
    ("FreeToken", {**CUDA, **TVM_FFI, **module("freetoken/__init__")}, "sm_90", "9.0"),
    ("SGLang", {**CUDA, **TVM_FFI, **module("sglang/__init__")}, "sm_100", "10.0"),
    ("SGLang", {**CUDA, **TVM_FFI, **SGLANG_TOOLCHAIN}, "sm_90", "-lcudart"),
    ("DeepGEMM", DEEP_GEMM, "sm_90", "-arch=sm_90a"),
    ("AITER", AITER, "gfx942", "gfx942"),
    ("torch", TORCH_ON_ROCM, "gfx1201", "gfx1201"),
    ("torch", {**CUDA, **TORCH_BUILDER}, "sm_89", "8.9"),
]


def try_builders(doctor, files, target, **variables):
    variables = {"CUDA_HOME": doctor.home / "packages", **variables}
    report = try_packages(doctor, files, "--target", target, **variables)
    found = [one for one in report["findings"] if one["id"] in ("builder-fails", "builder-untried")]
    return report["facts"]["behaviour"]["builders"], found


@pytest.mark.parametrize(("name", "files", "target", "given"), BUILDERS, ids=[row[0] for row in BUILDERS])
def test_a_builder_compiles_for_the_target(doctor, name, files, target, given):
    assert try_builders(doctor, files, target) == ([{"name": name, "target": target, "works": True}], [])
    assert given in (doctor.home / "compiled").read_text().split()


@pytest.mark.parametrize(
    ("name", "files", "target"), [row[:3] for row in BUILDERS], ids=[row[0] for row in BUILDERS]
)
def test_a_builder_that_fails_gives_its_compilers_complaint(doctor, name, files, target):
    _, (found,) = try_builders(doctor, files, target, BROKEN=1)
    assert (found["id"], found["severity"]) == ("builder-fails", "note" if name == "torch" else "warning")
    assert found["message"].startswith(name) and found["message"].endswith("error: planted")


def flashinfer_that_runs(statement):
    source = f"import subprocess\ndef gen_jit_spec(*_):\n    {statement}"
    return {**FLASHINFER, **module("flashinfer/jit/core", source)}


NO_NINJA = flashinfer_that_runs("subprocess.run(['ninja'], env={'PATH': '/nowhere'})")


@pytest.mark.parametrize(
    ("files", "fix"),
    [
        (NO_NINJA, "install ninja"),
        (flashinfer_that_runs("raise RuntimeError(subprocess.getoutput('c++-0'))"), "Install c++-0,"),
        (flashinfer_that_runs("raise RuntimeError(subprocess.getoutput('/nope/bin/nvcc'))"), "CUDA_HOME"),
        (flashinfer_that_runs("raise OSError('fatal error: a.h: No such file or directory')"), "CUDA_HOME"),
    ],
)
def test_only_a_fault_of_the_toolkit_is_told_to_change_it(doctor, files, fix):
    _, (found,) = try_builders(doctor, files, "sm_90")
    assert fix in found["fix"]
    assert ("CUDA_HOME" in found["fix"]) == (fix == "CUDA_HOME")


@pytest.mark.skipif(shutil.which("rocminfo") is not None, reason="this machine has rocminfo")
def test_aiter_needs_rocminfo_to_find_its_target(doctor):
    _, (found,) = try_builders(doctor, {**AITER, "bin/rocminfo": None}, "gfx942")
    assert "Install rocminfo" in found["fix"]


def test_aiter_builds_for_the_targets_that_are_listed(doctor):
    assert try_builders(doctor, {**AITER, "bin/rocminfo": None}, "gfx942", GPU_ARCHS="gfx950")[1] == []
    assert (doctor.home / "compiled").read_text().split() == ["gfx950"]


@pytest.mark.parametrize(
    ("change", "variables", "problem"),
    [
        ({}, {}, None),
        ({}, {"BROKEN": 1}, "cannot locate libamdhip64.so"),
        ({f"{HIP_HELPER}/include/hip_trial.h": None}, {}, "hip_trial.h: No such file"),
    ],
)
def test_triton_on_rocm_needs_the_runtime_and_its_headers(doctor, change, variables, problem):
    (tried,), found = try_builders(doctor, {**TRITON_ON_ROCM, **change}, "gfx942", **variables)
    assert (tried["name"], tried["works"]) == ("Triton", not problem)
    assert [problem in one["message"] and "ROCM_PATH" not in one["fix"] for one in found] == [True] * bool(
        problem
    )


def test_c_is_not_said_to_build_under_an_empty_cc(doctor):
    facts = try_packages(doctor, {**TORCH, **TRITON}, CC="")["facts"]
    assert "c_compiler" not in facts["behaviour"]
    assert facts["toolchain"]["c_compiler_without_cc"]


def test_a_builder_with_another_signature_is_neither_a_pass_nor_an_alarm(doctor):
    files = {**FLASHINFER, **module("flashinfer/jit/core", "gen_jit_spec = lambda: 0")}
    (tried,), (found,) = try_builders(doctor, files, "sm_90")
    assert (found["id"], found["severity"], "works" in tried) == ("builder-untried", "note", False)


@pytest.mark.parametrize(
    ("files", "target", "variables"),
    [
        ({**FLASHINFER, **module("flashinfer_jit_cache/__init__")}, "sm_90", {}),
        (FLASHINFER, "sm_90", {"FLASHINFER_DISABLE_JIT": 1}),
        (DEEP_GEMM, "sm_89", {}),
        ({**DEEP_GEMM, **TORCH_BUILDER, "bin/nvcc": None}, "sm_90", {}),
    ],
)
def test_a_builder_with_no_work_here_is_left_alone(doctor, files, target, variables):
    assert try_builders(doctor, files, target, BROKEN=1, **variables) == ([], [])


def test_a_hidden_copys_builder_is_not_the_imported_ones(doctor):
    hidden = {name.replace(SITE, "later"): text for name, text in {**TORCH, **TORCH_BUILDER}.items()}
    stage(doctor.home / "packages", {**TORCH, **hidden})
    path = f"{doctor.home / 'packages' / SITE}:{doctor.home / 'packages/later'}"
    report = run_probe(
        doctor, "--behaviour", "--target", "sm_90", "--python", sys.executable, PYTHONPATH=path
    )
    assert report["facts"]["behaviour"]["builders"] == []
