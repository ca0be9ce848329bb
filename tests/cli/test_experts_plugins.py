import pytest
from plugin_support import check_plugin

# The slowest cases add nothing to these verdicts.
SLOWEST = ("*H=2048,*", "*T=130,*", "*T=8200,*", "*T=300,*", "*H=7168,*", "*I=14336,*", "*2880,*calls=*")
SWEPT = ("*pool=*", "*H=16,I=8,*")
SMALL = tuple(word for pattern in SLOWEST + SWEPT for word in ("--skip", pattern))


def test_the_engines_rounding_passes_every_case(doctor):
    cases = check_plugin(doctor, "experts", "", "--skip", "*/replay/*pool=*", expect=0)["cases"]
    assert {case["status"] for case in cases} == {"pass"}


@pytest.mark.parametrize(
    ("seed", "variant"),
    list(enumerate(["unrounded", "double", "backwards", "tanh-sigmoid", "rounds-route-factors"])),
)
def test_any_legal_order_or_rounding_passes(doctor, seed, variant):
    arguments = (*SMALL, "--skip", "*calls=*", "--skip", "*/replay/*", "--seed", seed)
    assert check_plugin(doctor, "experts", variant, *arguments, expect=0)["verdict"] == "safe"


@pytest.mark.parametrize(
    "fault",
    [
        "half-percent",
        "token-1024",
        "rare",
        "11-bit-gate-up-sum",
        "11-bit-down-sum",
        "bf16-products",
        "bf16-route-sum",
        "truncates-a",
        "ties-away",
        "coarse-sigmoid",
        "overflowing-sigmoid",
        "skips-light-routes",
        "merges-repeats",
        "8-bit-ids",
        "caches-weights",
        "writes-past-odd-end",
    ],
)
def test_a_wrong_kernel_fails(doctor, fault):
    report = check_plugin(doctor, "experts", fault, *SMALL, "--fail-fast", "--skip", "*/replay/*", expect=1)
    assert {case["status"] for case in report["failures"]} == {"fail"}
