"""Each fault of an installed llama.cpp or ollama, beside its nearest healthy host."""

import pytest
from fault_pairs import CUDA_12, assert_one_root_cause, assert_snapshot_agrees, chip
from staged_hosts import AMD, LIB, NVIDIA, SITE, probe, run_probe, stage
from stub_libraries import fat_binary, offload_bundle, shared_object

BUILD = "opt/llama.cpp/bin"
LLAMA_CPP = {
    "$PATH": f"/{BUILD}:/usr/bin",
    f"{BUILD}/llama-server": shared_object(needs=["libggml.so"], options=["-rpath", "$ORIGIN"]),
    f"{BUILD}/llama-cli": "",
    f"{BUILD}/libggml.so": shared_object(),
}
OLLAMA = {"$PATH": "/usr/bin", "usr/bin/ollama": "", "usr/lib/ollama/libggml-base.so": shared_object()}
VULKAN = {f"{BUILD}/libggml-vulkan.so": shared_object()}
RADV = {"usr/share/vulkan/icd.d/radeon_icd.x86_64.json": "{}"}


def cuda(*entries, folder=BUILD, needs=(), **compiler):
    return {f"{folder}/libggml-cuda.so": shared_object(fat_binary(*entries, **compiler), needs)}


def hip(*targets, folder=BUILD):
    return {f"{folder}/libggml-hip.so": shared_object(offload_bundle(*targets))}


# The finding, the host, its fault, the nearest healthy change, and what the finding must say.
FAULTS = [
    ("ggml-no-code-for-gpu", {**NVIDIA, **LLAMA_CPP}, cuda("sm_86"), cuda("sm_90"), "no code for sm_90"),
    ("ggml-no-code-for-gpu", {**AMD, **LLAMA_CPP}, hip("gfx1100"), hip("gfx1201"), "built for gfx1100"),
    (
        "ggml-no-code-for-gpu",
        {**NVIDIA, **chip("0x1db4"), **OLLAMA, **cuda("sm_75", folder="usr/lib/ollama/cuda_v13")},
        {},
        cuda("sm_70", folder="usr/lib/ollama/cuda_v12"),
        "no code for sm_70",
    ),
    (
        "ggml-no-code-for-gpu",
        {
            **AMD,
            **OLLAMA,
            **RADV,
            **hip("gfx1100", folder="usr/lib/ollama/rocm"),
            "usr/lib/ollama/vulkan/libggml-vulkan.so": shared_object(),
        },
        {},
        {"$OLLAMA_VULKAN": "1"},
        "or for Vulkan",
    ),
    (
        "ggml-ptx-newer-than-driver",
        {**CUDA_12, **LLAMA_CPP},
        cuda("sm_86", "compute_80/9.0"),
        cuda("sm_86", "compute_80/8.7"),
        "only PTX 9.0 for sm_90",
    ),
    ("ggml-falls-back-to-cpu", {**NVIDIA, **LLAMA_CPP}, {}, cuda("sm_90"), "no back end for NVIDIA's"),
    ("ggml-falls-back-to-cpu", {**AMD, **LLAMA_CPP}, cuda("sm_90"), hip("gfx1201"), "no back end for AMD's"),
    ("ggml-falls-back-to-cpu", {**AMD, **LLAMA_CPP, **VULKAN}, {}, RADV, "no Vulkan driver"),
    (
        "ggml-falls-back-to-cpu",
        {**NVIDIA, **LLAMA_CPP, **cuda("sm_90", needs=["libcudart.so.12"])},
        {},
        {f"{LIB}/libcudart.so.12": ""},
        "needs libcudart.so.12",
    ),
    (
        "ggml-falls-back-to-cpu",
        {**NVIDIA, f"{SITE}/llama_cpp/__init__.py": "", f"{SITE}/llama_cpp/lib/libggml.so": shared_object()},
        {},
        cuda("sm_90", folder=f"{SITE}/llama_cpp/lib"),
        "a build of llama-cpp-python",
    ),
    (
        "ggml-built-by-nvcc-13-2",
        {**NVIDIA, **LLAMA_CPP},
        cuda("sm_90", built_by="13.2.78"),
        cuda("sm_90", built_by="13.1.80"),
        "nvcc 13.2.78",
    ),
]


@pytest.mark.parametrize("row", FAULTS, ids=[row[0] for row in FAULTS])
def test_a_fault_is_the_one_root_cause(doctor, row):
    assert_one_root_cause(doctor, *row)


@pytest.mark.parametrize("row", FAULTS[::5], ids=[row[0] for row in FAULTS[::5]])
def test_a_snapshot_gives_the_same_findings_elsewhere(doctor, row):
    assert_snapshot_agrees(doctor, *row[:3])


def test_each_installation_is_listed_once(doctor):
    host = {**NVIDIA, **OLLAMA, **LLAMA_CPP, **cuda("sm_90"), **VULKAN, "$CUDA_VISIBLE_DEVICES": ""}
    report = probe(doctor, "host", host)
    listed = [(one["name"], one["backends"]) for one in report["facts"]["ggml"]]
    assert listed == [("llama.cpp", "cuda vulkan cpu"), ("ollama", "cpu")]
    assert not [finding for finding in report["findings"] if finding["id"].startswith("ggml")]


def test_a_build_that_is_not_on_path_can_be_named(doctor):
    variables = stage(doctor.home / "host", {**NVIDIA, **LLAMA_CPP, **cuda("sm_90"), "$PATH": "/usr/bin"})
    assert run_probe(doctor, "--root", "host", **variables)["facts"]["ggml"] == []
    screen = doctor("probe", "--root", "host", "--engine-path", "/opt/llama.cpp", **variables).stdout
    assert f"llama.cpp    /{BUILD}/llama-server, for cuda cpu, with code for sm_90" in screen
    assert "no such" in doctor("probe", "--engine-path", "absent", expect=2).stderr
    unread = doctor("probe", "--root", "host", "--engine-path", "/usr", expect=2, **variables)
    assert "cannot be loaded" in unread.stderr


def test_a_static_build_is_listed_as_unread(doctor):
    report = probe(doctor, "host", {**NVIDIA, **LLAMA_CPP, f"{BUILD}/llama-server": shared_object()})
    assert "BUILD_SHARED_LIBS" in report["facts"]["ggml"][0]["unread"]
    assert report["findings"] == []
