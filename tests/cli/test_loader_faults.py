"""Each library that the dynamic loader would refuse, beside its nearest healthy host."""

import pathlib
import tempfile

import pytest
from fault_pairs import assert_one_root_cause, assert_snapshot_agrees
from staged_hosts import LIB, NVIDIA, SITE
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
]


@pytest.mark.parametrize("row", FAULTS, ids=[row[0] for row in FAULTS])
def test_a_fault_is_the_one_root_cause(doctor, row):
    assert_one_root_cause(doctor, *row)


@pytest.mark.parametrize("row", FAULTS[1:4], ids=[row[0] for row in FAULTS[1:4]])
def test_a_snapshot_gives_the_same_findings_elsewhere(doctor, row):
    assert_snapshot_agrees(doctor, *row[:3])
