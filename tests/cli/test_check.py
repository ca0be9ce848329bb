import collections
import json
import os
import pty
import shlex

import pytest

QUICK = ("--level", "quick")
FORMATS = ("bf16", "mxfp4", "ds_fp4", "q4_0", "nvfp4", "fp8_block")
ROUTER = (*QUICK, "--only", "router/*")


def best_isa(report):
    features = report["facts"]["host"]["cpu_features"]
    return "avx512" if "avx512bw" in features else "avx2" if "avx2" in features else "scalar"


def test_the_standard_level_passes_on_the_cpu(doctor):
    report = doctor.report()
    assert (report["verdict"], report["scope"], doctor.severities(report)) == ("safe", "cpu-only", {})
    on_device = ["moe_align", "router", "hybrid", "grouped_lora", *(f"experts_{name}" for name in FORMATS)]
    assert report["chosen"] == {
        "handshake": "stream_memops",
        **dict.fromkeys(on_device, "tuned"),
        **{f"cpu_experts_{name}": best_isa(report) for name in FORMATS},
    }
    assert [case["id"] for case in report["cases"]] == doctor("list", "cases").stdout.split()
    most_calls = collections.Counter()
    for case in report["cases"]:
        key = case["op"], case["impl"], case["mode"]
        most_calls[key] = max(most_calls[key], case["calls"])
    for (op, impl, mode), calls in most_calls.items():
        absent = (impl, mode) == ("eager", "replay") or (
            impl.startswith("avx") and impl > best_isa(report).replace("scalar", "")
        )
        wave_sizes = 2 if op in on_device else 1
        assert calls == 0 if absent else calls >= 200 * wave_sizes, (op, impl, mode)


def test_the_first_line_gives_verdict_and_scope_without_colour(doctor):
    out = doctor(*ROUTER).stdout
    assert out.startswith("safe  scope: cpu-only")
    assert "\x1b" not in out


@pytest.mark.parametrize(("variables", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_colour_on_a_terminal(doctor, variables, coloured):
    ours, theirs = pty.openpty()
    doctor(*ROUTER, stdout=theirs, **variables)
    assert (b"\x1b[" in os.read(ours, 4096)) == coloured


def test_a_histogram_fold_is_avoided(doctor):
    report = doctor.report(*QUICK, "--inject", "histogram-fold")
    assert report["verdict"] == "degraded"
    avoided = {op for op, impl in report["chosen"].items() if impl == "portable"}
    assert avoided == {"moe_align", "hybrid", *(f"experts_{name}" for name in FORMATS)}
    details = {case["id"]: case["detail"] for case in report["failures"]}
    assert "expert_ids" in details["moe_align/tuned/eager/E=128,T=128,k=8,B=16,ids=extra"]
    assert "num_post_pad is 0" in details["moe_align/tuned/replay/E=128,T=129,k=8,B=64,ids=one"]
    assert not doctor.state.exists()


def test_strict_and_forcing_turn_a_fold_into_exit_1(doctor):
    arguments = (*QUICK, "--only", "moe_align/*", "--inject", "histogram-fold")
    assert doctor.report(*arguments, "--strict", expect=1)["verdict"] == "degraded"
    report = doctor.report(*arguments, FMOE_MOE_ALIGN_IMPL="tuned", expect=1)
    assert (report["verdict"], report["selection"][0]["forced"]) == ("unsafe", True)


def test_a_forced_path_is_checked_and_marked(doctor):
    (choice,) = doctor.report(*ROUTER, FMOE_ROUTER_IMPL="portable")["selection"]
    assert (choice["impl"], choice["forced"]) == ("portable", True)


def test_the_printed_command_repeats_the_failure(doctor):
    first = doctor.report(*ROUTER, "--inject", "bias-in-weights", "--seed", 7)["failures"][0]
    (again,) = doctor.report(*shlex.split(first["reproduce"])[1:], expect=1)["cases"]
    assert (again["id"], again["detail"]) == (first["id"], first["detail"])
    other = doctor.report(*ROUTER, "--inject", "bias-in-weights", "--seed", 8)["failures"][0]
    assert other["detail"] != first["detail"]


def test_every_planted_fault_is_caught(doctor):
    rows = json.loads(doctor("self-test", "--json", "-").stdout)["faults"]
    listed = [line.split()[0] for line in doctor("list", "faults").stdout.splitlines()]
    assert [row["id"] for row in rows[1:]] == listed
    assert {row["id"]: row["result"] for row in rows[1:] if row["result"] != "caught"} == {
        "32-bit-offsets": "skipped"
    }
    assert (rows[0]["result"], len(listed) >= 20) == ("clean", True)


def test_everything_listed_can_be_explained(doctor):
    for what in ("impls", "rules", "faults", "cases"):
        for line in doctor("list", what).stdout.splitlines()[::60]:
            assert doctor("explain", line.split()[0]).stdout.startswith(line.split()[0])


def test_the_schema_is_printed_and_rejects_a_bad_report(doctor):
    assert json.loads(doctor("schema").stdout)["properties"]["schema_version"] == {"const": 1}
    report = doctor.report(*ROUTER)
    report["cases"][0]["status"] = "fine"
    with pytest.raises(Exception, match="'fine' is not one of"):
        doctor.validate(report)


def test_the_example_report_meets_the_schema(doctor):
    report = json.loads((doctor.root / "docs/example-report.json").read_text())
    doctor.validate(report)
    assert report["devices"][0]["evidence"] == "hardware"
