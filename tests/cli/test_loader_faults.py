"""Each library that the dynamic loader would refuse, beside its nearest healthy host."""

import pathlib
import tempfile

import pytest
from fault_pairs import assert_one_root_cause, assert_snapshot_agrees
from staged_hosts import LIB, NVIDIA, SITE, probe
from stub_libraries import fat_binary, shared_object

VLLM = f"{SITE}/vllm/_C.abi3.so"
WHEEL = f"{SITE}/nvidia/nvjitlink/lib/libnvJitLink.so.12"
CONDA = {**NVIDIA, "venv/conda-meta/history": ""}


def versioned(soname, *versions):
    """A library that defines one symbol under each version, and another that needs them all."""
    symbols = [f"since{n}" for n in range(len(versions))]
    with tempfile.TemporaryDirectory() as name:
        folder = pathlib.Path(name)
        (folder / "map").write_text("".join(f"{v} {{ global: {s}; }};" for v, s in zip(versions, symbols)))
        provider = shared_object(
            defines=symbols, options=["-soname", soname, "--version-script", folder / "map"]
        )
        (folder / soname).write_bytes(provider)
        return provider, shared_object(imports=symbols, options=[folder / soname])


OLD_LIBM, _ = versioned("libm.so.6", "GLIBC_2.2.5")
NEW_LIBM, NEEDS_LIBM = versioned("libm.so.6", "GLIBC_2.2.5", "GLIBC_2.29")
OLD_CXX, _ = versioned("libstdc++.so.6", "GLIBCXX_3.4.29")
NEW_CXX, NEEDS_CXX = versioned("libstdc++.so.6", "GLIBCXX_3.4.29", "GLIBCXX_3.4.32")


def needs_jit_link(*options):
    run_path = ["-rpath", "$ORIGIN/../../nvidia/nvjitlink/lib", *options]
    library = shared_object(fat_binary("sm_90"), ["libnvJitLink.so.12"], run_path, imports=["complete_12_8"])
    return {f"{SITE}/torch/lib/libtorch_cuda.so": library}


BEHIND_TOOLKIT = {
    **NVIDIA,
    **needs_jit_link("--enable-new-dtags"),
    WHEEL: shared_object(defines=["complete_12_8"]),
    "cuda/libnvJitLink.so.12": shared_object(defines=["complete_12_1"]),
    "$LD_LIBRARY_PATH": "/cuda",
}
OTHER_TORCH = {
    **NVIDIA,
    f"{SITE}/torch/lib/libc10_cuda.so": shared_object(defines=["_ZN3c103oldEv"]),
    f"{SITE}/vllm/_moe_C.abi3.so": shared_object(
        fat_binary("sm_90"), ["libc10_cuda.so"], imports=["_ZN3c103oldEv"]
    ),
}

TORCH_CUDA = f"{SITE}/torch/lib/libtorch_cuda.so"
WHOLE = shared_object(defines=["symbol"])
MATLAB = {**NVIDIA, VLLM: NEEDS_CXX, f"{LIB}/libstdc++.so.6": NEW_CXX, "$LD_LIBRARY_PATH": "/matlab"}
NEEDS_DW = {**NVIDIA, VLLM: shared_object(needs=["libdw.so.1", "libpthread.so.0", "libtvm_ffi.so"])}
NCCL = f"{SITE}/nvidia/nccl/lib/libnccl.so.2"


def torch_with_nccl(tags):
    options = ["-rpath", "$ORIGIN/../../nvidia/nccl/lib", f"--{tags}-new-dtags"]
    return {TORCH_CUDA: shared_object(fat_binary("sm_90"), ["libnccl.so.2"], options, imports=["ncclSend"])}


# Only a later library needs what the old NCCL lacks. PyPI's torch has the run path of `disable`.
OLD_NCCL = {
    **NVIDIA,
    **torch_with_nccl("disable"),
    VLLM: shared_object(needs=["libnccl.so.2"], imports=["ncclDevCommCreate"]),
    NCCL: shared_object(defines=["ncclSend", "ncclDevCommCreate"]),
    "old/libnccl.so.2": shared_object(defines=["ncclSend"]),
    "$LD_LIBRARY_PATH": "/old",
}
TORCH_WITH_BLAS = {
    **NVIDIA,
    f"{SITE}/torch/lib/libtorch_cpu.so": shared_object(needs=["libopenblas.so.0"]),
    TORCH_CUDA: shared_object(
        fat_binary("sm_90"), ["libtorch_cpu.so"], ["-rpath", "$ORIGIN:/blas", "--disable-new-dtags"]
    ),
}

# The finding, the host, its fault, the nearest healthy change, and what the finding must say.
FAULTS = [
    (
        "symbol-version-missing",
        {**NVIDIA, VLLM: NEEDS_LIBM},
        {f"{LIB}/libm.so.6": OLD_LIBM},
        {f"{LIB}/libm.so.6": NEW_LIBM},
        f"needs GLIBC_2.29, which /{LIB}/libm.so.6",
    ),
    (
        "symbol-version-missing",
        {**CONDA, VLLM: NEEDS_CXX},
        {f"{LIB}/libstdc++.so.6": NEW_CXX, "venv/lib/libstdc++.so.6": OLD_CXX},
        {f"{LIB}/libstdc++.so.6": OLD_CXX, "venv/lib/libstdc++.so.6": NEW_CXX},
        "GLIBCXX_3.4.32, which /venv/lib/libstdc++.so.6",
    ),
    (
        "system-library-missing",
        {**NVIDIA, f"{SITE}/sgl_kernel/common_ops.so": shared_object(needs=["libnuma.so.1", "libtorch.so"])},
        {},
        {f"{LIB}/libnuma.so.1": ""},
        "needs libnuma.so.1",
    ),
    *(
        (
            "library-hidden",
            BEHIND_TOOLKIT,
            {},
            healthy,
            "LD_LIBRARY_PATH puts /cuda/libnvJitLink.so.12 before",
        )
        for healthy in [
            {"cuda/libnvJitLink.so.12": shared_object(defines=["complete_12_8"])},
            needs_jit_link("--disable-new-dtags"),
            {f"{SITE}/torch/__init__.py": "# by preloading nvjitlink"},
        ]
    ),
    (
        "extension-for-other-torch",
        OTHER_TORCH,
        {VLLM: shared_object(needs=["libc10_cuda.so"], imports=["_ZN3c103newEv"])},
        {VLLM: shared_object(needs=["libc10_cuda.so"], imports=["_ZN3c103oldEv"])},
        "vllm/_C.abi3.so needs _ZN3c103newEv",
    ),
    *(
        (
            "symbol-version-missing",
            {**NVIDIA, f"{SITE}/{library}": NEEDS_LIBM},
            {f"{LIB}/libm.so.6": OLD_LIBM},
            {f"{LIB}/libm.so.6": NEW_LIBM},
            f"{library} needs GLIBC_2.29",
        )
        for library in ("tvm_ffi/lib/libtvm_ffi.so", "triton/_C/libtriton.so", "torch/lib/libtorch_python.so")
    ),
    (
        "symbol-version-missing",
        MATLAB,
        {"matlab/libstdc++.so.6": OLD_CXX, f"{LIB}/libstdc++.so.6": OLD_CXX},
        {"matlab/libstdc++.so.6": NEW_CXX},
        "take /matlab off it. Upgrade the system's C++ runtime",
    ),
    (
        "gpu-library-missing",
        {**NVIDIA, TORCH_CUDA: shared_object(fat_binary("sm_90"), ["libcudnn.so.9", "libnccl.so.2"])},
        {},
        {f"{SITE}/nvidia/nccl/lib/libnccl.so.2": WHOLE, f"{LIB}/libcudnn.so.9": WHOLE},
        "needs libcudnn.so.9, libnccl.so.2",
    ),
    *(
        ("library-cut-short", host, {path: WHOLE[:size]}, {path: WHOLE}, f"{path} is cut short")
        for host, path, size in [
            (NVIDIA, VLLM, 0),
            (NVIDIA, VLLM, 100),
        ]
    ),
    (
        "library-cut-short",
        {
            **NVIDIA,
            **needs_jit_link(),
            f"{SITE}/nvidia_nvjitlink_cu12-12.8.93.dist-info/RECORD": WHEEL[len(SITE) + 1 :] + ",,",
        },
        {WHEEL: WHOLE[:3000]},
        {WHEEL: WHOLE},
        "--no-cache-dir nvidia-nvjitlink-cu12==12.8.93",
    ),
    *(
        ("system-library-missing", host, fault, healthy, f"needs {soname}")
        for host, fault, healthy, soname in [
            (NEEDS_DW, {}, {f"{LIB}/libdw.so.1": ""}, "libdw.so.1"),
            (NEEDS_DW, {}, {f"{SITE}/elf-1.0.dist-info/RECORD": "elf/lib/libdw.so.1,,"}, "libdw.so.1"),
            (TORCH_WITH_BLAS, {}, {"blas/libopenblas.so.0": ""}, "libopenblas.so.0"),
            ({**NVIDIA, VLLM: NEEDS_CXX}, {f"{LIB}/libc.so.6": ""}, {}, "libstdc++.so.6"),
            (
                {**NVIDIA, f"{SITE}/triton/_C/libtriton.so": shared_object(needs=["libz.so.1"])},
                {},
                {**CONDA, "venv/lib/libz.so.1": WHOLE},
                "libz.so.1",
            ),
        ]
    ),
    *(
        ("library-hidden", OLD_NCCL, fault, {}, f"/old/libnccl.so.2 before /{NCCL}, and it lacks ncclDevComm")
        for fault in [torch_with_nccl("enable"), {"$LD_PRELOAD": "/old/libnccl.so.2"}]
    ),
]


@pytest.mark.parametrize("row", FAULTS, ids=[row[0] for row in FAULTS])
def test_a_fault_is_the_one_root_cause(doctor, row):
    assert_one_root_cause(doctor, *row)


@pytest.mark.parametrize(
    ("change", "fix"),
    [
        (
            {"matlab/libstdc++.so.6": OLD_CXX, f"{SITE}/triton/_C/libtriton.so": NEEDS_CXX},
            "LD_LIBRARY_PATH puts that copy before the system's own: take /matlab off it.",
        ),
        (
            {f"{LIB}/libstdc++.so.6": OLD_CXX, "$LD_LIBRARY_PATH": f"/{LIB}"},
            "Upgrade the system's C++ runtime, or build vllm here.",
        ),
        (
            {**CONDA, "venv/lib/libstdc++.so.6": OLD_CXX},
            "Upgrade conda's C++ runtime: conda install -c conda-forge libstdcxx",
        ),
    ],
)
def test_the_fix_for_an_old_runtime_goes_to_whoever_supplied_it(doctor, change, fix):
    assert [found["fix"] for found in probe(doctor, "host", {**MATLAB, **change})["findings"]] == [fix]


def test_a_system_library_that_an_optional_package_lacks_is_a_note(doctor):
    host = {**NVIDIA, f"{SITE}/deep_gemm/_C.so": shared_object(needs=["libdw.so.1"])}
    (found,) = probe(doctor, "host", host)["findings"]
    assert (found["id"], found["severity"]) == ("system-library-missing", "note")


SAVED = [*FAULTS[1:4], *FAULTS[-13:-9], FAULTS[-6]]


@pytest.mark.parametrize("row", SAVED, ids=[row[0] for row in SAVED])
def test_a_snapshot_gives_the_same_findings_elsewhere(doctor, row):
    assert_snapshot_agrees(doctor, *row[:3])
