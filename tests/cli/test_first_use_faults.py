"""Each fault that stops a build at first use, beside its nearest healthy host."""

import pytest
from fault_pairs import CUDA_12, TOOLKIT, assert_one_root_cause, assert_snapshot_agrees, chip, toolkit
from staged_hosts import NVIDIA, SITE


def modules(*names):
    return {f"{SITE}/{name}/__init__.py": "" for name in names}


def whole_toolkit(version):
    headers = {f"{TOOLKIT}/include/{name}": "" for name in ("cuda_runtime.h", "curand_kernel.h")}
    return {**toolkit(version), **headers, "usr/bin/g++": "", "usr/bin/ninja": ""}


BUILDS = {**NVIDIA, **whole_toolkit("13.0.88")}
FLASHINFER = {**BUILDS, **modules("flashinfer")}
NO_CURAND = {f"{TOOLKIT}/include/curand_kernel.h": None}
WHEEL_FALLBACK = {f"{SITE}/sglang/kernels/jit/utils/compile/toolchain.py": "_pip_cuda_home()"}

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
]


@pytest.mark.parametrize("row", FAULTS, ids=[row[0] for row in FAULTS])
def test_a_fault_is_the_one_root_cause(doctor, row):
    assert_one_root_cause(doctor, *row)


ONE_OF_EACH = {row[0]: row for row in FAULTS}


@pytest.mark.parametrize("row", ONE_OF_EACH.values(), ids=ONE_OF_EACH)
def test_a_snapshot_gives_the_same_findings_elsewhere(doctor, row):
    assert_snapshot_agrees(doctor, *row[:3])
