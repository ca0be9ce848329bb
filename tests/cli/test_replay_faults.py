import json

import pytest

QUICK = ("--level", "quick")


def soak(doctor, *arguments, **options):
    # Memory that AddressSanitizer holds back would count as growth.
    unquarantined = doctor.variables.get("ASAN_OPTIONS", "") + ":quarantine_size_mb=0"
    return json.loads(
        doctor(
            "soak", "--duration", "1", "--json", "-", *arguments, ASAN_OPTIONS=unquarantined, **options
        ).stdout
    )


@pytest.mark.parametrize("fault", ["replay-drops-wait", "sixteen-slots"])
def test_a_missing_wait_selects_eager(doctor, fault):
    report = doctor.report(*QUICK, "--inject", fault)
    assert (report["verdict"], report["chosen"]["handshake"]) == ("degraded", "eager")
    assert {(case["op"], case["mode"], case["in_graph"]) for case in report["failures"]} == {
        ("handshake", "replay", True)
    }
    hybrid = {(case["mode"], case["status"]) for case in report["cases"] if case["op"] == "hybrid"}
    assert hybrid == {("eager", "pass"), ("replay", "skip")}


def test_a_lost_upload_is_named(doctor):
    arguments = (*QUICK, "--only", "router/tuned/*", "--inject", "replay-stale-input")
    report = doctor.report(*arguments, FMOE_ROUTER_IMPL="tuned", expect=1)
    assert {case["detail"] for case in report["failures"]} == {
        "wave 32, replay 1: the new inputs did not reach the device"
    }


def test_forcing_a_broken_handshake_is_unsafe(doctor):
    arguments = (*QUICK, "--only", "handshake/*", "--inject", "replay-drops-wait")
    assert doctor.report(*arguments, FMOE_HANDSHAKE_IMPL="graph_nodes", expect=1)["chosen"] == {
        "handshake": None
    }


def test_a_healthy_soak_is_safe(doctor):
    assert soak(doctor)["verdict"] == "safe"


def test_a_soak_finds_a_leak(doctor):
    result = soak(doctor, "--inject", "executor-leaks", expect=1)
    assert result["devices"][0]["growth"]["threads"]["grew"]


@pytest.mark.parametrize("fault", ["route-on-both-sides", "freed-node-parameters", "reversed-flags"])
def test_a_soak_stops_at_a_wrong_answer(doctor, fault):
    assert soak(doctor, "--inject", fault, expect=1)["devices"][0]["stopped_by"]["status"] == "fail"


def test_a_handshake_that_was_never_replayed_is_not_selected(doctor):
    assert doctor.report(*QUICK, "--only", "handshake/*/eager/*")["chosen"] == {"handshake": "eager"}


@pytest.mark.parametrize("duration", ["0", "-5s", "30x", "m", "nan", "1e9h"])
def test_a_bad_duration_is_refused(doctor, duration):
    assert "--duration takes" in doctor("soak", f"--duration={duration}", expect=2).stderr
