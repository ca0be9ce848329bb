"""What snapshots and reports leave out."""

import json
import socket

import pytest
from staged_hosts import NVIDIA, SITE, libcuda, package, run_probe, stage, torch

SERIAL = "GPU-5f2a9c1e-77aa-4b0c-9d3e-0123456789ab"
SECRETS = {
    "HF_TOKEN": "hush",
    "FREETOKEN_API_KEY": "hush",
    "FREETOKEN_MIRROR": "https://me:hush@example.invalid/",
    "FREETOKEN_ARGS": "--model m --api-key hush",
    "FREETOKEN_HUB": "hf_hushhushhushhushhush",
    "FREETOKEN_WEIGHTS": "https://example.invalid/w?sig=hush",
    "MY_NOTES": "hush",
}


def all_text(folder):
    return "".join(
        str(path.relative_to(folder))
        + (str(path.readlink()) if path.is_symlink() else path.read_text() if path.is_file() else "")
        for path in folder.rglob("*")
    )


def test_a_snapshot_of_this_host_gives_the_same_facts_and_holds_no_secret(doctor):
    editable = {
        f"{SITE}/triton-3.8.0.dist-info/direct_url.json": '{"url": "https://me:hush@a", "editable": true}'
    }
    packages = {
        **torch(cuda="12.8"),
        **package("triton", "3.8.0"),
        **package("triton_rocm", "3.8.0"),
        **package("hush", "1.0"),
    }
    stage(doctor.home / "packages", {**packages, **editable})
    variables = {"PYTHONPATH": doctor.home / "packages" / SITE, "FREETOKEN_FUSED_COPY": 0, **SECRETS}
    here = run_probe(doctor, **variables)
    doctor("snapshot", "saved", **variables)
    there = run_probe(doctor, "--root", "saved")
    assert "triton-installed-twice" in [found["id"] for found in there["findings"]]
    assert [found["id"] for found in here["findings"]] == [found["id"] for found in there["findings"]]
    for name in ("packages", "torch", "triton", "nvidia", "amd", "pci", "toolchain", "variables", "host"):
        assert here["facts"][name] == there["facts"][name]
    assert there["facts"]["variables"]["FREETOKEN_FUSED_COPY"] == "0"
    assert "hush" not in all_text(doctor.home / "saved") + json.dumps(here)
    assert "not empty" in doctor("snapshot", "saved", expect=2).stderr


def test_a_check_reports_no_secret(doctor):
    report = doctor.report("--level", "quick", "--only", "moe_align/portable/*", FREETOKEN_X=1, **SECRETS)
    assert report["facts"]["variables"]["FREETOKEN_X"] == "1"
    assert "hush" not in json.dumps(report)


def test_redaction_removes_names_and_serials_and_keeps_the_findings(doctor):
    host = {
        **NVIDIA,
        **libcuda("home/wren/compat", "575.57.08"),
        "proc/sys/kernel/hostname": "rack7.example.invalid",
        "proc/driver/nvidia/gpus/0000:01:00.0/information": f"Model: NVIDIA H100\nGPU UUID: {SERIAL}",
        "$LD_LIBRARY_PATH": "/home/wren/compat",
        "$CUDA_VISIBLE_DEVICES": SERIAL[:12],
    }
    private = ("wren", "rack7", "5f2a9c1e")
    variables = stage(doctor.home / "host", host)
    plain, redacted = (
        run_probe(doctor, "--root", "host", *more, **variables) for more in ((), ("--redact",))
    )
    assert all(word in json.dumps(plain) for word in private)
    doctor("snapshot", "saved", "--root", "host", "--redact", **variables)
    assert [word for word in private if word in json.dumps(redacted) + all_text(doctor.home / "saved")] == []
    for report in (redacted, run_probe(doctor, "--root", "saved")):
        assert [found["id"] for found in report["findings"]] == ["libcuda-mismatch"]


def test_a_redacted_check_names_no_host(doctor):
    report = doctor.report(
        "--level",
        "quick",
        "--only",
        "moe_align/portable/*",
        "--redact",
        USER="wren",
        FREETOKEN_X="/data/wren",
    )
    assert report["facts"]["variables"]["FREETOKEN_X"] == "/data/user"
    assert report["facts"]["host"]["name"] == "host" != socket.gethostname()


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        ("{", "fmoe-snapshot.json"),
        ("{}", "not as `snapshot` writes it"),
        ('{"snapshot_version": 2}', "later format"),
        (
            '{"snapshot_version": 1, "unknown": {}, "remembered": {"the driver": 3}}',
            "not as `snapshot` writes it",
        ),
    ],
)
def test_a_damaged_snapshot_names_its_cause(doctor, saved, cause):
    stage(doctor.home / "saved", {"fmoe-snapshot.json": saved})
    assert cause in doctor("probe", "--root", "saved", expect=2).stderr
