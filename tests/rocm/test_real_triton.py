"""The histogram fold, in the real Triton releases on either side of it."""

import json
import os
import pathlib
import sys

import pytest

TOOLCHAINS = pathlib.Path(os.environ["FMOE_TOOLCHAINS"])


def fold(doctor, version, target, expect=0):
    path = f"{doctor.home}:{TOOLCHAINS}/triton-{version}"
    out = doctor(
        "probe", "--python", sys.executable, "--target", target, "--json", "-", PYTHONPATH=path, expect=expect
    ).stdout
    report = json.loads(out)
    return report["facts"]["triton"]["histogram_folds"], [
        found for found in report["findings"] if found["id"] == "triton-histogram-fold"
    ]


@pytest.mark.parametrize("target", ["gfx1101", "gfx942", "sm_90"])
@pytest.mark.parametrize("version", ["3.7.1", "3.8.0", "3.9.0"])
def test_only_3_8_0_folds_and_only_for_amd(doctor, version, target):
    folds, findings = fold(doctor, version, target)
    assert folds == (version == "3.8.0" and target != "sm_90")
    assert [found["severity"] for found in findings] == ["warning"] * folds


@pytest.mark.parametrize(("source", "severity"), [("", "error"), ("FREETOKEN_MOE_ALIGN_IMPL", "warning")])
def test_it_is_an_error_when_freetoken_cannot_avoid_it(doctor, source, severity):
    (doctor.home / "freetoken/kernel/triton").mkdir(parents=True)
    (doctor.home / "freetoken/__init__.py").touch()
    (doctor.home / "freetoken/kernel/triton/moe_align.py").write_text(f"# {source}")
    _, (finding,) = fold(doctor, "3.8.0", "gfx1101", expect=severity == "error")
    assert finding["severity"] == severity
