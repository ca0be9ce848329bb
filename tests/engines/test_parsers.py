"""The flags that turn graphs off, against the parsers of real releases."""

import ast
import fnmatch
import importlib
import importlib.machinery
import json
import pathlib
import sys
import types
from unittest import mock

import fmoe_worker.engines
import pytest
from fmoe_worker.probes.arguments import first_taken
from releases import Release

# The source that builds each parser. It is run as it is, and all else that it imports is a mock.
PARSER_SOURCE = (
    "freetoken/server/args.py",
    "sglang/srt/server_args.py",
    "sglang/srt/arg_groups/arg*.py",
    "sglang/srt/arg_groups/choices.py",
    "sglang/srt/configs/unlimited_ocr_v2.py",
    "sglang/srt/arg_groups/field*.py",
)
BY_PHASE = ["--disable-decode-cuda-graph", "--disable-prefill-cuda-graph"]


class AnyDefaults(type):
    """FreeToken takes its defaults from a base class, and asserts what some of them are."""

    def __getattr__(cls, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return mock.ANY


class Mocked(types.ModuleType):
    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return AnyDefaults(name, (), {}) if name == "SchedulerConfig" else mock.MagicMock()


class ParserImports:
    def __init__(self, release):
        self._release = release

    def find_spec(self, name, path=None, target=None):
        if name.split(".")[0] in (*sys.stdlib_module_names, "msgspec", "fmoe_worker"):
            return None
        stem = name.replace(".", "/")
        files = self._release.names & {f"{stem}.py", f"{stem}/__init__.py"}
        real = [file for file in files if any(fnmatch.fnmatch(file, glob) for glob in PARSER_SOURCE)]
        return importlib.machinery.ModuleSpec(name, self, loader_state=real, is_package=True)

    def create_module(self, spec):
        return None if spec.loader_state else Mocked(spec.name)

    def exec_module(self, module):
        for file in module.__spec__.loader_state:
            exec(compile(self._release.read(file), file, "exec"), vars(module))


def candidates(engine):
    description = pathlib.Path(fmoe_worker.engines.__file__).with_name(engine) / "engine.json"
    return json.loads(description.read_text())["eager_arguments"]


@pytest.fixture
def parser_of(monkeypatch):
    def build(engine, version):
        release = Release(engine, version)
        # pip must have what it imports before everything becomes a mock.
        for name in release.names:
            if any(fnmatch.fnmatch(name, glob) for glob in PARSER_SOURCE):
                release.read(name)
        monkeypatch.setattr(sys, "meta_path", [ParserImports(release), *sys.meta_path])
        return importlib.import_module(f"fmoe_worker.engines.{engine}.arguments").parser()

    with mock.patch.dict(sys.modules):
        yield build


@pytest.mark.parametrize(
    ("engine", "version", "expected"),
    [
        ("freetoken", "0.1.2", ["--cuda-graph-max-bs", "0"]),
        ("freetoken", "0.2.1", ["--cuda-graph-max-bs", "0"]),
        ("sglang", "0.5.3", ["--disable-cuda-graph"]),
        ("sglang", "0.5.12", ["--disable-cuda-graph"]),
        ("sglang", "1.0.1", BY_PHASE),
    ],
)
def test_a_release_takes_the_flags_that_we_offer(parser_of, engine, version, expected):
    assert first_taken(parser_of(engine, version), candidates(engine)) == expected


def test_a_flag_that_stops_the_server_is_refused(parser_of):
    assert first_taken(parser_of("sglang", "1.0.1"), [["--disable-cuda-graph"]]) == []


def test_a_deprecated_flag_comes_last(parser_of):
    old, new = ["--moe-backend", "auto"], ["--moe-strategy", "auto"]
    assert first_taken(parser_of("freetoken", "0.2.1"), [old, new]) == new


@pytest.mark.parametrize("version", ["0.11.0", "0.26.0", "0.36.0"])
def test_vllms_source_has_its_flag_and_the_names_that_we_call(version):
    """Its parser is built from every configuration class, so it is only read here."""
    nodes = list(ast.walk(Release("vllm", version).parsed("vllm/engine/arg_utils.py")))
    added = {
        node.args[0].value
        for node in nodes
        if isinstance(node, ast.Call)
        and ast.unparse(node.func).endswith(".add_argument")
        and isinstance(node.args[0], ast.Constant)
    }
    assert set(candidates("vllm")[0]) <= added
    names = {node.name for node in nodes if isinstance(node, (ast.alias, ast.ClassDef))}
    assert {"AsyncEngineArgs", "FlexibleArgumentParser"} <= names
