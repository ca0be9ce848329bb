import shlex

import pytest

ALIGN = "E=77,T=5,k=3,B=7,ids=invalid"
LAYER = "E=3,T=5,k=2,H=32,I=96,act=silu,ids=skewed"
UNLISTED = [
    f"moe_align/tuned/replay/{ALIGN}",
    "moe_align/portable/eager/E=5000,T=9,k=40,B=1000,ids=ragged",
    "moe_align/portable/eager/E=1,T=0,k=1,B=1,ids=one,calls=4",
    "router/portable/eager/kind=grouped_max,E=72,T=3,k=35,groups=2of3,scale=1.5",
    "router/tuned/eager/kind=deepseek_v4_hash,E=9,T=0,k=3,padded=yes,vocabulary=7",
    f"experts_nvfp4/tuned/eager/{LAYER}",
    f"cpu_experts_q4_0/scalar/eager/{LAYER}",
    f"hybrid/portable/eager/format=bf16,split=mixed,{LAYER},calls=7",
    "hybrid/tuned/eager/format=bf16,split=mixed,E=1,T=1,k=1,H=8,I=8,act=gelu,ids=uniform,calls=7",
    "handshake/eager/eager/sizes=3,largest=7,layers=1,executors=3,stress=none",
    "grouped_lora/portable/eager/E=3,T=7,r=3,K=5,N=9,scale=0.5,rows=gaps,splits=host,padded=input,to=5",
]


def naming(*ids):
    return [word for one in ids for word in ("--case", one)]


def test_unlisted_cases_of_every_operation_run_and_leave_no_record(doctor):
    report = doctor.report(*naming(*UNLISTED))
    assert {case["id"]: case["status"] for case in report["cases"]} == dict.fromkeys(UNLISTED, "pass")
    assert not list(doctor.state.glob("*.json"))


def test_an_unlisted_case_is_explained(doctor):
    assert f"--case {UNLISTED[0]}" in doctor("explain", UNLISTED[0]).stdout
    assert "B is missing" in doctor("explain", "moe_align/tuned/eager/E=1,T=1,k=1,ids=one", expect=2).stderr


def test_an_unlisted_failure_is_reproduced_by_its_command(doctor):
    plugin = ("--plugin", doctor.libraries / "align.so")
    named = naming("moe_align/plugin.align/eager/ids=last,B=16,k=2,T=51,E=2500")
    (first,) = doctor.report(*plugin, *named, TEST_PLUGIN="2048-experts", expect=1)["cases"]
    assert first["id"] == "moe_align/plugin.align/eager/E=2500,T=51,k=2,B=16,ids=last"
    command = shlex.split(first["reproduce"])[1:]
    (again,) = doctor.report(*command, TEST_PLUGIN="2048-experts", expect=1)["cases"]
    assert (again["id"], again["detail"]) == (first["id"], first["detail"])


@pytest.mark.parametrize(
    ("impl", "says"),
    [("fast", "unknown implementation 'fast'"), ("plugin.mine", "no --plugin"), ("vllm.align", "vllm.align")],
)
def test_an_implementation_that_is_not_here_is_refused(doctor, impl, says):
    assert says in doctor(*naming(UNLISTED[0], f"moe_align/{impl}/eager/{ALIGN}"), expect=2).stderr


def test_a_named_case_that_is_skipped_is_not_safe_beside_a_pass(doctor):
    declined = "moe_align/tuned/eager/E=5000,T=1,k=1,B=16,ids=one"
    report = doctor.report(*naming(UNLISTED[0], declined), expect=3)
    assert f"{declined} did not run" in report["reason"]
