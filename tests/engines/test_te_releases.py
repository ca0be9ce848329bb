"""The contract probe on real releases, beside a plain reading by `ast` and a run of the shim's own code."""

import ast
import contextlib
import fnmatch
import functools
import inspect
import textwrap
from unittest import mock

import pytest
from releases import EVERY_RELEASE, Release, every, numbers

CALLEE = "transformer_engine/pytorch/module/grouped_linear.py"
BASE = "transformer_engine/pytorch/module/base.py"
CALLER = "megatron/bridge/peft/utils.py"
# The first and last TransformerEngine that each series of shims fits. The others make no private call.
FITS = {(0, 5): ((2, 12), (2, 14)), (0, 6): ((2, 15), (2, 18))}
# One for each layout, beside a shim on either side of where it stops fitting.
PAIRS = [
    ("1.9.0", "0.4.2"),
    ("1.13.0", "0.5.0"),
    ("2.9.0", "0.6.0"),
    ("2.10.0", "0.5.0"),
    ("2.11.0", "0.5.0"),
    ("2.12.0", "0.5.0"),
    ("2.14.0", "0.5.0"),
    ("2.14.0", "0.6.0"),
    ("2.15.0", "0.5.0"),
    ("2.15.0", "0.6.0"),
    ("2.17.0", "0.6.0"),
    ("2.18.0", "0.6.0"),
    ("2.19.0", "0.6.0"),
    ("2.20.2", "0.6.2"),
    ("2.21.0", "0.6.2"),
    ("2.21.0", "0.8.0"),
]


def series(version):
    return numbers(version)[:2]


if EVERY_RELEASE:
    PAIRS = [
        (engine, bridge)
        for engine in every("transformer-engine-cu12", (1, 9))
        for bridge in every("megatron-bridge", (0, 3))
    ]

release = functools.lru_cache(maxsize=None)(Release)


def member(scope, *names):
    for name in names:
        (scope,) = (node for node in scope.body if getattr(node, "name", None) == name)
    return scope


def layout_of(engine):
    forward = member(engine.parsed(CALLEE), "_GroupedLinear", "forward")
    params = [one.arg for one in forward.args.args] + [f"*{forward.args.vararg.arg}"]
    for step in forward.body:
        if isinstance(step, ast.Assign) and ast.unparse(step.value) == "non_tensor_args":
            return params, [one.id for one in step.targets[0].elts]
    return params, None


def stand_in_layer(engine):
    """Has the methods that this release has, and a context manager where it has one."""
    classes = (
        member(engine.parsed(CALLEE), "GroupedLinear"),
        member(engine.parsed(BASE), "TransformerEngineBaseModule"),
    )
    methods = {node.name: node for one in classes for node in one.body if isinstance(node, ast.FunctionDef)}
    layer = mock.MagicMock(name="layer")
    for name in ("prepare_forward", "end_forward", "_get_quantizers"):
        if name not in methods or "contextmanager" in map(ast.unparse, methods[name].decorator_list):
            delattr(layer, name)
    if hasattr(layer, "_get_quantizers"):
        layer._get_quantizers.return_value = [[None]] * 6
    if b"self._fp8_workspaces" in engine.read(BASE):
        layer._fp8_workspaces = {}
    return layer


def shim_succeeds(engine, bridge, name):
    """Runs that one method on mocks, against a forward with this release's parameters and unpacking."""
    params, fields = layout_of(engine)
    scope = {}
    unpacking = f"({', '.join(fields)}) = non_tensor_args" if fields else ""
    source = f"""
        def forward({", ".join(params)}):
            {unpacking}
            return locals()
    """
    exec(textwrap.dedent(source), scope)
    private = mock.Mock(forward=scope["forward"], apply=functools.partial(scope["forward"], None))
    wanted = [
        node
        for node in ast.walk(bridge.parsed(CALLER))
        if isinstance(node, ast.FunctionDef) and (node.name == name or node.name.startswith("_te_grouped"))
    ]
    scope = {
        "inspect": inspect,
        "cache": lambda function: function,
        "torch": mock.MagicMock(),
        "TEPytorchGroupedLinearAutograd": private,
        "TEPytorchIsCPUOffloadEnabled": bool,
    }
    exec("\n".join(["from __future__ import annotations", *map(ast.unparse, wanted)]), scope)
    adapter = mock.MagicMock()
    adapter._get_te_grouped_linear_helper.return_value = stand_in_layer(engine)
    splits = [16]
    given = {"weight": mock.MagicMock(shape=(1, 16, 16)), "m_splits": splits}
    if "projection" in inspect.signature(scope[name]).parameters:
        given.update(projection="linear_in", active_expert_indices=(0,))
    with contextlib.suppress(AttributeError, TypeError, ValueError):
        seen = scope[name](adapter, mock.MagicMock(), **given)
        return len(seen["weights_and_biases"]) == 2 and any(
            seen.get("m_splits") is one for one in (splits, scope["torch"].tensor.return_value)
        )
    return False


@pytest.mark.parametrize(("engine", "bridge"), PAIRS)
def test_a_pair_reads_as_its_source_says(doctor, engine, bridge):
    engine, bridge = release("transformer-engine-cu12", engine), release("megatron-bridge", bridge)
    engine.install(doctor.home, CALLEE, BASE)
    # The probe also looks for a call in the files beside the shim.
    bridge.install(doctor.home, *fnmatch.filter(bridge.names, CALLER.replace("utils", "*")))
    fits = FITS.get(series(bridge.version))
    status = (
        "no-caller" if not fits else "match" if fits[0] <= series(engine.version) <= fits[1] else "mismatch"
    )

    report = doctor.report(
        "probe", "--site-packages", doctor.home, "--workload", "lora", expect=int(status == "mismatch")
    )
    facts = report["facts"]["transformer_engine"]
    assert (facts["params"], facts["fields"]) == layout_of(engine)
    assert (facts["status"], facts["version"], facts["vendor"]) == (status, engine.version, "nvidia")
    found = [one["id"] for one in report["findings"] if one["id"].startswith("te-")]
    assert found == (["te-grouped-linear-contract"] if status == "mismatch" else [])
    assert (b'"_GroupedLinear"' in bridge.read(CALLER)) == bool(fits)
    if fits:
        assert facts["caller"]["only_under_fp8"] == (series(bridge.version) >= (0, 6))
        assert shim_succeeds(engine, bridge, facts["caller"]["function"]) == (status == "match")
