"""Each fault that stops a build at first use, beside its nearest healthy host."""

import pytest
from fault_pairs import CUDA_12, TOOLKIT, assert_one_root_cause, assert_snapshot_agrees, chip, toolkit
from staged_hosts import AMD, LIB, NVIDIA, SITE, package, probe
from stub_libraries import offload_bundle, shared_object


def modules(*names):
    return {f"{SITE}/{name}/__init__.py": "" for name in names}


def whole_toolkit(version):
    headers = {f"{TOOLKIT}/include/{name}": "" for name in ("cuda_runtime.h", "curand_kernel.h")}
    return {**toolkit(version), **headers, "usr/bin/g++": "", "usr/bin/ninja": ""}


BUILDS = {**NVIDIA, **whole_toolkit("13.0.88")}
FLASHINFER = {**BUILDS, **modules("flashinfer")}
NO_CURAND = {f"{TOOLKIT}/include/curand_kernel.h": None}
NVCC_PROFILE = {f"{TOOLKIT}/bin/nvcc.profile": "CICC_PATH = $(TOP)/nvvm/bin"}
CUDA_12_PROFILE = {f"{TOOLKIT}/bin/nvcc.profile": "PATH += $(TOP)/$(_NVVM_BRANCH_)/bin:$(_HERE_):"}
TORCH_LOG_NAMES = {**NVIDIA, f"{SITE}/torch/_logging/_registrations.py": 'register_artifact("recompiles")'}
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
    "VLLM_WORKER_MULTIPROC_METHOD": env_with_choices(
        "VLLM_WORKER_MULTIPROC_METHOD", "fork", ["spawn", "fork"]
    ),
    "VLLM_PRECISION": env_with_choices("VLLM_PRECISION", None, ["high", "low"], case_sensitive=False),
    "VLLM_COMPUTED": env_with_choices("VLLM_COMPUTED", None, [FIRST, "second"]),
    "VLLM_LENIENT": lambda: int(os.getenv("VLLM_LENIENT", "1")) if is_number() else 0,
}
def get_vllm_port(): ...""",
}
SGLANG_NINJA = {
    **BUILDS,
    **WHEEL_FALLBACK,
    **modules("sglang", "tvm_ffi"),
    f"{SITE}/sglang/kernels/jit/utils/compile/ninja.py": "MAX_JOBS",
}
TRITON_KNOBS = {
    **BUILDS,
    f"{SITE}/triton/knobs.py": "except (subprocess.CalledProcessError, FileNotFoundError):",
}
PRELOADS = {**NVIDIA, f"{LIB}/libjemalloc.so.2": ""}
AITER = {**AMD, **modules("aiter")}
AITER_JIT = f"{SITE}/aiter/jit"
FOR_GFX942 = shared_object(offload_bundle("gfx942"))
AITER_BUILDS = {**AITER, f"{AITER_JIT}/utils/cpp_extension.py": ""}
SGLANG = {
    **AT_HOME,
    **modules("deep_gemm"),
    f"{SITE}/sglang/__init__.py": "redirect_third_party_caches()",
    f"{SITE}/sglang/srt/environ.py": '_default_cache_subdir("deep_gemm")',
    f"{SITE}/sglang/kernels/jit/utils/compile/cache.py": '"~/.cache/sglang/jit"',
}
VLLM = {
    **AT_HOME,
    **modules("vllm", "vllm/third_party/deep_gemm"),
    f"{SITE}/vllm/envs.py": "VLLM_CACHE_ROOT",
    f"{SITE}/vllm/utils/deep_gemm.py": "envs.VLLM_CACHE_ROOT",
}
RELEASED = {**AT_HOME, **package("flashinfer_python", "0.6.6"), "$FLASHINFER_WORKSPACE_BASE": "/ws"}
GEMM = "cache/kernel.gemm.1/kernel.cubin"
NO_NINJA = {**FLASHINFER, "usr/bin/ninja": None}
ACTIVE_NINJA = {"venv/bin/ninja": "", "$PATH": "/venv/bin:/usr/bin"}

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
        "builder-finds-no-nvcc",
        {**NVIDIA, **modules("flashinfer", "vllm"), f"{SITE}/vllm/entrypoints/cli/download_kernels.py": ""},
        {},
        modules("flashinfer_jit_cache"),
        "vllm download-kernels",
    ),
    ("builder-finds-no-hipcc", AITER_BUILDS, {}, {"opt/rocm/bin/hipcc": ""}, "ROCm in /opt/rocm"),
    ("builder-finds-no-hipcc", {**AITER_BUILDS, "usr/bin/hipcc": ""}, {"$ROCM_PATH": "/etc"}, {}, "in /etc"),
    ("builder-lacks-program", NO_NINJA, {}, ACTIVE_NINJA, "pip install ninja"),
    ("builder-lacks-program", {**FLASHINFER, "usr/bin/g++": None}, {}, {"$CXX": "gcc"}, "Install g++"),
    *(
        ("nvcc-lacks-part", {**FLASHINFER, **NVCC_PROFILE, f"{TOOLKIT}/{part}": None}, {}, healthy, says)
        for part, healthy, says in [
            ("nvvm/bin/cicc", {f"{TOOLKIT}/targets/x86_64-linux/nvvm/bin/cicc": ""}, "running cicc"),
            ("nvvm/bin/cicc", {f"{TOOLKIT}/bin/nvcc.profile": "CICC_PATH = /nix/store/nvvm/bin"}, "cicc"),
            ("bin/ptxas", {"usr/bin/ptxas": ""}, "running ptxas"),
        ]
    ),
    ("nvcc-lacks-part", {**FLASHINFER, **CUDA_12_PROFILE}, {f"{TOOLKIT}/nvvm/bin/cicc": None}, {}, "cicc"),
    ("ninja-not-on-path", NO_NINJA, {"venv/bin/ninja": ""}, ACTIVE_NINJA, "export PATH=/venv/bin:$PATH"),
    *(
        ("triton-lacks-c-compiler", NVIDIA, {"$CC": value}, {"$CC": "gcc"}, "/usr/bin/gcc, run: unset CC")
        for value in ("", "/nope/gcc", "gcc -m64")
    ),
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
    *(
        ("cache-entry-damaged", host, {path: whole[:-8]}, {path: whole}, f"/{path} is empty or cut short")
        for host, path, whole in [
            (AT_HOME, f"{ENTRY}/route.cubin", LIBRARY),
            (AT_HOME, f"{ENTRY}/route.json", '{"target": {"a": "\\"{"}, "b": 1}'),
            (SGLANG, "home/u/.cache/sglang/triton/KEY/route.cubin", LIBRARY),
            ({**SGLANG, **modules("vllm")}, f"{ENTRY}/route.cubin", LIBRARY),
            ({**SGLANG, "$TRITON_CACHE_DIR": "/t"}, "t/KEY/route.cubin", LIBRARY),
            ({**SGLANG, "$SGLANG_CACHE_DIR": "/ws"}, FUSED_MOE, LIBRARY),
            ({**SGLANG, "$SGLANG_CACHE_DIR": "~/s"}, f"home/u/s/deep_gemm/{GEMM}", LIBRARY),
            ({**SGLANG, "$SGLANG_DG_CACHE_DIR": "/s", "$DG_JIT_CACHE_DIR": "/d"}, f"s/{GEMM}", LIBRARY),
            (VLLM, f"home/u/.cache/vllm/deep_gemm/{GEMM}", LIBRARY),
            ({**VLLM, "$XDG_CACHE_HOME": "/x"}, f"x/vllm/deep_gemm/{GEMM}", LIBRARY),
            ({**VLLM, "$DG_JIT_CACHE_DIR": "/d:/shared"}, f"d/{GEMM}", LIBRARY),
        ]
    ),
    ("cache-entry-damaged", {**AT_HOME, f"{ENTRY}/route.cubin": ""}, {}, SGLANG, "route.cubin"),
    ("cache-entry-damaged", RELEASED, {FUSED_MOE: ""}, {FUSED_MOE.replace("0.6.6", "0.5.3"): ""}, "0.6.6"),
    # No permission refuses root, but nobody can write inside a file.
    (
        "cache-unwritable",
        AT_HOME,
        {"home/u/.triton": ""},
        {"home/u/.triton": "", "$TRITON_CACHE_DIR": "/t"},
        "TRITON_CACHE_DIR",
    ),
    *(
        (
            "cache-unwritable",
            {**host, "file": ""},
            {f"${name}": "/file/x"},
            {f"${name}": "/x"},
            f"set {name} ",
        )
        for host, name in [
            (SGLANG, "SGLANG_CACHE_DIR"),
            ({**SGLANG, "$HOME": "/file", "$SGLANG_JIT_CACHE_DIR": "/jit"}, "SGLANG_CACHE_DIR"),
            (SGLANG, "SGLANG_JIT_CACHE_DIR"),
            (SGLANG, "SGLANG_DG_CACHE_DIR"),
            (SGLANG, "TORCHINDUCTOR_CACHE_DIR"),
            (VLLM, "VLLM_CACHE_ROOT"),
            (VLLM, "DG_JIT_CACHE_DIR"),
            ({**AT_HOME, **chip("0x2901")}, "FLASHINFER_CUBIN_DIR"),
            (
                {**AT_HOME, **chip("0x2901"), f"{SITE}/flashinfer/jit/fused_moe.py": "gen_root"},
                "FLASHINFER_CUBIN_DIR",
            ),
            (AITER, "AITER_JIT_DIR"),
        ]
    ),
    *(
        (
            "cache-unwritable",
            RELEASED,
            {f"ws/.cache/flashinfer/{used}": ""},
            {f"ws/.cache/flashinfer/{unused}": ""},
            f"{used} is not a folder",
        )
        for used, unused in [("0.6.6", "0.5.3"), ("0.6.6/90a/cached_ops", "0.6.6/80/cached_ops")]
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
            ({**BUILDS, **modules("sglang", "tvm_ffi")}, "MAX_JOBS", "", "4", "tvm-ffi hands"),
            (SGLANG_NINJA, "MAX_JOBS", "auto", "", "SGLang hands"),
            (NVIDIA, "TORCH_CUDA_ARCH_LIST", "sm_90", "7.5 9.0a;Ada;12.0+PTX", "such as 9.0"),
            (NVIDIA, "TORCH_CUDA_ARCH_LIST", "8.0; 9.0", "", "one space or semicolon"),
            (AITER, "GPU_ARCHS", "gfx942,gfx950", "gfx90a; gfx1201", "semicolons"),
            (TRITON_KNOBS, "TRITON_PTXAS_PATH", "", f"/{TOOLKIT}/bin/ptxas", "the program itself"),
            (
                TRITON_KNOBS,
                "TRITON_PTXAS_PATH",
                f"/{TOOLKIT}/bin",
                f"/{TOOLKIT}/bin/ptxas",
                "the program itself",
            ),
            (
                {**AMD, "hip/libamdhip64.so": ""},
                "TRITON_LIBHIP_PATH",
                "/libamdhip64.so",
                "/hip/libamdhip64.so",
                "no such",
            ),
            (FLASHINFER, "CXX", "g++-15", "/usr/bin/g++ -m64", "names no program"),
            (FLASHINFER, "CXX", "", "g++", "names no program"),
            (FLASHINFER, "FLASHINFER_NVCC", f"/{TOOLKIT}", f"/{TOOLKIT}/bin/nvcc", "names no program"),
            (VLLM, "DG_JIT_NVCC_COMPILER", "/nope/nvcc", "", "names no program"),
            (FLASHINFER, "FLASHINFER_LOGGING_LEVEL", "", "debug", "a level"),
            (VLLM, "VLLM_LOGGING_LEVEL", "verbose", "warning", "a level"),
            (AITER, "AITER_JIT_DIR", "", "/x", "no folder"),
            (
                NVIDIA,
                "PYTORCH_CUDA_ALLOC_CONF",
                "expandable_segments:true",
                "expandable_segments: True,",
                "True",
            ),
            (
                NVIDIA,
                "PYTORCH_ALLOC_CONF",
                "max_split_size_mb=64",
                "roundup_power2_divisions:[64:1,>:2]",
                "True",
            ),
            (AMD, "PYTORCH_HIP_ALLOC_CONF", "expandable_segments:1", "", "True"),
            (
                {**AMD, **modules("vllm"), "$HIP_VISIBLE_DEVICES": "0"},
                "CUDA_VISIBLE_DEVICES",
                "0,1",
                "0",
                "differs from HIP_VISIBLE_DEVICES",
            ),
            (TORCH_LOG_NAMES, "TORCH_LOGS", "recompile", "+recompiles, -vllm.config,all", "imported"),
            (TORCH_LOG_NAMES, "TORCH_LOGS", "torch.dynamo", "torch._logging._registrations", "commas"),
            (TORCH_LOG_NAMES, "TORCH_LOGS", "all ,recompiles", "", "commas"),
            (SGLANG, "TORCHINDUCTOR_COMPILE_THREADS", "", "4", "whole number"),
            ({**NVIDIA, **VLLM_TABLE}, "VLLM_PORT", "tcp://vllm:8000", "8000", "Kubernetes"),
            ({**NVIDIA, **VLLM_TABLE}, "VLLM_WORKER_MULTIPROC_METHOD", "Spawn", "spawn", '"spawn", "fork"'),
            ({**NVIDIA, **VLLM_TABLE, "$VLLM_COMPUTED": "first"}, "VLLM_PRECISION", "", "HIGH", '"high"'),
            ({**NVIDIA, **VLLM_TABLE, "$VLLM_LENIENT": "yes"}, "VLLM_USE_DEEP_GEMM", "true", "1", "0 or 1"),
        ]
    ),
    *(
        ("variable-ignored", host, {f"${name}": bad}, {f"${name}": good}, says)
        for host, name, bad, good, says in [
            (TRITON_KNOBS, "TRITON_PTXAS_PATH", "/nope", f"/{TOOLKIT}/bin/ptxas", "its own ptxas"),
            (
                PRELOADS,
                "LD_PRELOAD",
                "libjemalloc.so.2 /nope.so",
                "libjemalloc.so.2:/usr/$LIB/a.so",
                "without it",
            ),
            (PRELOADS, "LD_PRELOAD", "libtcmalloc.so.4", "", "without it"),
        ]
    ),
    *(
        (
            "cuda-mask-repeats",
            NVIDIA,
            {"$CUDA_VISIBLE_DEVICES": bad},
            {"$CUDA_VISIBLE_DEVICES": good},
            "twice",
        )
        for bad, good in [("0,0", "0"), ("0, 00", "0,-1,0")]
    ),
]


@pytest.mark.parametrize("row", FAULTS, ids=[row[0] for row in FAULTS])
def test_a_fault_is_the_one_root_cause(doctor, row):
    assert_one_root_cause(doctor, *row)


def test_a_variable_without_its_reader_is_left_alone(doctor):
    unread = {f"${name}": "" for name in ("CXX", "FLASHINFER_NVCC", "VLLM_LOGGING_LEVEL", "VLLM_PORT")}
    assert probe(doctor, "host", {**NVIDIA, **unread})["findings"] == []


ONE_OF_EACH = {row[0]: row for row in FAULTS}


@pytest.mark.parametrize("row", ONE_OF_EACH.values(), ids=ONE_OF_EACH)
def test_a_snapshot_gives_the_same_findings_elsewhere(doctor, row):
    assert_snapshot_agrees(doctor, *row[:3])
