"""The unmodified executable on the hip back end, against the simulated runtime."""

import pytest

QUICK = ("--backend", "hip", "--level", "quick")


def rocm(doctor, profile):
    major = 6 if profile.startswith("6.") else 7
    del doctor.variables["CUDA_VISIBLE_DEVICES"]
    doctor.variables.update(ROCM_PATH=str(doctor.libraries / f"hip-{major}"), FMOE_SIMULATED_HIP=profile)


def handshake_reason(report):
    return report["selection"][0]["reason"]


@pytest.mark.parametrize("target", ["gfx942", "gfx1101"])
@pytest.mark.parametrize(
    ("release", "verdict", "handshake", "reason"),
    [
        ("6.3", "degraded", "eager", "this runtime has no hipGraphAddBatchMemOpNode"),
        ("7.2.4", "degraded", "eager", "hipErrorNotSupported"),
        ("7.14", "degraded", "graph_nodes", "does not capture stream writes and waits"),
        ("10.0", "safe", "stream_memops", "stream_memops passed"),
    ],
)
def test_each_release_gets_its_handshake(doctor, target, release, verdict, handshake, reason):
    rocm(doctor, f"{release},{target}")
    report = doctor.report(*QUICK)
    assert (report["verdict"], report["chosen"]["handshake"]) == (verdict, handshake)
    assert reason in handshake_reason(report)
    assert {(case["impl"], case["mode"]) for case in report["failures"]} <= {("host_callback", "replay")}
    assert {impl for op, impl in report["chosen"].items() if op.startswith(("experts", "hybrid"))} == {
        "tuned"
    }
    assert release.startswith(report["facts"]["hip"]["rocm_version"])
    (device,) = report["devices"]
    assert (device["arch"], device["evidence"]) == (target, "simulation")
    assert device["code"]["router"]["compiler"] == f"embedded code object for {target}"
    assert f"FMOE_HANDSHAKE_IMPL={handshake}" in doctor("env").stdout


@pytest.mark.parametrize("target", ["gfx90a", "gfx1201"])
def test_the_standard_level_passes(doctor, target):
    rocm(doctor, f"10.0,{target}")
    out = doctor("--backend", "hip").stdout
    assert out.startswith("safe  scope: gpu, simulated")
    assert "HIP 7.15.0, ROCm 10.0" in out


def test_a_mixed_pair_gets_one_choice_that_suits_both(doctor):
    rocm(doctor, "10.0,gfx950,gfx1030")
    report = doctor.report(*QUICK)
    experts = {
        choice["device"]: choice["impl"] for choice in report["selection"] if choice["op"] == "experts_bf16"
    }
    assert (report["verdict"], experts) == ("safe", {"hip:0": "tuned", "hip:1": "portable"})
    assert "FMOE_EXPERTS_BF16_IMPL=portable" in doctor("env").stdout


def test_an_integrated_gpu_is_masked(doctor):
    rocm(doctor, "10.0,gfx1036,gfx1030")
    assert [device["id"] for device in doctor.report(*QUICK)["devices"]] == ["hip:1"]
    out = doctor("env").stdout
    assert ("export HIP_VISIBLE_DEVICES=1" in out, "simulated" in out) == (True, True)
    assert doctor.report("status", HIP_VISIBLE_DEVICES=1)["devices"][0]["arch"] == "gfx1030"


def test_a_mask_of_cudas_follows_ours(doctor):
    rocm(doctor, "10.0,gfx1036,gfx1030")
    report = doctor.report(
        *QUICK, "--only", "moe_align/portable/eager/E=128,T=1,*", CUDA_VISIBLE_DEVICES="0,1"
    )
    (fix,) = (found["fix"] for found in report["findings"] if found["id"] == "integrated-gpu-masked")
    assert fix == "export HIP_VISIBLE_DEVICES=1 CUDA_VISIBLE_DEVICES=1"


def test_a_gpu_that_was_not_checked_leaves_the_record_unverified(doctor):
    rocm(doctor, "7.14,gfx1030,gfx906")
    doctor(*QUICK, expect=3)
    doctor("status", expect=3)


def test_self_test_tells_a_faulty_host_from_a_false_alarm(doctor):
    rocm(doctor, "7.14,gfx1030")
    out = doctor("self-test", "--backend", "hip", "--only", "replay-drops-wait").stdout
    assert ("host-fault" in out, "1 of 1 planted fault caught" in out) == (True, True)


def test_cards_without_a_uuid_keep_separate_records(doctor):
    rocm(doctor, "10.0,gfx1100,gfx1151,gfx1200")
    report = doctor.report(*QUICK, "--only", "router/*")
    assert len({device["uuid"] for device in report["devices"]}) == 3


def test_absent_features_are_no_failure(doctor):
    rocm(doctor, "10.0,no-wait-values,gfx1100")
    report = doctor.report(*QUICK, "--only", "handshake/*")
    assert (report["verdict"], report["chosen"]) == ("safe", {"handshake": "host_callback"})


def test_freed_node_parameters_are_caught(doctor):
    arguments = (*QUICK, "--only", "handshake/graph_nodes/*", "--inject", "freed-node-parameters")
    rocm(doctor, "7.14,gfx1201")
    assert doctor.report(*arguments, expect=1)["failures"][0]["in_graph"]


def test_a_fault_in_every_fifth_process_is_caught(doctor):
    rocm(doctor, "10.0,fifth-process,gfx942")
    report = doctor.report("--backend", "hip", "--only", "router/*/replay/*", expect=1)
    assert report["chosen"] == {"router": None}
    assert any(case["intermittent"] for case in report["failures"])


def test_a_replay_that_never_returns_is_a_timeout(doctor):
    rocm(doctor, "10.0,replay-never-returns,gfx1100")
    report = doctor.report(*QUICK, "--only", "router/*", "--timeout", 2, expect=1)
    assert {(case["mode"], case["status"]) for case in report["failures"]} == {("replay", "timeout")}
    assert {case["status"] for case in report["cases"] if case["mode"] == "eager"} == {"pass"}


@pytest.mark.parametrize(
    ("profile", "cause"),
    [
        ("10.0,init-never-returns,gfx942", "gpu-unusable"),
        ("10.0", "hipErrorNoDevice"),
        ("10.0,gfx1036", "no code object for gfx1036"),
    ],
)
def test_a_gpu_that_cannot_be_used_is_unverified(doctor, profile, cause):
    rocm(doctor, profile)
    assert cause in doctor(*QUICK, "--timeout", 1, expect=3).stdout


def test_a_planted_fault_without_hiprtc_is_not_run(doctor):
    rocm(doctor, "10.0,gfx942")
    assert (
        "with planted faults"
        in doctor(*QUICK, "--only", "router/*", "--inject", "tie-order", expect=3).stdout
    )
