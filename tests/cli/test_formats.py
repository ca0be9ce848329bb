"""Formats that we have no kernel for: how they are listed, and an adapter checked on one."""

import pathlib
import sys

import pytest

ADAPTER = pathlib.Path(__file__).with_name("awq_adapter.py")
CPU = ("--backend", "cpu", "--python", sys.executable)
AWQ = (*CPU, "--adapter", ADAPTER, "--only", "experts_awq*/eager/*")


def test_a_right_awq_layer_passes(doctor):
    report = doctor.report(*AWQ, "--skip", "*calls=*")
    assert [case["status"] for case in report["cases"]].count("pass") >= 12
    assert report["failures"] == []
    assert report["chosen"] == {"experts_awq_int4_g64": "mine.awq"}


@pytest.mark.parametrize("fault", ["nibbles-in-order", "zeros-of-gptq", "first-experts-scales"])
def test_a_wrong_one_fails_at_the_quick_level(doctor, fault):
    report = doctor.report(*AWQ, "--level", "quick", expect=1, AWQ_FAULT=fault)
    assert {case["status"] for case in report["failures"]} == {"fail"}
    assert all("outside" in case["detail"] for case in report["failures"])


@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [
        ("awq_int4_g64", "awq", "unknown operation 'experts_awq'"),
        ("awq_int4_g64", "gptq_int4_asym_g64", "is spelt experts_gptq_int4_g64_asym"),
        ('"weight_on_input"', '"weights_on_input"', "'weights_on_input' is not in a shape"),
    ],
)
def test_a_misspelt_description_is_refused(doctor, right, wrong, complaint):
    (doctor.home / "adapter.py").write_text(ADAPTER.read_text().replace(right, wrong))
    assert complaint in doctor(*CPU, "--adapter", "adapter.py", expect=2).stderr


def test_formats_are_listed_and_explained(doctor):
    rows = dict(line.split(None, 1) for line in doctor("list", "formats").stdout.splitlines())
    assert rows["awq_int4_{gN,channel}"].endswith("we have no kernel")
    assert "our nvfp4 kernels" in rows["nvfp4_modelopt[_a16]"]
    assert "qzeros int32[16, 96]" in doctor("explain", "experts_awq_int4_g128").stdout
    manual = (doctor.root / "docs/formats.md").read_text()
    assert [name for name in rows if f"`{name}`" not in manual] == []
