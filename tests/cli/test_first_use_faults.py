"""Each fault that stops a build at first use, beside its nearest healthy host."""

import pytest
from fault_pairs import CUDA_12, TOOLKIT, assert_one_root_cause, assert_snapshot_agrees, chip, toolkit
from staged_hosts import AMD, NVIDIA, SITE
from stub_libraries import offload_bundle, shared_object


def modules(*names):
    return {f"{SITE}/{name}/__init__.py": "" for name in names}


def whole_toolkit(version):
    headers = {f"{TOOLKIT}/include/{name}": "" for name in ("cuda_runtime.h", "curand_kernel.h")}
    return {**toolkit(version), **headers, "usr/bin/g++": "", "usr/bin/ninja": ""}


BUILDS = {**NVIDIA, **whole_toolkit("13.0.88")}
FLASHINFER = {**BUILDS, **modules("flashinfer")}
NO_CURAND = {f"{TOOLKIT}/include/curand_kernel.h": None}
WHEEL_FALLBACK = {f"{SITE}/sglang/kernels/jit/utils/compile/toolchain.py": "_pip_cuda_home()"}

AT_HOME = {**FLASHINFER, "$HOME": "/home/u"}
ENTRY = "home/u/.triton/cache/KEY"
ROUTE = {f"{ENTRY}/route.json": '{"triton_version": "3.6.0"}', f"{ENTRY}/route.cubin": "ELF"}
LIBRARY = shared_object()
FUSED_MOE = "ws/.cache/flashinfer/0.6.6/90a/cached_ops/fused_moe/fused_moe.so"
CUBINS = {**AT_HOME, **modules("flashinfer_cubin"), f"{SITE}/flashinfer_cubin/cubins": ""}
VLLM_TABLE = {
    **modules("vllm"),
    f"{SITE}/vllm/envs.py": """{
    "VLLM_USE_DEEP_GEMM": lambda: bool(
        int(os.getenv("VLLM_USE_DEEP_GEMM", "1"))
    ),
    "VLLM_LENIENT": lambda: int(os.getenv("VLLM_LENIENT", "1")) if is_number() else 0,
}""",
}
AITER = {**AMD, **modules("aiter")}
AITER_JIT = f"{SITE}/aiter/jit"
FOR_GFX942 = shared_object(offload_bundle("gfx942"))

# The finding, the host, its fault, the nearest healthy change, and what the finding must say.
FAULTS = [
    *(
        (
            "builder-finds-no-nvcc",
            NVIDIA,
            modules(*needs),
            {**modules(*needs), **spared},
            "Install the CUDA 13.0 toolkit",
        )
        for needs, spared in [
            (["flashinfer"], modules("flashinfer_jit_cache")),
            (["freetoken", "tvm_ffi"], whole_toolkit("13.0.88")),
            (["sglang", "tvm_ffi"], WHEEL_FALLBACK),
        ]
    ),
    ("builder-finds-no-nvcc", FLASHINFER, {"$CUDA_PATH": ""}, {"$CUDA_HOME": ""}, "chosen by CUDA_PATH"),
    (
        "builder-finds-no-nvcc",
        {**BUILDS, **modules("deep_gemm")},
        {"$CUDA_HOME": f"/{TOOLKIT}/bin"},
        {"$CUDA_HOME": f"/{TOOLKIT}/"},
        f"export CUDA_HOME=/{TOOLKIT}",
    ),
    *(
        ("builder-lacks-header", {**FLASHINFER, **NO_CURAND}, {}, healthy, "curand_kernel.h")
        for healthy in [
            {f"{TOOLKIT}/targets/x86_64-linux/include/curand_kernel.h": ""},
            {"more/curand_kernel.h": "", "$CPATH": "/more"},
            {"more/curand_kernel.h": "", "$NVCC_APPEND_FLAGS": "-O2 -I/more"},
        ]
    ),
    (
        "builder-lacks-program",
        {**FLASHINFER, "usr/bin/ninja": None},
        {},
        {"venv/bin/ninja": ""},
        "pip install ninja",
    ),
    ("builder-lacks-program", FLASHINFER, {"$CXX": "g++-15"}, {"$CXX": "/usr/bin/g++"}, "$CXX"),
    (
        "nvcc-too-old",
        {**CUDA_12, **modules("freetoken", "tvm_ffi"), **whole_toolkit("12.4.131")},
        chip("0x2c05"),
        {},
        "12.8 or later for sm_120",
    ),
    (
        "nvcc-too-old",
        {**CUDA_12, **modules("deep_gemm"), **whole_toolkit("12.1.105")},
        {},
        chip("0x26b9"),
        "DeepGEMM needs nvcc 12.3",
    ),
    *(
        (
            "nvcc-too-old",
            {**CUDA_12, **modules(folder), **whole_toolkit("12.8.93")},
            {f"{SITE}/{folder}/{marker}": LIBRARY},
            {},
            "DeepGEMM needs nvcc 12.9",
        )
        for folder, marker in [
            ("deep_gemm", "include/deep_jit/jit.hpp"),
            ("vllm/third_party/deep_gemm", "_C_extension.abi3.so"),
        ]
    ),
    *(
        (
            "cache-for-other-gpu",
            {**AITER, "$AITER_JIT_DIR": "/shared", "shared/module_moe.so": FOR_GFX942},
            {},
            healthy,
            "/shared/module_moe.so is built for gfx942, and AITER would load it on gfx1201",
        )
        for healthy in [
            {"shared/module_moe.so": shared_object(offload_bundle("gfx942", "gfx1201"))},
            {"shared/module_moe.so": LIBRARY},
            {f"{AITER_JIT}/core.py": "built = _so_offload_archs(path)"},
        ]
    ),
    (
        "cache-for-other-gpu",
        {
            **AITER,
            f"{AITER_JIT}/module_moe.so": FOR_GFX942,
            f"{AITER_JIT}/module_norm.so": shared_object(offload_bundle("gfx1201")),
        },
        {f"{AITER_JIT}/build/module_moe/build.ninja": ""},
        {},
        "AITER_JIT_DIR",
    ),
    *(
        (
            "cache-entry-damaged",
            {**AT_HOME, **ROUTE, f"{ENTRY}/__grp__route.json": '{"child'},
            {},
            healthy,
            f"rm -r /{ENTRY}",
        )
        for healthy in [
            {f"{ENTRY}/__grp__route.json": "{}"},
            {f"{ENTRY}/route.json": '{"triton_version": "3.5.1"}'},
            {f"{SITE}/triton/runtime/cache.py": "# exit on corrupted cache."},
            {"$TRITON_HOME": "/tmp"},
        ]
    ),
    (
        "cache-entry-damaged",
        {**AT_HOME, **ROUTE},
        {f"{ENTRY}/route.cubin": "\0\0"},
        {},
        "route.cubin is empty",
    ),
    (
        "cache-entry-damaged",
        {**AT_HOME, "$FLASHINFER_WORKSPACE_BASE": "/ws"},
        {FUSED_MOE: LIBRARY[:-100]},
        {FUSED_MOE: LIBRARY},
        "FlashInfer takes it",
    ),
    # No permission refuses root, but nobody can write inside a file.
    (
        "cache-unwritable",
        AT_HOME,
        {"home/u/.triton": ""},
        {"home/u/.triton": "", "$TRITON_CACHE_DIR": "/t"},
        "TRITON_CACHE_DIR",
    ),
    ("cache-unwritable", CUBINS, chip("0x2901"), {}, "flashinfer_cubin/cubins"),
    (
        "cache-locked",
        {**AT_HOME, "home/u/.cache/torch_extensions/py312_cu130/gguf/lock": ""},
        {},
        {f"{SITE}/torch/utils/cpp_extension.py": "with FileLock(path):"},
        "gguf/lock",
    ),
    (
        "cache-locked",
        {**AMD, **modules("aiter")},
        {f"{SITE}/aiter/jit/build/lock_module_moe": ""},
        {},
        "AITER waits",
    ),
    *(
        (
            "variable-stops-driver",
            AMD,
            {"$HSA_OVERRIDE_GFX_VERSION": value},
            {"$HSA_OVERRIDE_GFX_VERSION": "12.0.1"},
            f"is '{value}'",
        )
        for value in ("", "gfx1201", "12.0", "12.0.1 ", "1201.0.0")
    ),
    *(
        ("variable-malformed", host, {f"${name}": bad}, {f"${name}": good}, says)
        for host, name, bad, good, says in [
            (AMD, "ROCM_PATH", ":/usr", "/usr", "no such folder"),
            (NVIDIA, "CUDA_DEVICE_ORDER", "PCI_BUS", "PCI_BUS_ID", "FASTEST_FIRST"),
            (NVIDIA, "TRITON_CACHE_DIR", "", "/tmp", "no folder"),
            (FLASHINFER, "FLASHINFER_CUDA_ARCH_LIST", "8.0;9.0", "8.0 9.0a", "spaces between"),
            (FLASHINFER, "FLASHINFER_CUDA_ARCH_LIST", "8.0 10.0a", "9.0", "no code for sm_90"),
            (
                {**BUILDS, **modules("freetoken", "tvm_ffi")},
                "TVM_FFI_CUDA_ARCH_LIST",
                "12.0",
                "8.9",
                "no code for sm_90",
            ),
            ({**BUILDS, **modules("freetoken", "tvm_ffi")}, "MAX_JOBS", "", "4", "ninja"),
            ({**NVIDIA, **VLLM_TABLE, "$VLLM_LENIENT": "yes"}, "VLLM_USE_DEEP_GEMM", "true", "1", "0 or 1"),
        ]
    ),
]


@pytest.mark.parametrize("row", FAULTS, ids=[row[0] for row in FAULTS])
def test_a_fault_is_the_one_root_cause(doctor, row):
    assert_one_root_cause(doctor, *row)


ONE_OF_EACH = {row[0]: row for row in FAULTS}


@pytest.mark.parametrize("row", ONE_OF_EACH.values(), ids=ONE_OF_EACH)
def test_a_snapshot_gives_the_same_findings_elsewhere(doctor, row):
    assert_snapshot_agrees(doctor, *row[:3])
