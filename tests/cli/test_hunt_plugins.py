"""hunt, on plug-ins and an adapter whose faults lie between the sizes that the levels list."""

import json
import shlex
import sys

NATIVE = ("--backend", "cpu", "--python", "none")
PYTHON = ("--backend", "cpu", "--python", sys.executable)
PLUGIN = """
import numpy, torch

def moe_align(ids, block, experts):
    flat, bins = ids.flatten().numpy(), experts + 1
    size = len(flat) * block if len(flat) < bins else len(flat) + bins * (block - 1)
    kept = numpy.flatnonzero((flat >= 0) & (flat < bins))
    if 1300 <= len(ids) <= 1900:
        kept = kept[:-1]
    kept = kept[numpy.argsort(flat[kept].astype("int16"), kind="stable")]
    counts = numpy.bincount(flat[kept], minlength=bins)
    blocks = -(-counts // block)
    padding = numpy.cumsum(blocks * block - counts) - (blocks * block - counts)
    routes, owners = numpy.full(size, len(flat)), numpy.zeros(-(-size // block))
    routes[numpy.arange(len(kept)) + padding[flat[kept]]] = kept
    owners[: blocks.sum()] = numpy.repeat(numpy.arange(bins), blocks)
    return [torch.tensor(one, dtype=torch.int32) for one in (routes, owners, [blocks.sum() * block])]
"""
ADAPTER = """
import os

def router(shape, tensors):
    def call():
        weights, ids = tensors["logits"].softmax(-1).topk(shape["top_k"])
        wrong = shape["tokens"] % 2 == 1 and os.access("faulty", os.F_OK)
        return [weights / weights.sum(-1, keepdim=True) * (2 if wrong else 1), ids.int()]
    return call

takes = {"kind": "softmax", "padded": False, "renormalize": True}
path = {"op": "router", "name": "softmax", "bind": router, "takes": takes}
ENGINE = {"name": "mine", "runs_on": ["cpu"], "paths": [path]}
"""


def library(doctor, name="align"):
    return (*NATIVE, "--plugin", doctor.libraries / f"{name}.so", "--only", "*/plugin.*")


def size(case_id, name):
    return int(dict(pair.split("=") for pair in case_id.rsplit("/")[-1].split(","))[name])


def first_failure(report, find):
    return next(case for case in report["failures"] if case["id"] == find["cases"][0])


def repeat(doctor, failure, expect=1, **variables):
    doctor(*shlex.split(failure["reproduce"])[1:], expect=expect, **variables)


def test_two_faults_of_a_library_that_the_standard_level_misses_are_found_apart(doctor):
    faulty = {"TEST_PLUGIN": "between-the-lists"}
    # The plug-in cannot tell a replay from another call.
    eager = (*library(doctor), "--skip", "*/replay/*")
    assert doctor.report(*eager, **faulty)["verdict"] == "safe"
    report = doctor.report("hunt", "--cases", 400, *eager, expect=1, **faulty)
    crash, wrong = report["hunt"]["finds"]
    assert (crash["symptom"], wrong["symptom"]) == ("crashes", "gives wrong values")
    assert all(128 < size(one, "B") < 192 for one in crash["cases"])
    assert all(1300 <= size(one, "T") <= 1900 for one in wrong["cases"])
    assert wrong["where"].startswith("T is 1")
    assert sorted(crash["cases"] + wrong["cases"]) == sorted(case["id"] for case in report["failures"])
    statuses = [case["status"] for case in report["cases"]]
    assert "skip" not in statuses
    assert {"pass", "fail"} <= set(statuses[statuses.index("crash") :])
    for find in (crash, wrong):
        assert find["repeats"] == "alone"
        repeat(doctor, first_failure(report, find), **faulty)
        repeat(doctor, first_failure(report, find), expect=0)
    assert not doctor.state.exists()


def test_a_fault_of_a_python_plugin_that_the_standard_level_misses_is_found(doctor):
    (doctor.home / "mine.py").write_text(PLUGIN)
    mine = (*PYTHON, "--plugin", "mine.py", "--only", "*/plugin.*/eager/*")
    assert doctor.report(*mine)["verdict"] == "safe"
    (find,) = doctor.report("hunt", "--cases", 200, *mine, expect=1)["hunt"]["finds"]
    assert all(1300 <= size(one, "T") <= 1900 for one in find["cases"])
    assert find["repeats"] == "alone"


def test_a_find_that_needs_the_call_before_it_gets_a_command_with_both(doctor):
    report = doctor.report("hunt", "--cases", 60, *library(doctor), expect=1, TEST_PLUGIN="grows-late")
    (find,) = report["hunt"]["finds"]
    failure = first_failure(report, find)
    assert find["repeats"] == "in_sequence"
    assert failure["reproduce"].count("--case") > 1
    repeat(doctor, failure, TEST_PLUGIN="grows-late")


def test_healthy_code_is_quiet_and_a_seed_decides_the_cases(doctor):
    def ids(name, cases, seed):
        report = doctor.report("hunt", "--cases", cases, "--seed", seed, *library(doctor, name))
        assert (report["verdict"], report["hunt"]["finds"]) == ("safe", [])
        assert {case["status"] for case in report["cases"]} == {"pass"}
        return [case["id"] for case in report["cases"]]

    longer = ids("align", 40, 1)
    assert longer[:10] == ids("align", 20, 1)[:10] != ids("align", 20, 2)[:10]
    assert len(ids("experts", 20, 0)) > 30


def test_our_kernels_are_quiet_and_an_injected_fault_is_worked_round(doctor):
    ours = ("hunt", *NATIVE, "--only", "moe_align/*/eager/E=??,T=??,*,ids=skewed", "--cases", 2)
    assert doctor.report(*ours)["verdict"] == "safe"
    assert not list(doctor.state.rglob("*.json"))
    report = doctor.report(*ours, "--inject", "histogram-fold", "--strict", expect=1)
    assert report["verdict"] == "degraded"
    assert {(find["op"], find["impl"]) for find in report["hunt"]["finds"]} == {("moe_align", "tuned")}


def test_accepted_finds_only_degrade_unless_the_hunt_gave_up(doctor):
    (doctor.home / "a.json").write_text(
        json.dumps([{"match": "moe_align/*", "reason": "known", "until": "2999-01-01"}])
    )
    hunt = ("hunt", "--cases", 5, *library(doctor), "--accept", "a.json")
    assert "find moe_align/plugin.align returns error 7 in" in doctor(*hunt, TEST_PLUGIN="error").stdout
    assert "gave up on" in doctor(*hunt, "--fail-fast", expect=3, TEST_PLUGIN="error").stdout
    assert doctor.report(*hunt, expect=3, TEST_PLUGIN="declines-all")["verdict"] == "unverified"


def test_a_find_stands_in_the_record_until_the_same_trial_passes(doctor):
    (doctor.home / "mine.py").write_text(ADAPTER)
    (doctor.home / "faulty").touch()
    hunt = ("hunt", *PYTHON, "--adapter", "mine.py", "--only", "*/mine.*/eager/*T=??,*", "--cases", 4)
    found = {case["id"] for case in doctor.report(*hunt, expect=1)["failures"]}
    assert {case["id"] for case in doctor.report("status", expect=1)["failures"]} == found
    (doctor.home / "faulty").unlink()
    assert {case["id"] for case in doctor.report(*hunt, "--seed", 1, expect=1)["failures"]} == found
    doctor(*hunt)
    # A hunt's passes vouch for nothing.
    assert doctor.report("status", expect=3)["failures"] == []


def test_an_interrupted_hunt_still_reports(doctor):
    report = doctor.report("hunt", "--duration", "1h", *library(doctor), expect=3, TEST_PLUGIN="interrupts")
    assert report["reason"] == "the hunt was interrupted"
    assert {case["status"] for case in report["cases"]} == {"pass"}


def test_bad_usage_names_its_cause(doctor):
    for arguments, cause in [
        (("--only", "moe_aling/*"), "--only 'moe_aling/*' matches no case"),
        (("--only", "router/*", "--skip", "*/router"), "--skip '*/router' matches no case"),
        (("--only", "router/*", "--skip", "router/*"), "the filters leave no case"),
        (("--only", "router/*", "--plugin", doctor.libraries / "align.so"), "no case for the plug-in"),
        (("--model", "mixtral-8x7b"), "only with --engine"),
        (("--cases", "0"), "--cases takes a number"),
        (("--duration", "soon"), "--duration takes a time"),
    ]:
        assert cause in doctor("hunt", *NATIVE, *arguments, expect=2).stderr
