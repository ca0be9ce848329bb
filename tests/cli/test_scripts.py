"""The set-up scripts, on a staged Debian with nothing installed and no root."""

import os
import pathlib
import re
import shutil
import subprocess

import pytest

SCRIPTS = pathlib.Path(__file__).parents[2] / "scripts"
STAND_INS = {
    "id": "echo 1000",
    "apt-cache": "true",
    "dpkg-query": 'case " $INSTALLED " in *" $4 "*) echo installed ;; esac',
    "cmake": "echo cmake was reached >&2; exit 1",
}


@pytest.mark.parametrize("script", ["doctor", "test"])
def test_one_install_command_is_enough(tmp_path, script):
    shutil.copytree(SCRIPTS, tmp_path / "scripts")
    for folder in ("tests/peers", "build-peers"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "requirements.txt").touch()
    for name, body in STAND_INS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)

    def run(installed):
        variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "INSTALLED": installed}
        return subprocess.run(
            [tmp_path / "scripts" / script], env=variables, capture_output=True, text=True, check=False
        )

    first = run("")
    assert first.returncode == 2
    (asked_for,) = re.findall(r"--no-install-recommends (.*)'", first.stderr)
    second = run(asked_for)
    assert "apt-get" not in second.stderr
    assert "cmake was reached" in second.stderr
