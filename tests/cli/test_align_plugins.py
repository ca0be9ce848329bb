import shlex

import pytest
from plugin_support import check_plugin


@pytest.mark.parametrize("variant", ["", "descending", "dirty-tails", "declines-some", "noisy"])
def test_a_right_kernel_passes(doctor, variant):
    report = check_plugin(doctor, "align", variant, expect=0)
    assert report["verdict"] == "safe"
    assert {case["impl"] for case in report["cases"]} == {"plugin.align"}


@pytest.mark.parametrize(
    "fault",
    [
        "narrow-ids",
        "keeps-above-extra",
        "2048-experts",
        "16-bit-routes",
        "empty-batch",
        "pads-full-blocks",
        "caches-on-a-sample",
        "reads-past-end",
        "writes-before",
        "sentinel-after-total",
        "sorts-its-input",
        "error",
        "declines-at-random",
    ],
)
def test_a_wrong_kernel_fails(doctor, fault):
    report = check_plugin(doctor, "align", fault, "--fail-fast", expect=1)
    assert {case["status"] for case in report["failures"]} == {"fail"}


def test_a_rare_fault_is_marked_intermittent(doctor):
    failures = check_plugin(doctor, "align", "rare", expect=1)["failures"]
    assert all(case["intermittent"] for case in failures)
    doctor(*shlex.split(failures[0]["reproduce"])[1:], TEST_PLUGIN="rare", expect=1)


def test_a_filter_must_leave_the_plugin_a_case(doctor):
    assert (
        "no case for the plug-in"
        in doctor("--plugin", doctor.libraries / "align.so", "--only", "router/*", expect=2).stderr
    )


@pytest.mark.parametrize(("fault", "status"), [("segfault", "crash"), ("exit", "crash"), ("hang", "timeout")])
def test_a_lost_worker_is_charged_to_its_case_and_the_run_goes_on(doctor, fault, status):
    arguments = ("--level", "quick", "--only", "router/*", "--timeout", 4)
    report = check_plugin(doctor, "align", fault, *arguments, expect=1)
    assert [(case["impl"], case["status"]) for case in report["failures"]] == [("plugin.align", status)]
    assert report["chosen"] == {"router": "tuned"}


def test_declining_everything_is_unverified(doctor):
    assert check_plugin(doctor, "align", "declines-all", expect=3)["verdict"] == "unverified"
