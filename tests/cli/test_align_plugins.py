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
    ],
)
def test_a_wrong_kernel_fails(doctor, fault):
    assert {case["status"] for case in check_plugin(doctor, "align", fault, expect=1)["failures"]} == {"fail"}


def test_a_rare_fault_is_marked_intermittent(doctor):
    assert all(case["intermittent"] for case in check_plugin(doctor, "align", "rare", expect=1)["failures"])


@pytest.mark.parametrize(("fault", "status"), [("segfault", "crash"), ("exit", "crash"), ("hang", "timeout")])
def test_a_lost_worker_is_charged_to_its_case_and_the_run_goes_on(doctor, fault, status):
    arguments = ("--level", "quick", "--only", "router/*", "--timeout", 4)
    report = check_plugin(doctor, "align", fault, *arguments, expect=1)
    assert [(case["impl"], case["status"]) for case in report["failures"]] == [("plugin.align", status)]
    assert report["chosen"] == {"router": "tuned"}


def test_declining_everything_is_unverified(doctor):
    assert check_plugin(doctor, "align", "declines-all", expect=3)["verdict"] == "unverified"
