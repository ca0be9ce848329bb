"""What a Python worker reports having used, for an engine that does all that real ones do."""

import json
import subprocess
import sys

import pytest
from conftest import ROOT

ENGINE = """
import ctypes, glob, importlib.util, os, pathlib, tempfile
import helper

here = pathlib.Path(__file__).parent
ctypes.CDLL(str(here / "libalias.so"))
os.getenv("MINE_UNSET"), os.environ["MINE_SET"], os.getenv("SLURM_JOB_ID"), os.getenv("MINE_CACHE_DIR")
dict(os.environ), os.environ.copy()
(here / "table.json").read_text()
os.path.exists(os.environ["MINE_TUNED"] + "/E=8.json")
glob.glob(str(here / "configs/*.json"))
importlib.util.find_spec("faster_kernels"), importlib.util.find_spec("mine.compiled")
open(os.environ["MINE_CACHE_DIR"] + "/kernel.cubin").close()
open("/proc/cpuinfo").close()
with tempfile.NamedTemporaryFile(suffix=".ptx") as source:
    os.path.exists(source.name + ".o")

def later():
    from . import lazy
    return "MINE_LATE" in os.environ
"""
WORKER = """
import json
from fmoe_worker.footprint.watcher import Watcher
watcher = Watcher({"engine": "mine", "variables": ["NATIVE_*", "EXACT"]})
import mine
first = watcher.news()
mine.later()
print(json.dumps([first, watcher.news()]))
"""


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    home = tmp_path_factory.mktemp("footprint")
    # As Poetry has it: the environment lies inside a cache.
    site = home / ".cache/site"
    files = {
        site / "mine/__init__.py": ENGINE,
        site / "helper.py": "import importlib.util\nimportlib.util.find_spec('unrelated')",
        **{site / "mine" / name: "" for name in ("lazy.py", "unused.py", "table.json", "configs/a.json")},
        home / "kernels/kernel.cubin": "",
    }
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    subprocess.run(["cc", "-shared", "-xc", "/dev/null", "-o", site / "mine/libreal.so"], check=True)
    (site / "mine/libalias.so").symlink_to("libreal.so")
    variables = {"HOME": home, "TMPDIR": home, "PYTHONPATH": f"{site}:{ROOT / 'python'}"}
    variables.update(MINE_CACHE_DIR=home / "kernels", MINE_TUNED=home / "tuned")
    variables.update(MINE_SET="1", NATIVE_SWITCH="1", NEVER_READ="1")
    # -S keeps out whatever this host's .pth files would import.
    output = subprocess.check_output([sys.executable, "-BS", "-c", WORKER], env=variables, cwd="/")
    return json.loads(output.decode().replace(f"{site}/", "@").replace(f"{home}/", "@"))


def ours(paths):
    return {path[1:] for path in paths if path.startswith("@")}


def test_files_are_those_loaded_or_looked_for(reported):
    assert ours(reported[0]["files"]) == {
        *("mine/__init__.py", "helper.py", "mine/libalias.so", "mine/table.json"),
        *("tuned/E=8.json", "faster_kernels", "faster_kernels.py"),
        # Code in these places would run at the start, or in place of what was loaded.
        *("sitecustomize.py", "helper", "fmoe_worker", "fmoe_worker.py"),
    }
    assert "/proc/cpuinfo" not in reported[0]["files"]
    assert ours(reported[0]["folders"]) == {"mine", "mine/configs"}


def test_variables_are_those_asked_for_by_name(reported):
    named = {"MINE_UNSET", "MINE_SET", "MINE_TUNED", "NATIVE_SWITCH", "EXACT", "LD_LIBRARY_PATH"}
    assert set(reported[0]["variables"]) == named


def test_what_is_used_later_is_reported_later(reported):
    assert reported[1] == {"files": ["@mine/lazy.py"], "folders": [], "variables": ["MINE_LATE"]}
