import json

import pytest

SHORT = ("--level", "quick", "--only", "router/tuned/eager/*")


@pytest.mark.parametrize(
    ("arguments", "variables", "cause"),
    [
        ("--frobnicate", {}, "--frobnicate"),
        ("chek", {}, "chek"),
        ("--level fast", {}, "quick"),
        ("--backend tpu", {}, "cuda"),
        ("--seed -1", {}, "--seed"),
        ("--seed 1x", {}, "--seed"),
        ("--timeout 0", {}, "--timeout"),
        ("--timeout nan", {}, "--timeout"),
        ("--device 3", {}, "1 device"),
        ("--device gpu0", {}, "--device"),
        ("--only nothing", {}, "matches no case"),
        ("--only router/* --only typo", {}, "typo"),
        ("--skip *", {}, "leave no case"),
        ("--inject nothing", {}, "histogram-fold"),
        ("--model llama", {}, "mixtral"),
        ("--python /no/such/python", {}, "no such program"),
        ("--python /bin/false", {}, "does not work as Python"),
        ("--plugin /no/such.so", {}, "No such file"),
        ("--plugin /etc/passwd", {}, "cannot load plug-in"),
        ("--json /no/such/folder/r.json", {}, "No such file"),
        ("--json .", {}, "Is a directory"),
        ("--inject tie-order status", {}, "status does not take --inject"),
        ("list nothing", {}, "cases"),
        ("explain nothing", {}, "nothing"),
        ("self-test --only nothing", {}, "no fault"),
        ("run", {}, "needs a command"),
        ("check -- true", {}, "starts no server"),
        ("", {"FMOE_MOE_ALIGN_IMPL": "fast"}, "tuned, portable"),
        ("status", {"FMOE_MOE_ALIGN_IMPL": "fast"}, "tuned, portable"),
        ("", {"FMOE_ALIGN_IMPL": "tuned"}, "FMOE_MOE_ALIGN_IMPL"),
        ("", {"FMOE_STATE_DIR": "/etc/passwd/state"}, "FMOE_STATE_DIR"),
        ("", {"FMOE_CACHE_DIR": "/etc/passwd/cache"}, "FMOE_CACHE_DIR"),
        ("", {"FMOE_NVRTC": "/no/such.so"}, "FMOE_NVRTC"),
    ],
)
def test_bad_input_gives_one_line_and_exit_2(doctor, arguments, variables, cause):
    result = doctor(*arguments.split(), expect=2, **variables)
    assert result.stdout == ""
    assert len(result.stderr.splitlines()) == 1
    assert cause in result.stderr


def test_a_library_with_no_entry_point_is_refused(doctor):
    assert "exports none" in doctor("--plugin", doctor.libraries / "driver.so", expect=2).stderr


def test_an_error_leaves_the_old_report(doctor):
    (doctor.home / "r.json").write_text("old")
    doctor("--only", "nothing", "--json", "r.json", expect=2)
    assert (doctor.home / "r.json").read_text() == "old"


def test_a_report_is_replaced_and_not_rewritten(doctor):
    (doctor.home / "r.json").write_text("old")
    with open(doctor.home / "r.json") as reader:
        doctor(*SHORT, "--json", "r.json")
        assert reader.read() == "old"
    assert json.loads((doctor.home / "r.json").read_text())["verdict"] == "safe"


def test_a_full_disk_is_exit_2_and_the_verdict_still_shows(doctor):
    result = doctor(*SHORT, "--json", "/dev/full", expect=2)
    assert result.stdout.startswith("safe")
    assert "No space left" in result.stderr


def test_an_unwritable_home_is_only_a_note(doctor):
    report = doctor.report("--level", "quick", HOME="/etc/passwd", TMPDIR=doctor.home)
    assert doctor.severities(report) == {
        "cache-unwritable": "note",
        "state-unwritable": "note",
    }


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--tp", 2), "differ from the command's"),
        (("--model", "mixtral-8x7b"), "the command serves gpt-oss-20b"),
    ],
)
def test_our_options_cannot_contradict_a_command(doctor, options, words):
    command = ("--python", "none", *options, "--", "vllm", "serve", "gpt-oss-20b", "-tp", 4)
    assert words in doctor("check", *command, expect=2).stderr
    assert words in doctor("run", *command, expect=3).stderr
