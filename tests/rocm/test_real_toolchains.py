"""The vendors' own compilers and runtimes, with no GPU."""

import json
import os
import pathlib

import pytest

TOOLCHAINS = pathlib.Path(os.environ["FMOE_TOOLCHAINS"])
KNOWN_TO_HIP_6_3 = "gfx90a,gfx942,gfx1030,gfx1100,gfx1101,gfx1151,gfx1200,gfx1201"


def hip(version):
    return TOOLCHAINS / f"hip-runtime-amd-{version}"


def compiled(doctor, *arguments, **options):
    result = json.loads(doctor("compile", "--json", "-", *arguments, **options).stdout)
    result["statuses"] = {row["target"]: row["status"] for row in result["targets"]}
    return result


def simulated_with(doctor, version, target):
    return {
        "FMOE_HIP": doctor.libraries / "hip-7/lib/libamdhip64.so.7",
        "FMOE_HIPRTC": hip(version) / "lib/libhiprtc.so.6",
        "FMOE_SIMULATED_HIP": f"10.0,{target}",
    }


def test_hiprtc_compiles_every_kernel(doctor):
    result = compiled(doctor, "--target", KNOWN_TO_HIP_6_3, ROCM_PATH=hip("6.3.3"))
    assert result["statuses"] == dict.fromkeys(KNOWN_TO_HIP_6_3.split(","), "pass")
    assert (result["evidence"], {row["programs"] for row in result["targets"]}) == ("compile-only", {12})


def test_a_target_that_crashes_hiprtc_is_named(doctor):
    result = compiled(doctor, "--target", "gfx950", ROCM_PATH=hip("6.3.3"), expect=1)
    assert [(found["id"], found["evidence"]["target"]) for found in result["findings"]] == [
        ("compiler-crashed", "gfx950")
    ]


@pytest.mark.parametrize(
    ("version", "targets"), [("12.9.86", "sm_60,sm_80,sm_90"), ("13.4.92", "sm_75,sm_90,sm_120")]
)
def test_nvrtc_compiles_every_kernel(doctor, version, targets):
    result = compiled(doctor, "--target", targets, CUDA_HOME=TOOLCHAINS / f"cuda-nvrtc-{version}")
    assert set(result["statuses"].values()) == {"pass"}
    assert result["targets"][0]["compiler"].startswith(f"NVRTC {version[:4]}")


def test_a_target_that_nvrtc_dropped_is_unverified(doctor):
    result = compiled(doctor, "--target", "sm_60", CUDA_HOME=TOOLCHAINS / "cuda-nvrtc-13.4.92", expect=3)
    assert "does not support sm_60" in result["reason"]


def test_real_hip_with_no_device_says_so(doctor):
    report = doctor.report("--backend", "hip", ROCM_PATH=hip("6.3.3"), expect=3)
    assert "hipErrorNoDevice" in report["findings"][0]["message"]
    assert (report["facts"]["hip"]["api_version"], report["facts"]["hip"]["rocm_version"]) == (
        "6.3.42134",
        "6.3",
    )


def test_hip_5_is_too_old(doctor):
    (library,) = pathlib.Path("/usr/lib").glob("*/libamdhip64.so.5")
    (finding,) = doctor.report("--backend", "hip", FMOE_HIP=library, expect=3)["findings"]
    assert (finding["id"], finding["evidence"]["version"][0]) == ("hip-too-old", "5")


@pytest.mark.parametrize("version", ["6.0.2", "6.1.0"])
def test_a_broken_hiprtc_is_diagnosed_and_passed_over(doctor, version):
    result = compiled(doctor, "--target", "gfx90a", ROCM_PATH=hip(version), expect=1)
    assert result["findings"][0]["id"] == "compiler-crashed"
    arguments = ("--backend", "hip", "--level", "quick", "--only", "router/*")
    report = doctor.report(*arguments, **simulated_with(doctor, version, "gfx90a"))
    assert "compiler-crashed" in [found["id"] for found in report["findings"]]
    assert report["devices"][0]["code"]["router"]["compiler"] == "embedded code object for gfx90a"


def test_hiprtcs_code_is_loaded_and_takes_planted_faults(doctor):
    arguments = (
        "--backend",
        "hip",
        "--level",
        "quick",
        "--only",
        "moe_align/*",
        "--inject",
        "histogram-fold",
    )
    report = doctor.report(*arguments, **simulated_with(doctor, "6.3.3", "gfx1030"))
    assert (report["verdict"], report["chosen"]) == ("degraded", {"moe_align": "portable"})
    assert report["devices"][0]["code"]["moe_align"]["compiler"].startswith("hipRTC")
