"""A known fault of an engine explains a failure that looks like it, and nothing else."""

import json

import pytest
from report_support import broken, failures, save

GROUPED = "router/vllm.grouped/eager/kind=grouped_sigmoid,E=256,T=9,k=8,groups="
SIGMOID = "router/sgl_kernel.sigmoid/replay/kind=grouped_sigmoid,E="
MARLIN = "layer/vllm.marlin/eager/model=m,T=24,rows=pool"
OLD_DRIVER = "CUDA error: the provided PTX was compiled with an unsupported toolchain."


@pytest.mark.parametrize(
    ("case", "status", "detail", "known"),
    [
        (GROUPED + "2of32", "fail", "", ["vllm-first-eight-groups"]),
        (GROUPED + "2of32", "crash", "", []),
        (GROUPED + "2of32", "pass", "", []),
        (GROUPED + "4of8", "fail", "", []),
        (SIGMOID + "384,T=1,k=8", "fail", "", ["sgl-kernel-negative-scores"]),
        (SIGMOID + "256,T=1,k=8", "fail", "", []),
        (SIGMOID + "1,T=8,k=1", "fail", "the weight is nan, expected 0", ["sgl-kernel-vanishing-scores"]),
        (MARLIN, "crash", OLD_DRIVER, ["vllm-marlin-ptx"]),
        (MARLIN, "crash", "an illegal memory access", []),
        (MARLIN.replace("vllm.marlin", "transformers.eager"), "fail", "", []),
    ],
)
def test_only_a_failure_of_its_kind_gets_the_note(doctor, case, status, detail, known):
    report = broken()
    failures(report)[0].update(id=case, status=status, detail=detail)
    rendered = json.loads(doctor("render", save(doctor, "report", report), "--json", "-").stdout)
    assert [(one["id"], one["severity"]) for one in rendered["findings"]] == [
        (name, "note") for name in known
    ]
    assert rendered["verdict"] == report["verdict"]


@pytest.mark.parametrize("subject", ["router/vllm.grouped", "vllm-first-eight-groups", GROUPED + "2of32"])
def test_explain_tells_of_it(doctor, subject):
    assert "among the first 8 groups" in doctor("explain", subject).stdout


def test_explain_keeps_it_from_cases_that_it_spares(doctor):
    assert "known fault" not in doctor("explain", GROUPED + "4of8").stdout


def test_explain_knows_an_engines_layer_and_its_faults(doctor):
    assert "has only PTX" in doctor("explain", "layer/vllm.marlin").stdout
    assert "each token once" in doctor("explain", MARLIN).stdout
    doctor("explain", MARLIN.replace("vllm", "nothing"), expect=2)


@pytest.mark.parametrize("intermittent", [False, True])
def test_a_race_explains_only_a_failure_that_came_and_went(doctor, intermittent):
    report = broken()
    failures(report)[0].update(id=MARLIN.replace("vllm", "sglang"), status="fail", intermittent=intermittent)
    shown = doctor("render", save(doctor, "report", report), "--json", "-").stdout
    assert ("sglang-marlin-zero-points" in shown) == intermittent
