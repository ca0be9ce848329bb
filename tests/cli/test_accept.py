"""--accept: a known failure only degrades, stays in sight, and hides nothing else."""

import json
import xml.etree.ElementTree as ET

import pytest
from report_support import TINY, broken, healthy, save

FORCED = {"FMOE_MOE_ALIGN_IMPL": "tuned"}
FOLD = (*TINY, "--inject", "histogram-fold")


def accepting(doctor, *patterns, until="2999-12-31"):
    entries = [{"match": pattern, "reason": "issue 7", "until": until} for pattern in patterns]
    return "--accept", save(doctor, "accepted", entries)


def about_entries(report):
    return [finding["id"] for finding in report["findings"] if "until" in finding["evidence"]]


def test_an_accepted_failure_degrades_and_is_still_shown(doctor):
    accept = accepting(doctor, "moe_align/tuned/*", "router/*")
    report = doctor.report(*FOLD, *accept, "--junit", "tests.xml", **FORCED)
    assert (report["verdict"], report["chosen"]["moe_align"]) == ("degraded", None)
    assert {case["accepted"] for case in report["failures"]} == {"issue 7"}
    assert about_entries(report) == ["failure-accepted", "acceptance-unused"]
    tests = ET.parse(doctor.home / "tests.xml").getroot()
    assert (tests.get("failures"), tests.get("skipped")) == ("0", str(len(report["failures"])))
    assert "accepted: issue 7" in doctor(*FOLD, *accept, **FORCED).stdout
    doctor(*FOLD, *accept, "--strict", expect=1, **FORCED)


def test_an_expired_entry_accepts_nothing(doctor):
    accept = accepting(doctor, "moe_align/tuned/*", until="2020-02-29")
    report = doctor.report(*FOLD, *accept, expect=1, **FORCED)
    assert (report["verdict"], about_entries(report)) == ("unsafe", ["acceptance-expired"])


def test_one_failure_more_is_unsafe_and_leads_the_screen(doctor):
    *known, new = [case["id"] for case in doctor.report(*FOLD)["failures"]]
    assert f"fail {new} on" in doctor(*FOLD, *accepting(doctor, *known), expect=1, **FORCED).stdout


@pytest.mark.parametrize(
    "stop", [("--inject", "launch-segfault"), ("--inject", "no-sentinel", "--fail-fast")]
)
def test_cases_that_an_accepted_failure_kept_from_running_are_unverified(doctor, stop):
    report = doctor.report(*TINY, *stop, *accepting(doctor, "moe_align/*"), expect=3, **FORCED)
    assert "were not run after the" in report["reason"]


def test_an_accepted_failure_does_not_cover_a_model(doctor):
    report = doctor.report(*FOLD, "--model", "mixtral-8x7b", *accepting(doctor, "moe_*"), expect=3, **FORCED)
    assert "is not covered" in report["reason"]


def test_the_record_keeps_the_failure_and_not_the_acceptance(doctor):
    rule = {"id": "no-python", "severity": "error", "when": [{"fact": "/host/os", "exists": True}]}
    rules = save(doctor, "rules", [{**rule, "symptom": "s", "message": "m", "workaround": "w"}])
    accept = accepting(doctor, "no-python")
    assert doctor.report(*TINY[:6], "--rules", rules, *accept)["verdict"] == "degraded"
    for command in (("status",), ("env",), ("run",)):
        start = ("--", "true") if command == ("run",) else ()
        doctor(*command, "--python", "none", *start, expect=1)
        result = doctor(*command, "--python", "none", *accept, *start)
        assert "issue 7" in result.stdout + result.stderr


def test_the_gate_passes_only_what_is_accepted(doctor):
    files = save(doctor, "before", healthy()), save(doctor, "after", broken())
    assert "which is accepted" in doctor("diff", *files, *accepting(doctor, "moe_align/tuned/*")).stdout
    assert "acceptance-unused" in doctor("diff", *files, *accepting(doctor, "router/*"), expect=1).stdout
    doctor("diff", *files, *accepting(doctor, "moe_align/tuned/*"), "--require", "moe_align=tuned", expect=1)


GOOD = {"match": "router/*", "reason": "r", "until": "2027-03-31"}


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({**GOOD, "until": "2027-02-30"}, "'until' must be a day"),
        ({**GOOD, "until": "31/03/2027"}, "'until' must be a day"),
        ({**GOOD, "reason": " "}, "'reason' is empty"),
        ({**GOOD, "match": "*/*"}, "every new failure"),
        ({**GOOD, "match": "*=*"}, "every new failure"),
        ({**GOOD, "match": 7}, "'match' cannot be 7"),
        ({**GOOD, "expires": "2027-03-31"}, "unknown key"),
        ({"match": "router/*", "reason": "r"}, "'until' is missing"),
        ("router/*", "expected keys and values"),
    ],
)
def test_a_bad_entry_is_named(doctor, entry, words):
    error = doctor("status", "--accept", save(doctor, "accepted", [GOOD, entry]), expect=2).stderr
    assert "accepted.json, entry 2" in error and words in error


def test_a_file_as_windows_saves_it_reads(doctor):
    (doctor.home / "a.json").write_text(json.dumps([GOOD], indent=2).replace("\n", "\r\n"), "utf-16")
    assert "router/* " in doctor("status", "--accept", "a.json", expect=3).stdout
