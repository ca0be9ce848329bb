"""check() and selection()."""

from __future__ import annotations

import importlib.util
import json
import os
import subprocess
import sys
import sysconfig
from typing import Any, Dict

from ._errors import Error, NoRecordError, UsageError
from ._files import executable
from ._native import libfmoe
from ._record import forget_devices, loaded_record


class Report:
    """The result of a check. It is true when the command would exit 0."""

    def __init__(self, data: dict[str, Any], exit_code: int) -> None:
        self.json = data
        self.exit_code = exit_code
        self.verdict: str = data["verdict"]
        self.reason: str = data["reason"]

    def __bool__(self) -> bool:
        return self.exit_code == 0

    def __getitem__(self, key: str) -> Any:
        return self.json[key]

    def __repr__(self) -> str:
        return f"Report(verdict={self.verdict!r}, reason={self.reason!r})"


class Selection(Dict[str, str]):
    """Our implementation of each operation that has a safe one on every visible device."""

    def __init__(self, data: dict[str, Any]) -> None:
        choices = data.get("common_selection", [])
        super().__init__({c["op"]: c["impl"] for c in choices if c["impl"] and "engine" not in c})
        self.json = data
        self.verdict: str = data["verdict"]
        self.reason: str = data["reason"]
        self.engines: dict[str, dict[str, dict[str, Any]]] = {}
        for choice in choices:
            if "engine" in choice:
                self.engines.setdefault(choice["engine"], {})[choice["op"]] = choice

    def __repr__(self) -> str:
        return f"Selection({dict(self)!r}, verdict={self.verdict!r}, reason={self.reason!r})"


def check(*arguments: str | os.PathLike[str], **options: Any) -> Report:
    """Runs `fmoe-doctor check` for this interpreter, in a child process.

    A keyword is an option: `level="quick"`, `allow_busy=True`, `only=["router/*", "moe_align/*"]`.
    """
    if "json" in options:
        raise UsageError("check() takes no json option: the result holds the report")
    command = [str(executable()), "check", *map(os.fsdecode, arguments), "--json", "-"]
    if not any(word.split("=")[0] == "--python" for word in command):
        options = {"python": sys.executable, **options}
    for name, given in options.items():
        option = "--" + name.replace("_", "-")
        for value in given if isinstance(given, (list, tuple)) else [given]:
            if value is not None and value is not False:
                command.append(option if value is True else f"{option}={value}")
    # Whatever comes of it, the old selection no longer stands.
    forget_devices()
    done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, check=False)
    message = done.stderr.decode(errors="replace").strip()
    if done.returncode == 2:
        raise UsageError(message)
    if done.returncode not in (0, 1, 3):
        raise Error(f"fmoe-doctor ended with status {done.returncode}: {message}")
    return Report(json.loads(done.stdout), done.returncode)


def _is_this_environment(data: dict[str, Any]) -> bool:
    """Whether the record is this interpreter's, perhaps under another name such as a shim."""
    checked = {path for path in data["python_path"] if os.path.isdir(path)}
    own = {sysconfig.get_path("stdlib"), sysconfig.get_path("purelib")} & set(sys.path)
    python = data["facts"]["python"] or {}
    return python.get("executable") == sys.executable or (bool(own) and own <= checked <= set(sys.path))


def selection(backend: str | None = None) -> Selection:
    """What the saved record selects now. With no valid record it is empty, and `reason` says why."""
    try:
        with loaded_record(backend) as record:
            data = json.loads(libfmoe().fmoe_report(record))
    except NoRecordError as error:
        return Selection({"verdict": "unverified", "reason": str(error)})
    if not _is_this_environment(data):
        data["common_selection"] = [choice for choice in data["common_selection"] if "engine" not in choice]
        # Engines are checked only on a GPU.
        unchecked = [name for name in data["known_engines"] if importlib.util.find_spec(name)]
        if unchecked and data["scope"] == "gpu" and data["verdict"] in ("safe", "degraded"):
            reason = f"the last check was not of {sys.executable}, which has {', '.join(unchecked)}"
            data.update(verdict="unverified", reason=reason)
    return Selection(data)
