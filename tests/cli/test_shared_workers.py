"""What an idle NVIDIA GPU gets, on the cpu back end: lanes as sessions of one process."""

import pytest

QUICK = ("--backend", "cpu", "--level", "quick")


def outcomes(report):
    return {case["id"]: case["status"] for case in report["cases"]}


@pytest.mark.parametrize(
    ("arguments", "failing"),
    [
        (("--only", "handshake/*", "--only", "hybrid/*", "--only", "cpu_experts_bf16/*"), set()),
        (("--only", "moe_align/*", "--inject", "no-sentinel"), {"tuned"}),
        (("--only", "moe_align/*", "--inject", "launch-segfault"), {"tuned"}),
        (("--only", "handshake/*stress=slow_gpu", "--inject", "early-doorbell"), {"stream_memops"}),
    ],
)
def test_shared_and_separate_workers_agree(doctor, arguments, failing):
    shared, separate = (
        doctor.report(*QUICK, "--python", "none", *arguments, FMOE_WORKERS=workers)
        for workers in ("shared", "separate")
    )
    assert {case["impl"] for case in shared["failures"]} == failing
    assert (shared["verdict"], shared["chosen"]) == (separate["verdict"], separate["chosen"])
    assert outcomes(shared).keys() == outcomes(separate).keys()
    assert failing or outcomes(shared) == outcomes(separate)


def test_a_hang_among_sessions_is_blamed_on_its_own_path(doctor):
    arguments = ("--only", "moe_align/*/eager/E=128,T=16,*", "--inject", "launch-hang", "--timeout", 2)
    report = doctor.report(*QUICK, "--python", "none", *arguments, FMOE_WORKERS="shared")
    assert {(case["impl"], case["status"]) for case in report["failures"]} == {("tuned", "timeout")}
    assert report["chosen"]["moe_align"] == "portable"


def test_an_unknown_kind_of_workers_is_bad_usage(doctor):
    assert "FMOE_WORKERS=few" in doctor(*QUICK, FMOE_WORKERS="few", expect=2).stderr
