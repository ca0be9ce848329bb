import codecs
import json
import re
import shutil
import socket
import subprocess

import pytest
from report_support import (
    DEGRADED,
    FIXTURES,
    TINY,
    broken,
    degraded,
    failures,
    healthy,
    hostile,
    on_devices,
    save,
)

FORMATS = ("json", "junit", "markdown", "html", "prometheus", "labels")
ENCODINGS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-16-without-bom": lambda text: text.encode("utf-16-le"),
}


def every_output(doctor, *arguments, **options):
    result = doctor(*arguments, *(f"--{name}=out.{name}" for name in FORMATS), **options)
    return {
        "terminal": result.stdout,
        **{name: (doctor.home / f"out.{name}").read_text() for name in FORMATS},
    }


def labels_in(text):
    return dict(line.split("/", 1)[1].split("=") for line in text.splitlines()[1:])


def test_render_writes_what_check_wrote(doctor):
    first = every_output(
        doctor, *TINY, "--inject", "histogram-fold", "--require", "moe_align=tuned", expect=1
    )
    doctor.validate(json.loads(first["json"]))
    again = every_output(doctor, "render", shutil.copy(doctor.home / "out.json", doctor.home / "in.json"))
    assert labels_in(again.pop("labels")) == labels_in(first.pop("labels"))
    # Durations are rounded when they are saved.
    for name, text in first.items():
        assert re.sub(r"\d+\.\d+", "", again[name]) == re.sub(r"\d+\.\d+", "", text), name


def test_a_report_of_schema_1_still_opens(doctor):
    report = doctor.report("render", DEGRADED)
    assert {name: report[name] for name in degraded()} == degraded()


def test_a_record_of_schema_1_still_opens(doctor):
    folder = doctor.state / f"host-{socket.gethostname()}"
    folder.mkdir(parents=True)
    shutil.copy(FIXTURES / "record-schema-1.json", folder / "cpu-no-python.json")
    status = doctor("status", "--backend", "cpu", "--python", "none", expect=3).stdout
    assert "the record is stale" in status
    assert "package triton: 3.7.1 -> absent" in status


def test_the_required_fields_are_enough(doctor):
    schema = json.loads(doctor("schema").stdout)
    report = {name: broken()[name] for name in schema["required"]}
    for name, kind in (("cases", "case"), ("selection", "choice")):
        report[name] = [
            {key: item[key] for key in schema["$defs"][kind]["required"]} for item in report[name]
        ]
    report.update(facts={"packages": {}, "host": 7}, later_field=[1])
    path = save(doctor, "least", report)
    outputs = every_output(doctor, "render", path)
    doctor.validate(json.loads(outputs["json"]))
    assert failures(report)[0]["detail"] in outputs["terminal"]
    doctor("diff", save(doctor, "good", healthy()), path, expect=1)
    assert "portable (tuned failed)" in doctor("matrix", path).stdout


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_file_reads_the_same_however_it_was_saved(doctor, encoding):
    config = {
        "model_type": "qwen3_moe",
        "num_experts": 6,
        "num_experts_per_tok": 2,
        "hidden_size": 64,
        "moe_intermediate_size": 32,
    }
    path = doctor.home / "config.json"
    for content, command in ((broken(host="nœud-🙂"), ["render"]), (config, ["list", "models", "--model"])):
        text = json.dumps(content, indent=1, ensure_ascii=False)
        path.write_bytes(text.encode())
        clean = doctor(*command, path).stdout
        path.write_bytes(ENCODINGS[encoding](text))
        assert doctor(*command, path).stdout == clean


def edited(**changes):
    return json.dumps({**degraded(), **changes})


BAD_FILES = {
    "empty": ("", "not valid JSON"),
    "truncated": (edited()[:-200], "not valid JSON"),
    "binary": ("\x7fELF\x02\x01", "not valid JSON"),
    "foreign": ('{"model_type": "llama"}', "not a report"),
    "list": ("[" + "{}," * 300_000 + "{}]", "not a report"),
    "matrix": ('{"schema_version": 1, "verdict": "safe", "hosts": []}', "it has no cases"),
    "newer": (edited(schema_version=2), "schema_version 2"),
    "deep": ("[" * 1_000_000, "more than 64 deep"),
    "verdict": (edited(verdict="fine"), "verdict: unknown name 'fine'"),
    "cases": (edited(cases={}), "cases: it must be a list"),
    "case": (edited(cases=[degraded()["cases"][0], {"id": "x"}]), "cases[1]: key 'device' not found"),
    "scope": (edited(scope="gpu"), "scope"),
}


@pytest.mark.parametrize("name", [*BAD_FILES, "large"])
def test_a_bad_file_is_exit_2_with_its_cause(doctor, name):
    content, cause = BAD_FILES.get(name, ("", "larger than 64 MiB"))
    with open(doctor.home / "bad.json", "w") as file:
        file.write(content)
        file.truncate(len(content) if name in BAD_FILES else 2**40)
    for command in (["render"], ["diff", DEGRADED], ["matrix", DEGRADED], ["--baseline"]):
        result = doctor(*command, "bad.json", expect=2)
        assert (result.stdout, result.stderr.count("\n")) == ("", 1)
        assert "bad.json" in result.stderr
        assert cause in result.stderr


def test_brackets_in_text_are_no_depth(doctor):
    doctor("render", save(doctor, "r", {**degraded(), "reason": '\\"' + "[" * 100}))


def test_foreign_text_carries_no_control_character(doctor):
    path = save(doctor, "hostile", hostile())
    outputs = every_output(doctor, "render", path)
    del outputs["json"]
    outputs["diff"] = doctor("diff", save(doctor, "good", healthy()), path, expect=1).stdout
    outputs["matrix"] = doctor("matrix", path).stdout
    outputs["error"] = doctor("render", b"\x1b\xc2\x9b\xff".decode(errors="surrogateescape"), expect=2).stderr
    for name, text in outputs.items():
        assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e\uffff]|^::", text, re.M), name


def test_malformed_utf8_from_a_host_is_replaced(doctor):
    doctor(*TINY, "--markdown", "out.md", TRITON_X=b"a\xff\xed\xa0\x80\xe2".decode(errors="surrogateescape"))
    assert "a" + "\ufffd" * 5 in (doctor.home / "out.md").read_bytes().decode()


def test_labels_are_legal_and_expire(doctor):
    word = "[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?"
    for report in (hostile(), healthy(triton="3.8.0+rocm7.2")):
        report["created"] = "2030-02-28T23:00:00Z"
        text = doctor("render", save(doctor, "r", report), "--labels", "-").stdout
        assert text.startswith("# +expiry-time=2030-03-01T23:00:00Z\n")
        for line in text.splitlines()[1:]:
            assert re.fullmatch(rf"fmoe-doctor\.feature\.node\.kubernetes\.io/{word}=({word})?", line)
    labels = labels_in(text)
    assert (labels["ready"], labels["op.moe_align"], labels["stack.triton"]) == (
        "true",
        "tuned",
        "3.8.0_rocm7.2",
    )


def test_only_a_whole_check_on_hardware_is_ready(doctor):
    emulated = {**degraded(), "partial": False}
    for report in (emulated, {**healthy(), "partial": True}, {**healthy(), "verdict": "unverified"}):
        assert (
            labels_in(doctor("render", save(doctor, "r", report), "--labels", "-").stdout)["ready"] == "false"
        )
    outputs = every_output(doctor, "status", expect=3)
    assert labels_in(outputs["labels"])["verdict"] == "unverified"
    assert "\nfmoe_doctor_ready 0\n" in outputs["prometheus"]


def test_markdown_fits_a_step_summary(doctor):
    report = healthy()
    report["findings"] = [
        {"id": "f", "severity": "note", "message": "<" * 3000, "fix": "", "evidence": {}}
    ] * 400
    text = doctor("render", save(doctor, "r", report), "--markdown", "-").stdout
    assert len(text.encode()) < 2**20
    assert re.search(r"And 3\d\d more.*### Selection", text, re.S)


def test_one_full_disk_does_not_cost_the_other_outputs(doctor):
    assert doctor("render", DEGRADED, "--junit", "/dev/full", "--html", "r.html", expect=2).stdout.startswith(
        "degraded"
    )
    assert (doctor.home / "r.html").read_text().endswith("</html>\n")


def test_redact_reaches_every_format(doctor):
    path = save(doctor, "r", {**broken(host="secret-node"), "reason": "on secret-node"})
    assert "secret-node" in doctor("render", path).stdout
    assert "secret-node" not in str(every_output(doctor, "render", path, "--redact"))
    assert doctor.report(*TINY, "--redact")["facts"]["host"]["name"] == "host"


def test_matrix_groups_equal_hosts_and_names_the_odd_one(doctor):
    reports = [healthy(host=f"n{i}") for i in range(5)] + [broken(host="n5", triton="3.8.0")]
    reports[1].update(seconds=1, fingerprint="another", created="2031-01-01T00:00:00Z")
    reports[1]["devices"][0]["uuid"] = "another"
    reports[1]["facts"]["variables"] = {"PATH": "/another"}
    reports.append(on_devices(healthy(host="n6"), "hip:0", "hip:1"))
    # A smaller pool of another GPU is no oddity.
    for host in ("m0", "m1"):
        reports.append(healthy(host=host))
        reports[-1]["devices"][0]["name"] = "Instinct"
    for index, report in enumerate(reports):
        save(doctor, f"nodes/{index}", report)
    result = doctor("matrix", "nodes", "--json", "-")
    groups = json.loads(result.stdout)["groups"]
    assert [group["hosts"] for group in groups] == [[f"n{i}" for i in range(5)], ["m0", "m1"], ["n5"], ["n6"]]
    assert [group["odd"] and group["odd"]["beside"] for group in groups] == [None, None, 0, 0]
    assert groups[2]["results"]["moe_align"] == {"text": "portable (tuned failed)", "verdict": "degraded"}
    assert groups[3]["odd"]["differences"] == {"GPU count": {"usual": "1", "here": "2"}}
    assert re.search(r"n5 +unlike group 1: triton 3.7.1 -> 3.8.0, verdict safe -> degraded", result.stderr)


def test_bash_completes_from_the_parser(doctor):
    script = doctor("completion", "bash").stdout

    def complete(line):
        words = line.split(" ")
        call = '\nCOMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _fmoe_doctor; echo "${COMPREPLY[@]}"'
        return subprocess.check_output(
            ["bash", "-c", script + call, "", "fmoe-doctor", *words], cwd=FIXTURES, text=True
        ).split()

    assert complete("ma") == ["matrix"]
    assert complete("--level ") == complete("check --level = ") == ["quick", "standard", "deep"]
    assert complete("--inject histogram-f") == ["histogram-fold"]
    assert complete("render rep") == [DEGRADED.name]
    assert complete("list r") == ["rules"]
    assert complete("diff --j") == ["--json"]
    assert complete("explain triton-histogram-f") == ["triton-histogram-fold"]
    assert complete("--require hy") == ["hybrid=tuned", "hybrid=portable", "hybrid=freetoken.layer"]
    assert complete("--require hybrid = t") == complete("check --require = hybrid = t") == ["tuned"]
    assert complete("--require hybrid =") == ["tuned", "portable", "freetoken.layer"]


def test_every_command_has_examples_and_documented_options(doctor):
    manual = "".join(path.read_text() for path in (doctor.root / "docs").glob("*.md"))
    commands = re.findall(
        r"^  ([a-z-]+)  ", doctor("--help").stdout.split("Subcommands:")[1].split("\n\n")[0], re.M
    )
    assert {"check", "fleet", "completion"} <= set(commands)
    for command in commands:
        usage, examples = doctor(command, "--help").stdout.split("Examples:")
        options = set(re.findall(r"^  (--[a-z-]+)", usage, re.M))
        assert f"fmoe-doctor {command}" in examples
        assert set(re.findall(r"--[a-z][a-z-]+", examples)) <= options
        assert [option for option in options if option not in manual] == []
