"""The healthy executor. These also run under ThreadSanitizer, which planted races would trip."""

import json

import pytest

QUICK = ("--level", "quick")
ON_THE_CPU = ("--only", "cpu_experts_q4_0/*", "--only", "hybrid/*")


def test_every_handshake_passes(doctor):
    report = doctor.report("--only", "handshake/*")
    assert report["chosen"] == {"handshake": "stream_memops"}
    skipped = {(case["impl"], case["mode"]) for case in report["cases"] if case["status"] != "pass"}
    assert skipped == {("eager", "replay")}


@pytest.mark.parametrize("forced", ["stream_memops", "graph_nodes", "host_callback", "eager", "spin_kernel"])
def test_cpu_and_hybrid_experts_run_with_the_forced_handshake(doctor, forced):
    report = doctor.report(*QUICK, *ON_THE_CPU, "--skip", "*/avx512/*", FMOE_HANDSHAKE_IMPL=forced)
    replays = {case["status"] for case in report["cases"] if case["mode"] == "replay"}
    assert (report["verdict"], replays) == ("safe", {"skip" if forced == "eager" else "pass"})


def test_a_soak_judges_every_call_and_leaves_no_threads(doctor):
    # A sanitizer's own memory grows, so the verdict is for test_replay_faults.py.
    (device,) = json.loads(doctor.start("soak", "--duration", "1s", "--json", "-").communicate()[0])[
        "devices"
    ]
    assert (device["stopped_by"], device["handshake"]) == (None, "stream_memops")
    assert device["handshakes"] > device["calls"] > device["rebuilds"] >= 48
    assert not any(device["growth"][name]["grew"] for name in ("threads", "descriptors", "device_bytes"))
