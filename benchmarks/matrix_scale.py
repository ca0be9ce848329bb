"""Times `fmoe-doctor matrix` on more and more standard reports: the example, grown to 5,000 cases."""

from __future__ import annotations

import itertools
import json
import os
import pathlib
import subprocess
import tempfile
import time

ROOT = pathlib.Path(__file__).resolve().parents[1]
CASES = 5000


def report_text() -> str:
    report = json.loads((ROOT / "docs/example-report.json").read_text())
    cases = zip(range(CASES), itertools.cycle(report["cases"]))
    report["cases"] = [{**case, "id": f"{case['id']},n={index}"} for index, case in cases]
    report["facts"]["host"]["name"] = "@host@"
    report["facts"]["packages"]["triton"]["version"] = "@triton@"
    return json.dumps(report)


def main() -> None:
    text = report_text()
    print(f"{len(text) / 1e6:.2f} MB each\nreports  seconds  processor seconds  peak MB")
    with tempfile.TemporaryDirectory() as folder:
        paths = [pathlib.Path(folder, f"{index}.json") for index in range(1000)]
        for index, path in enumerate(paths):
            path.write_text(text.replace("@host@", f"n{index}").replace("@triton@", f"3.{index % 10}.0"))
        for count in (250, 500, 1000):
            command = [ROOT / "build/bin/fmoe-doctor", "matrix", *paths[:count], "--html", "/dev/null"]
            start = time.monotonic()
            process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            if status != 0:
                raise SystemExit("matrix failed")
            seconds, busy = time.monotonic() - start, usage.ru_utime + usage.ru_stime
            print(f"{count:7}  {seconds:7.1f}  {busy:17.1f}  {usage.ru_maxrss / 1000:7.0f}")


if __name__ == "__main__":
    main()
