"""What the gate, the matrix, JUnit, metrics and labels make of a report about an engine's layer."""

import json
import xml.etree.ElementTree as ET

import pytest
from report_support import layer_report, save

HEALTHY = {"triton": "pass"}
WORKED_ROUND = {"triton": "fail", "marlin": "unavailable", "humming": "pass"}


def changes(doctor, before, after, *more, expect):
    files = save(doctor, "before", before), save(doctor, "after", after)
    gate = json.loads(doctor("diff", *files, *more, "--json", "-", expect=expect).stdout)
    return {change["kind"] for change in gate.get("gate", gate)["changes"]}


@pytest.mark.parametrize(
    ("before", "after", "code", "kinds"),
    [
        (layer_report(HEALTHY), layer_report(WORKED_ROUND), 1, {"failure", "fallback"}),
        (layer_report(WORKED_ROUND), layer_report(HEALTHY), 0, {"fix"}),
        (layer_report(HEALTHY), layer_report({"cutlass": "pass"}), 0, {"note"}),
        (
            layer_report(HEALTHY),
            {**layer_report({"cutlass": "pass"}), "partial": True},
            1,
            {"missing", "note"},
        ),
        (layer_report(HEALTHY), layer_report(HEALTHY, model="another"), 1, {"missing"}),
        (layer_report(HEALTHY), layer_report(HEALTHY, tp=2), 1, {"missing"}),
        (
            layer_report({"triton": "pass", "marlin": "pass"}),
            layer_report({"triton": "pass", "marlin": "unavailable"}),
            1,
            {"missing"},
        ),
    ],
    ids=["broke", "mended", "new default", "filtered", "other model", "other ranks", "lost back end"],
)
def test_the_gate_holds_a_layout_and_not_the_name_of_its_back_end(doctor, before, after, code, kinds):
    assert changes(doctor, before, after, expect=code) == kinds


def test_a_back_end_can_be_required(doctor):
    report = layer_report(WORKED_ROUND)
    changes(doctor, report, report, "--require", "layer=vllm.humming", expect=0)
    for lacking in ("triton", "marlin"):
        assert "requirement" in changes(
            doctor, report, report, "--require", f"layer=vllm.{lacking}", expect=1
        )
    assert "ENGINE.BACKEND" in doctor("status", "--require", "layer=triton", expect=2).stderr


def test_the_matrix_keeps_layouts_and_back_ends_apart(doctor):
    reports = [layer_report(HEALTHY), layer_report(HEALTHY), layer_report(WORKED_ROUND)]
    reports.append(layer_report(HEALTHY, model="another"))
    files = [save(doctor, f"n{index}", report) for index, report in enumerate(reports)]
    matrix = json.loads(doctor("matrix", *files, "--json", "-").stdout)
    assert [len(group["hosts"]) for group in matrix["groups"]] == [2, 1, 1]
    assert matrix["groups"][1]["results"]["vllm, my-moe, TP 4"] == {
        "text": "triton (default) fails, humming passes, needs --moe-backend humming",
        "verdict": "degraded",
    }
    assert [result["backend"] for result in matrix["hosts"][2]["served"]] == list(WORKED_ROUND)


def test_junit_metrics_and_labels_name_the_model_and_its_back_ends(doctor):
    def rendered(option):
        return doctor("render", save(doctor, "report", layer_report(WORKED_ROUND)), option, "-").stdout

    tests = ET.fromstring(rendered("--junit")).findall("testsuite[@name='served']/testcase")
    assert [(test.get("name"), [child.tag for child in test]) for test in tests] == [
        ("hip:0 vllm, my-moe, TP 4: triton (default)", ["failure"]),
        ("hip:0 vllm, my-moe, TP 4: marlin", ["skipped"]),
        ("hip:0 vllm, my-moe, TP 4: humming", []),
    ]
    assert tests[0][0].get("message").endswith("start it with --moe-backend humming")
    assert (
        'fmoe_doctor_served{device="hip:0",engine="vllm",model="my-moe",tp="4",ep="false",backend="triton",'
        'eager="false",default="true",status="fail"} 0\n'
    ) in rendered("--prometheus")
    assert "/served.vllm.tp4.my-moe=degraded\n" in rendered("--labels")
