"""What deploy/ ships: checked against the real schemas, and its commands run."""

import json
import os
import pathlib
import shlex
import shutil
import subprocess
import sys

import pytest
import yaml
from report_support import TINY, layer_report, save

ROOT = pathlib.Path(__file__).resolve().parents[2]
DEPLOY = ROOT / "deploy"
TOOLS = ROOT / "build-integrations"


def python_tool(name, *arguments):
    variables = {**os.environ, "PYTHONPATH": str(TOOLS / "python")}
    return subprocess.run([sys.executable, TOOLS / "python/bin" / name, *arguments], env=variables).returncode


def shell(doctor, command, **variables):
    path = f"{doctor.home}:{pathlib.Path(doctor.program).parent}:/usr/bin:/bin"
    variables = {**doctor.variables, "PATH": path, **{name: str(value) for name, value in variables.items()}}
    return subprocess.run(
        command, cwd=doctor.home, env=variables, capture_output=True, text=True, timeout=300
    )


def script(path, text):
    path.write_text("#!/bin/sh\n" + text)
    path.chmod(0o755)
    return path


def test_the_manifests_meet_the_kubernetes_schemas(tmp_path):
    manifests = sorted((DEPLOY / "kubernetes").glob("*.yaml"))
    assert len(manifests) == 2
    assert python_tool("kubernetes-validate", "--strict", *manifests) == 0
    (tmp_path / "typo.yaml").write_text(manifests[0].read_text().replace("hostPID", "hostPid"))
    assert python_tool("kubernetes-validate", "--strict", tmp_path / "typo.yaml") != 0


def test_the_daemonset_checks_once_and_the_server_starts_on_a_record(doctor):
    pod = yaml.safe_load((DEPLOY / "kubernetes/init-container.yaml").read_text())["spec"]
    check, serve = pod["initContainers"][0]["command"], [*pod["containers"][0]["command"][:-2], "true"]
    assert shell(doctor, serve).returncode == 3
    assert shell(doctor, [*check, "--help"]).returncode == 0

    (container,) = yaml.safe_load((DEPLOY / "kubernetes/daemonset.yaml").read_text())["spec"]["template"][
        "spec"
    ]["containers"]
    # Ends the loop after its second round.
    script(doctor.home / "sleep", '[ ! -e slept ] || kill "$PPID"\ntouch slept\n')
    result = shell(doctor, container["command"], BACKEND="cpu", LEVEL="quick", FEATURES=".", METRICS=".")
    assert result.stdout.count("scope: cpu-only") == 1
    assert "/verdict=safe\n" in (doctor.home / "fmoe-doctor").read_text()
    assert 'fmoe_doctor_verdict{verdict="safe"} 1\n' in (doctor.home / "fmoe-doctor.prom").read_text()
    assert shell(doctor, serve).returncode == 0


@pytest.mark.parametrize("code", [0, 1, 2, 3, 124])
def test_nhc_drains_only_on_exit_1(doctor, code):
    words = shlex.split((DEPLOY / "nhc.conf").read_text().splitlines()[-1])
    assert words[:7] == ["*", "||", "check_cmd_status", "-t", "20", "-r", "0"]
    stand_in = script(doctor.home / "stand-in", f'echo "$*"; exit {code}\n')
    result = shell(doctor, [word.replace("/usr/local/bin/fmoe-doctor", str(stand_in)) for word in words[7:]])
    assert (result.stdout, result.returncode != 0) == ("status\n", code == 1)


def test_the_action_and_its_example_are_valid(tmp_path):
    assert (
        python_tool(
            "check-jsonschema", "--builtin-schema", "vendor.github-actions", DEPLOY / "action/action.yml"
        )
        == 0
    )
    # As a repository, so that actionlint also holds the example to the action's inputs.
    shutil.copytree(DEPLOY, tmp_path / "deploy")
    for folder in (".git", ".github/workflows"):
        (tmp_path / folder).mkdir(parents=True)
    example = (DEPLOY / "action/example-workflow.yml").read_text()
    for text, code in ((example, 0), (example.replace("baseline:", "base:"), 1)):
        (tmp_path / ".github/workflows/example.yml").write_text(text)
        assert subprocess.run([TOOLS / "conda/bin/actionlint"], cwd=tmp_path).returncode == code


def test_the_action_reports_and_exits_as_the_check_does(doctor):
    (step,) = yaml.safe_load((DEPLOY / "action/action.yml").read_text())["runs"]["steps"]

    def run(name, arguments="", baseline="", command="", accept=""):
        inputs = {
            "BACKEND": "cpu",
            "LEVEL": "quick",
            "NAME": name,
            "BASELINE": baseline,
            "COMMAND": command,
            "ACCEPT": accept,
            "ARGUMENTS": " ".join(TINY[-2:]) + "\n" + arguments,
        }
        assert set(inputs) == set(step["env"])
        return shell(
            doctor,
            ["bash", "-c", step["run"]],
            GITHUB_ACTION_PATH=DEPLOY / "action",
            GITHUB_OUTPUT="output",
            GITHUB_STEP_SUMMARY="summary",
            **inputs,
        )

    assert run("good").returncode == 0
    result = run("bad", "--inject histogram-fold", "fmoe-reports/good.json")
    first, *log, resume, annotation = result.stdout.splitlines()
    assert result.returncode == 1
    assert resume == f"::{first.split('::stop-commands::')[1]}::"
    assert log[0].startswith("degraded")
    assert annotation.startswith("::error title=fmoe-doctor::Exit 1, verdict degraded")
    assert sorted(path.suffix for path in (doctor.home / "fmoe-reports").glob("bad.*")) == [
        ".html",
        ".json",
        ".xml",
    ]
    shutil.copy(doctor.home / "fmoe-reports/good.json", doctor.home / "fmoe-reports/report.json")
    assert run("good", "--typo").returncode == 2
    assert (doctor.home / "output").read_text() == "verdict=safe\nverdict=degraded\nverdict=\n"
    assert "## fmoe-doctor: degraded, gate failed" in (doctor.home / "summary").read_text()

    accepted = save(doctor, "accepted", [{"match": "moe_align/*", "reason": "r", "until": "2999-01-01"}])
    assert (
        run("known", "--inject histogram-fold", "fmoe-reports/report.json", accept=accepted).returncode == 0
    )

    serve = "vllm serve mixtral-8x7b \\\n  -tp 2 --served-model-name 'a b'"
    assert run("layer", "--python none", command=serve).returncode == 3
    (served,) = json.loads((doctor.home / "fmoe-reports/layer.json").read_text())["served"]
    assert (served["model"], served["tp"], served["status"]) == ("mixtral-8x7b", 2, "unverified")

    report = save(doctor, "worked-round", layer_report({"triton": "fail", "humming": "pass"}))
    checked = f'[ "$1" = check ] && set -- render {report} --json fmoe-reports/layer.json\n'
    script(doctor.home / "fmoe-doctor", f'{checked}exec {doctor.program} "$@"\n')
    run("layer", command=serve)
    assert (
        (doctor.home / "output").read_text().endswith("verdict=degraded\narguments=--moe-backend humming\n")
    )
