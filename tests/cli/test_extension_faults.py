"""Each fault in a package's native code, beside its nearest healthy host."""

import pytest
from fault_pairs import CUDA_12, assert_one_root_cause, assert_snapshot_agrees, chip, cublas, toolkit
from staged_hosts import (
    AMD,
    LIB,
    NVIDIA,
    SITE,
    STUBS,
    node,
    package,
    probe,
)
from stub_libraries import fat_binary, offload_bundle, shared_object

VLLM = f"{SITE}/vllm/_moe_C.abi3.so"
SGL_KERNEL = f"{SITE}/sgl_kernel/common_ops.so"
OLD_CPU = {**NVIDIA, "proc/cpuinfo": "flags : sse4_2 avx2 fma"}
OLD_SYMBOL, NEW_SYMBOL = "_ZN3c104cuda3oldEv", "_ZN3c104cuda3newEv"
WITH_C10 = {**NVIDIA, f"{SITE}/torch/lib/libc10_cuda.so": shared_object(defines=[OLD_SYMBOL])}


def cuda_code(*entries, path=VLLM, needs=(), options=(), **compiler):
    return {path: shared_object(fat_binary(*entries, **compiler), needs, options)}


def with_iq_kernels(nvcc):
    sections = {**fat_binary("sm_90", built_by=nvcc), ".rodata": b"_Z22dequantize_block_iq2_s"}
    return {f"{SITE}/vllm/_C.abi3.so": shared_object(sections)}


def linked_to_torch(path=SGL_KERNEL, **symbols):
    return {path: shared_object(fat_binary("sm_90"), ["libc10_cuda.so"], **symbols)}


def owns(name, module):
    return {**package(name, "1.0"), f"{SITE}/{name}-1.0.dist-info/RECORD": f"{module}/__init__.py,sha256=a,0"}


def hip_code(*targets, path=SGL_KERNEL):
    return {path: shared_object(offload_bundle(*targets))}


BACKEND = f"{SITE}/freetoken/kernel/backend.py"
LOOKUP = '    return _importable("sgl_kernel")\n'
FREETOKEN_ON_ROCM = {
    **AMD,
    f"{SITE}/freetoken/__init__.py": "",
    BACKEND: f"def is_sgl_kernel_installed():\n    if is_rocm():\n        return False\n{LOOKUP}",
}

# The finding, the host, its fault, the nearest healthy change, and what the finding must say.
FAULTS = [
    (
        "ptx-newer-than-driver",
        CUDA_12,
        cuda_code("sm_75", "sm_80", "compute_80/8.8"),
        cuda_code("sm_90", "compute_80/8.8"),
        "PTX 8.8 for sm_90",
    ),
    (
        "ptx-only",
        {**NVIDIA, **chip("0x2b85")},
        cuda_code("sm_80", "compute_80/8.8"),
        cuda_code("sm_120", "compute_80/8.8"),
        "no native code for sm_120",
    ),
    (
        "no-code-for-gpu",
        {**NVIDIA, **chip("0x1f08")},
        cuda_code("sm_86", "sm_120", "compute_120/9.0", path=f"{SITE}/freetoken_kernel_cache/jit/moe/moe.so"),
        cuda_code("sm_75", "sm_120", "compute_120/9.0", path=f"{SITE}/freetoken_kernel_cache/jit/moe/moe.so"),
        "no code for sm_75",
    ),
    (
        "no-code-for-gpu",
        {**AMD, **node(1, 110000)},
        hip_code("gfx942:xnack-"),
        hip_code("gfx942", "gfx11-generic"),
        "built for gfx942",
    ),
    (
        "no-code-for-gpu",
        {**AMD, **node(1, 90010)},
        hip_code("gfx942", path=f"{SITE}/torch/lib/libtorch_hip.so"),
        hip_code("gfx90a", path=f"{SITE}/torch/lib/libtorch_hip.so"),
        "torch has no code for gfx90a",
    ),
    (
        "cuda-extension-on-amd",
        AMD,
        {VLLM: shared_object(needs=["libcudart.so.13"])},
        {VLLM: shared_object(needs=["libamdhip64.so.7"])},
        "vllm is a CUDA build",
    ),
    (
        "rocm-extension-on-nvidia",
        NVIDIA,
        hip_code("gfx942"),
        cuda_code("sm_90", path=SGL_KERNEL),
        "sgl_kernel is a ROCm build",
    ),
    (
        "extension-not-torch-major",
        NVIDIA,
        cuda_code("sm_90", needs=["libcudart.so.12"]),
        cuda_code("sm_90", needs=["libcudart.so.13"]),
        "built for CUDA 12",
    ),
    (
        "extension-library-missing",
        {**NVIDIA, **cublas("13.1.0.3")},
        cuda_code("sm_90", needs=["libcublas.so.12"]),
        {**cuda_code("sm_90", needs=["libcublas.so.12"]), f"{LIB}/libcublas.so.12": ""},
        "needs libcublas.so.12",
    ),
    (
        "libcuda-stub-in-run-path",
        NVIDIA,
        cuda_code("sm_90", needs=["libcuda.so.1"], options=["-rpath", f"/{STUBS}"]),
        cuda_code("sm_90", needs=["libcuda.so.1"], options=["-rpath", f"/{LIB}:/{STUBS}"]),
        "patchelf",
    ),
    (
        "built-by-nvcc-13-2",
        NVIDIA,
        with_iq_kernels("13.2.78"),
        {**with_iq_kernels("13.1.115"), **toolkit("13.2.78")},
        "nvcc 13.2.78",
    ),
    (
        "built-by-nvcc-13-2",
        {**NVIDIA, **cuda_code("sm_90", built_by="13.2.78")},
        with_iq_kernels("13.2.78"),
        {},
        "vllm/_C.abi3.so",
    ),
    (
        "cpu-level-too-low",
        OLD_CPU,
        {f"{SITE}/kt_kernel/ext.so": shared_object(options=["-z", "x86-64-v4"])},
        {f"{SITE}/kt_kernel/ext.so": shared_object(options=["-z", "x86-64-v3"])},
        "x86-64-v4",
    ),
    (
        "no-code-for-gpu",
        {**NVIDIA, **chip("0x3182")},
        cuda_code("sm_90"),
        cuda_code("sm_103"),
        "no code for sm_103",
    ),
    *(
        (
            "optional-kernels-not-for-gpu" if owner.startswith("deep_") else "no-code-for-gpu",
            {**NVIDIA, f"{SITE}/{owner}/__init__.py": ""},
            cuda_code("sm_100", path=f"{SITE}/{module}"),
            cuda_code("sm_90", path=f"{SITE}/{module}"),
            f"{owner} has no code for sm_90",
        )
        for owner, module in [
            ("megablocks", "megablocks_ops.cpython-312-x86_64-linux-gnu.so"),
            ("grouped_gemm", "grouped_gemm_backend.cpython-310-x86_64-linux-gnu.so"),
            ("deep_ep", "deep_ep_cpp.abi3.so"),
            ("deep_gemm", "deep_gemm_cpp.so"),
        ]
    ),
    (
        "optional-kernels-not-for-gpu",
        {
            **NVIDIA,
            f"{SITE}/__editable___deep_ep_1_2_finder.py": "MAPPING = {'deep_ep': '/src/deep_ep'}",
            "src/deep_ep/__init__.py": "",
        },
        cuda_code("sm_100", path="src/deep_ep_cpp.so"),
        cuda_code("sm_90", path="src/deep_ep_cpp.so"),
        "/src/deep_ep_cpp.so",
    ),
    *(
        (
            "extension-for-other-torch",
            {**WITH_C10, **owns("sglang_kernel", "sgl_kernel")},
            linked_to_torch(imports=[OLD_SYMBOL, NEW_SYMBOL]),
            healthy,
            says,
        )
        for healthy, says in [
            (linked_to_torch(imports=[OLD_SYMBOL, "PyModule_Create2"]), NEW_SYMBOL),
            (linked_to_torch(weak=[NEW_SYMBOL]), "rebuild sglang-kernel"),
            (
                {
                    **linked_to_torch(imports=[NEW_SYMBOL]),
                    f"{SITE}/sgl_kernel/libshim.so": shared_object(defines=[NEW_SYMBOL]),
                },
                "torch 2.11.0",
            ),
            (
                {
                    **linked_to_torch(imports=[NEW_SYMBOL]),
                    **linked_to_torch(f"{SITE}/sgl_kernel/older/common_ops.so", imports=[OLD_SYMBOL]),
                },
                "common_ops.so",
            ),
            ({**linked_to_torch(imports=[NEW_SYMBOL]), f"{SITE}/torch/lib/libc10.so": "garbled"}, "needs"),
        ]
    ),
    (
        "extension-installed-twice",
        {**NVIDIA, **cuda_code("sm_90", path=SGL_KERNEL), **owns("sglang_kernel", "sgl_kernel")},
        owns("kt_kernel", "sgl_kernel"),
        owns("kt_kernel", "kt_kernel"),
        "pip uninstall kt-kernel sglang-kernel",
    ),
    (
        "cuda-extension-on-amd",
        {**AMD, f"{SITE}/llama_cpp/__init__.py": "", **owns("llama_cpp_python", "llama_cpp")},
        cuda_code("sm_90", path="venv/lib/libggml-cuda.so", built_by="13.2.78"),
        hip_code("gfx1201", path="venv/lib/libggml-hip.so"),
        "Reinstall llama-cpp-python",
    ),
    (
        "cuda-extension-unused",
        FREETOKEN_ON_ROCM,
        cuda_code("sm_90", path=SGL_KERNEL),
        hip_code("gfx942"),
        "FreeToken does not use it on ROCm",
    ),
]


@pytest.mark.parametrize("row", FAULTS, ids=[row[0] for row in FAULTS])
def test_a_fault_is_the_one_root_cause(doctor, row):
    assert_one_root_cause(doctor, *row)


@pytest.mark.parametrize("row", FAULTS, ids=[row[0] for row in FAULTS])
def test_a_snapshot_gives_the_same_findings_elsewhere(doctor, row):
    assert_snapshot_agrees(doctor, *row[:3])


@pytest.mark.parametrize(
    "change",
    [
        {f"{SITE}/sglang/__init__.py": ""},
        {BACKEND: f"def is_rocm():\n    pass\ndef is_sgl_kernel_installed():\n{LOOKUP}"},
    ],
)
def test_a_cuda_sgl_kernel_on_rocm_is_an_error_where_an_engine_would_load_it(doctor, change):
    host = {**FREETOKEN_ON_ROCM, **cuda_code("sm_90", path=SGL_KERNEL), **change}
    found = probe(doctor, "host", host)["findings"][0]
    assert (found["id"], found["severity"]) == ("cuda-extension-on-amd", "error")


MARLIN, ROUTER = "_ZN16marlin_moe_wna166MarlinILi4EEEvPK4int4", "_ZN4vllm3moe10topkGatingILi8EEEvPKf"
CUB = "_ZN3cub6detail11EmptyKernelIvEEvv"


@pytest.mark.parametrize(
    ("kernels", "severity", "says"),
    [
        ([CUB, MARLIN], "warning", ": marlin_moe_wna16::Marlin in _moe_C.abi3.so"),
        ([ROUTER], "error", ": vllm::moe::topkGating in _moe_C.abi3.so"),
        ([], "error", ": some kernels in _moe_C.abi3.so"),
    ],
)
def test_ptx_that_is_too_new_is_an_error_only_where_every_model_may_need_it(doctor, kernels, severity, says):
    files = fat_binary("sm_90"), fat_binary("sm_80", "compute_80/9.2", kernels=kernels)
    library = shared_object({".nv_fatbin": b"".join(one[".nv_fatbin"] for one in files)})
    found = probe(doctor, "host", {**NVIDIA, VLLM: library})["findings"][0]
    assert (found["id"], found["severity"]) == ("ptx-newer-than-driver", severity)
    assert says in found["message"]
    assert "driver 595 or later" in found["fix"]


def test_ptx_that_is_too_new_outside_the_moe_library_is_a_warning(doctor):
    attention = cuda_code("sm_80", "compute_80/8.8", path=f"{SITE}/vllm/attention/_fa2.so")
    host = {**CUDA_12, **cuda_code("sm_90"), **attention}
    (found,) = probe(doctor, "old", host)["findings"]
    assert (found["severity"], "every kernel in _fa2.so" in found["message"]) == ("warning", True)
    assert probe(doctor, "new", {**NVIDIA, **cuda_code("sm_90"), **attention})["findings"] == []


@pytest.mark.parametrize(
    ("device", "says"), [("0x2330", "not vLLM's default"), ("0x2b85", "--attention-backend")]
)
def test_vllms_attention_ptx_is_advised_on_by_gpu(doctor, device, says):
    attention = cuda_code("sm_80", "compute_80/9.2", path=f"{SITE}/vllm/vllm_flash_attn/_vllm_fa2_C.abi3.so")
    (found,) = probe(doctor, "host", {**NVIDIA, **chip(device), **cuda_code("sm_90", "sm_120"), **attention})[
        "findings"
    ]
    assert (found["severity"], says in found["fix"]) == ("warning", True)
