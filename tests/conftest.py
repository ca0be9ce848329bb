import json
import os
import pathlib
import subprocess

import jsonschema
import pytest

pytest.register_assert_rewrite("fault_pairs", "reproducers")

ROOT = pathlib.Path(__file__).resolve().parents[1]
BUILD = pathlib.Path(os.environ.get("FMOE_BUILD", ROOT / "build"))
VALIDATOR = jsonschema.Draft202012Validator(json.loads((ROOT / "reports/report.schema.json").read_text()))


class Doctor:
    """The built executable, with its own home and no GPU."""

    program = str(BUILD / "bin/fmoe-doctor")
    libraries = BUILD / "test_libraries"
    root = ROOT
    validate = staticmethod(VALIDATOR.validate)

    def __init__(self, home):
        self.home = home
        self.state = home / ".local/state/fmoe-doctor"
        kept = {
            name: value
            for name, value in os.environ.items()
            if name == "PATH" or name.endswith("SAN_OPTIONS")
        }
        self.variables = {**kept, "HOME": str(home), "CUDA_VISIBLE_DEVICES": ""}

    @staticmethod
    def severities(report):
        """Of the findings, but for the note that our own mask earns on a host with a GPU."""
        found = {one["id"]: one["severity"] for one in report["findings"]}
        if report["facts"]["system"]["gpu_count"]:
            assert found.pop("gpus-hidden") == "note"
        return found

    def start(self, *arguments, stdout=subprocess.PIPE, **variables):
        return subprocess.Popen(
            [self.program, *map(str, arguments)],
            env={**self.variables, **{name: str(value) for name, value in variables.items()}},
            cwd=self.home,
            stdout=stdout,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
        )

    def __call__(self, *arguments, expect=0, **variables):
        process = self.start(*arguments, **variables)
        out, err = process.communicate()
        assert process.returncode == expect, f"{out}\n{err}"[-4000:]
        return subprocess.CompletedProcess(arguments, expect, out, err)

    def report(self, *arguments, **options):
        report = json.loads(self(*arguments, "--json", "-", **options).stdout)
        self.validate(report)
        report["failures"] = [case for case in report["cases"] if case["status"] not in ("pass", "skip")]
        report["chosen"] = {choice["op"]: choice["impl"] for choice in report["selection"]}
        return report


@pytest.fixture(scope="session")
def new_doctor():
    return Doctor


@pytest.fixture
def doctor(tmp_path):
    return Doctor(tmp_path)
