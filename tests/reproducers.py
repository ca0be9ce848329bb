"""Takes a check's failure through `reproduce`, and runs the script that it writes."""

import subprocess
import sys


class Reproducer:
    """The variables plant the fault. With no check, the caller has written report.json."""

    def __init__(self, doctor, check, *options, verdict=1, **variables):
        self.doctor = doctor
        self.folder = doctor.home / "bug"
        if check:
            doctor(check[0], "--json", "report.json", *check[1:], expect=verdict, **variables)
        self.screen = doctor("reproduce", "report.json", "--out", "bug", *options, **variables).stdout
        self.script = (self.folder / "repro.py").read_text()
        self.text = (self.folder / "report.md").read_text().replace("\\", "")

    def files(self):
        return sorted(path.name for path in self.folder.iterdir())

    def run(self, expect, *arguments, **variables):
        variables = {**self.doctor.variables, **{name: str(value) for name, value in variables.items()}}
        command = [sys.executable, "-B", self.folder / "repro.py", *arguments]
        result = subprocess.run(command, env=variables, cwd="/", capture_output=True, text=True)
        assert result.returncode == expect, result.stdout + result.stderr
        return result.stdout + result.stderr
