"""What is asked of a faulty host and its nearest healthy one, and the parts that several tables use."""

from staged_hosts import (
    CARD,
    NVIDIA,
    SITE,
    driver,
    package,
    probe,
    root_causes,
    run_probe,
    stage,
    torch,
)
from stub_libraries import shared_object

TOOLKIT = "usr/local/cuda"
CUDA_12 = {**NVIDIA, **driver("570.133.20"), **torch(cuda="12.8")}


def chip(number):
    return {f"{CARD}/device": number}


def cuda_program(path, version):
    return {
        path: shared_object(
            {".rodata": f"Cuda compilation tools, release {version[:4]}, V{version}".encode()}
        )
    }


def toolkit(version, nvvm=None):
    return {
        **cuda_program(f"{TOOLKIT}/bin/nvcc", version),
        **cuda_program(f"{TOOLKIT}/bin/ptxas", version),
        **cuda_program(f"{TOOLKIT}/nvvm/bin/cicc", nvvm or version),
    }


def cublas(version):
    return {f"{SITE}/nvidia/cu13/lib/libcublas.so.13": "", **package("nvidia_cublas", version)}


def assert_one_root_cause(doctor, finding, host, fault, healthy, says):
    (root,) = root_causes(probe(doctor, "faulty", {**host, **fault}))
    assert root["id"] == finding
    assert says in root["message"] + root["fix"]
    assert "unknown" not in root["message"] + root["fix"]
    assert probe(doctor, "healthy", {**host, **healthy})["findings"] == []


def assert_snapshot_agrees(doctor, finding, host, fault):
    there = probe(doctor, "host", {**host, **fault})
    doctor("snapshot", "saved", "--root", "host", **stage(doctor.home / "again", {**host, **fault}))
    (doctor.home / "host").rename(doctor.home / "gone")
    here = run_probe(doctor, "--root", "saved")
    assert here["findings"][0]["id"] == finding
    assert (here["findings"], here["facts"]) == (there["findings"], there["facts"])
