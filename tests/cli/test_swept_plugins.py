"""Kernels that are wrong only in some range of sizes or values. The filters only spare the other cases."""

import pytest


def failures(doctor, name, fault, cases):
    plugin = ("--plugin", doctor.libraries / f"{name}.so")
    only = ("--only", f"*/plugin.{name}/eager/{cases}", "--fail-fast")
    return doctor.report(*plugin, *only, TEST_PLUGIN=fault, expect=1)["failures"]


@pytest.mark.parametrize("name", ["align", "experts"])
@pytest.mark.parametrize("experts", [60, 72, 96, 160, 288, 384])
def test_a_fault_at_one_count_of_experts_is_caught(doctor, name, experts):
    assert failures(doctor, name, f"experts-{experts}", f"E={experts},*")[0]["status"] == "fail"


@pytest.mark.parametrize(
    ("name", "fault", "cases"),
    [
        ("align", "top-k-22", "*k=22,*"),
        ("align", "ragged-large-batch", "*T=?????,*"),
        ("align", "wide-blocks-many-experts", "*B=???,*"),
        ("align", "wide-blocks-long-batch", "*B=???,*"),
        ("align", "long-batch", "*T=?????,*"),
        ("experts", "top-k-22", "*k=22,*"),
        ("experts", "top-k-29", "*k=29,*"),
        ("experts", "ragged-large-batch", "*T=?????,*"),
        ("experts", "long-batch", "*T=7????,*"),
        ("experts", "large-output", "*T=4099,*H=????,*"),
        ("experts", "skips-negative-weights", "*values=*"),
        ("experts", "clamps-large-weights", "*values=*"),
        ("experts", "nan-from-next-row", "*values=*"),
        ("experts", "nan-from-last-row", "*values=*"),
    ],
)
def test_the_standard_level_catches_it(doctor, name, fault, cases):
    assert failures(doctor, name, fault, cases)[0]["status"] == "fail"
