"""TransformerEngine's private contract, read off staged packages."""

import shutil
import sys

import pytest
from te_sources import (
    BASE,
    CALLEE,
    CALLER,
    IMPORTS,
    ORDER_BY_PATTERN,
    PLAIN_METHODS,
    ROCM_2_14,
    ROCM_DEV,
    ROCM_VALUES,
    TE_2_9,
    TE_2_14,
    TE_2_15,
    TE_2_17,
    TE_2_18,
    TE_2_21,
    VALUES,
    bridge,
    distributions,
    engine,
    literal,
    lookup,
    method,
    table,
    without,
    written_out,
)

CONTRACT = "te-grouped-linear-contract"
LORA = ("--workload", "lora")
EXTRAS = ["m_splits_tensor", "actual_m_splits", "unpad_output"]
FOUNDING = {**engine(ROCM_2_14), **bridge(lookup(), ORDER_BY_PATTERN)}
FIXED = bridge(lookup({**VALUES, **ROCM_VALUES}), ORDER_BY_PATTERN)


def stage(doctor, *parts):
    site = doctor.home / "site"
    shutil.rmtree(site, ignore_errors=True)
    for name, content in {name: content for part in parts for name, content in part.items()}.items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        if content is not None:
            (site / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return site


def ours(report):
    return {found["id"]: found for found in report["findings"] if found["id"].startswith("te-")}


def probe(doctor, *parts, options=(), **more):
    report = doctor.report("probe", "--site-packages", stage(doctor, *parts), *options, **more)
    return report["facts"]["transformer_engine"], ours(report)


def assert_match(doctor, *parts):
    facts, findings = probe(doctor, *parts, options=LORA)
    assert (facts["status"], facts.get("missing"), findings) == ("match", [], {}), facts.get("summary")
    return facts


def assert_mismatch(doctor, *parts):
    facts, findings = probe(doctor, *parts, options=LORA, expect=1)
    assert (facts["status"], findings[CONTRACT]["severity"]) == ("mismatch", "error")
    return facts, findings[CONTRACT]


def assert_unknown(doctor, *parts, why, options=()):
    facts, findings = probe(doctor, *parts, options=(*LORA, *options))
    assert (facts["status"], findings[CONTRACT]["severity"]) == ("unknown", "warning")
    assert findings[CONTRACT]["message"].startswith("It is unknown")
    assert why in findings[CONTRACT]["message"]


@pytest.mark.parametrize("layout", [ROCM_2_14, ROCM_DEV], ids=["2.14", "dev"])
def test_the_founding_error_and_its_fix(doctor, layout):
    facts, finding = assert_mismatch(doctor, FOUNDING, engine(layout))
    assert (facts["missing"], facts["misplaced"]) == (EXTRAS, [])
    assert "it does not supply m_splits_tensor, actual_m_splits, unpad_output. That" in finding["message"]
    assert "share_expert_adapters=False" in finding["message"]
    assert finding["fix"].startswith(
        "Add m_splits_tensor=None, actual_m_splits=None, unpad_output=False "
        f"to the lookup in _project ({CALLER})"
    )
    assert_match(doctor, engine(layout), FIXED)


def test_the_defaults_in_the_fix_are_read_from_the_public_forward(doctor):
    other = ROCM_2_14.but(public="m_splits_tensor=(), actual_m_splits=[0], *, unpad_output=True")
    _, finding = assert_mismatch(doctor, FOUNDING, engine(other))
    assert "m_splits_tensor=(), actual_m_splits=[0], unpad_output=True" in finding["fix"]
    _, finding = assert_mismatch(doctor, FOUNDING, engine(ROCM_2_14.but(public="unpad_output=False")))
    assert finding["fix"].startswith("Install a TransformerEngine")


def test_no_defaults_are_offered_where_they_would_not_be_enough(doctor):
    _, finding = assert_mismatch(doctor, FOUNDING, {BASE: PLAIN_METHODS.replace("end_forward", "other")})
    assert finding["fix"].startswith("Install a TransformerEngine")


def test_a_mismatch_is_a_warning_unless_the_workload_is_lora(doctor):
    _, findings = probe(doctor, FOUNDING)
    assert findings[CONTRACT]["severity"] == "warning"
    for workload in ("lora", "train"):
        assert CONTRACT in doctor("probe", "--site-packages", "site", "--workload", workload, expect=1).stdout


def test_a_check_of_gradients_keeps_it(doctor):
    layer = ("--backend", "cpu", "--python", sys.executable, "--engine", "megatron", "--model", "gpt-oss-20b")
    for files, severities in ((FOUNDING, ["error"]), ({**FOUNDING, **FIXED}, [])):
        report = doctor.report(*layer, "--workload", "train", expect=3, PYTHONPATH=stage(doctor, files))
        assert [found["severity"] for found in ours(report).values()] == severities


def test_our_kernels_passing_does_not_clear_it(doctor):
    command = (
        "check",
        "--backend",
        "cpu",
        "--python",
        sys.executable,
        "--level",
        "quick",
        "--only",
        "grouped_lora/*",
    )
    for files, options, status, severities in (
        (FOUNDING, (), 0, ["warning"]),
        (FOUNDING, LORA, 1, ["error"]),
        ({**FOUNDING, **FIXED}, LORA, 0, []),
    ):
        report = doctor.report(*command, *options, expect=status, PYTHONPATH=stage(doctor, files))
        assert report["cases"] and not report["failures"]
        assert [found["severity"] for found in ours(report).values()] == severities


def test_the_plan_is_recorded_field_by_field(doctor):
    facts, _ = assert_mismatch(doctor, FOUNDING)
    assert facts["params"] == ["ctx", "inp", "non_tensor_args", "*weights_and_biases"]
    assert facts["fields"] == ROCM_2_14.fields
    assert facts["caller"] == {
        "file": CALLER,
        "function": "_project",
        "style": "lookup",
        "only_under_fp8": False,
    }
    values = {**VALUES, "module": "the module"}
    values.update({name: name for name in VALUES if name.endswith("_quantizers")})
    assert facts["plan"]["fields"] == [
        {"field": name, "value": values.get(name), "status": "missing" if name in EXTRAS else "supplied"}
        for name in ROCM_2_14.fields
    ]
    assert facts["plan"]["unused"] == ["weight_workspaces", "cache_weight"]


@pytest.mark.parametrize("layout", [TE_2_14, TE_2_15, TE_2_17], ids=["2.14", "2.15", "2.17"])
def test_fields_that_a_cuda_build_does_not_unpack_change_nothing(doctor, layout):
    before, after = (assert_match(doctor, FOUNDING, engine(layout), shim)["plan"] for shim in ({}, FIXED))
    assert [row["field"] for row in before["fields"]] == layout.fields
    assert [row["field"] for row in before["parameters"]] == layout.params
    assert after == {**before, "unused": before["unused"] + EXTRAS}


LAYOUTS = {"2.14": TE_2_14, "2.15": TE_2_15, "2.17": TE_2_17, "2.18": TE_2_18, "rocm": ROCM_DEV}


@pytest.mark.parametrize("written_for", LAYOUTS)
def test_a_literal_tuple_fits_its_own_layout_alone(doctor, written_for):
    shim = bridge(literal(LAYOUTS[written_for]))
    assert assert_match(doctor, engine(LAYOUTS[written_for]), shim)["caller"]["style"] == "literal"
    for layout in (TE_2_9, TE_2_21, *(LAYOUTS[name] for name in without(LAYOUTS, written_for))):
        assert_mismatch(doctor, engine(layout), shim)


SPLICED = f"""\
shared = {written_out(TE_2_17.fields[:16])}
tail = {written_out(TE_2_17.fields[-3:])}
if "m_splits" in takes:
    buffers = (None, None) if "out" in takes and "dgrad_out" in takes else ()
    everything = (x, m_splits, (*shared, [None] * len(weights), False) + tail, *buffers, *weights)
else:
    middle = ([None] * len(weights), False) if "_fp8_workspaces" in vars(layer) else (layer,)
    everything = (x, (m_splits, *shared, *middle, *tail), *weights)
return Private.apply(*everything)
"""


def test_spliced_tuples_follow_the_signature(doctor):
    for layout in (TE_2_15, TE_2_17, TE_2_18):
        assert_match(doctor, engine(layout), bridge(SPLICED))
    # Its test for the older layout holds there too.
    facts, finding = assert_mismatch(doctor, engine(TE_2_14), bridge(SPLICED))
    assert (facts["missing"], "it passes 22 fields for 21" in finding["message"]) == (["module"], True)
    assert_match(doctor, engine(TE_2_14), {BASE: PLAIN_METHODS.replace("_fp8_", "_")}, bridge(SPLICED))


def test_a_lookup_that_is_skipped_does_not_count(doctor):
    shim = bridge(f'if "m_splits" in takes:\n    {literal(TE_2_17)}{lookup({**VALUES, **ROCM_VALUES})}')
    assert_match(doctor, engine(ROCM_2_14), shim)
    facts, finding = assert_mismatch(doctor, engine(ROCM_DEV), shim)
    assert (facts["missing"], facts["caller"]["style"]) == (EXTRAS, "literal")
    assert "it passes 21 fields for 24" in finding["message"]
    assert "unpad_output=False in TransformerEngine's order, to the call" in finding["fix"]


def test_parameters_round_the_tuple_count(doctor):
    facts, finding = assert_mismatch(doctor, engine(TE_2_18), bridge(lookup()))
    assert facts["missing"] == ["out", "dgrad_out"]
    assert {row["status"] for row in facts["plan"]["fields"]} == {"supplied"}
    assert finding["fix"].startswith("Add out=None, dgrad_out=None")
    assert_match(doctor, engine(TE_2_18), bridge(lookup(after="head += (None, None)")))
    facts, _ = assert_mismatch(
        doctor, engine(TE_2_17), bridge(lookup(after="head = (x, settings, m_splits)"))
    )
    assert facts["misplaced"] in (["m_splits"], ["non_tensor_args"])


@pytest.mark.parametrize(
    "unpacking",
    [
        f"({', '.join(TE_2_14.fields)}) = non_tensor_args",
        "(\n" + "".join(f"    {name},  # why\n" for name in TE_2_14.fields) + ") = non_tensor_args",
    ],
    ids=["one line", "comments"],
)
def test_a_shim_whose_pattern_is_defeated_fails_though_it_has_every_name(doctor, unpacking):
    assert assert_match(doctor, engine(TE_2_14, unpacking), bridge(lookup()))["fields"] == TE_2_14.fields
    _, finding = assert_mismatch(doctor, engine(TE_2_14, unpacking), FIXED)
    assert "it raises RuntimeError: the fields were not found" in finding["message"]


@pytest.mark.parametrize(
    ("base", "fault"),
    [
        (PLAIN_METHODS.replace("    def prepare", "    @contextmanager\n    def prepare"), "context manager"),
        (PLAIN_METHODS.replace("end_forward", "other"), "GroupedLinear.end_forward, which this version"),
    ],
    ids=["prepare_forward", "end_forward"],
)
def test_the_methods_round_the_call_count(doctor, base, fault):
    facts, finding = assert_mismatch(doctor, engine(TE_2_14), {BASE: base}, bridge(lookup()))
    assert (facts["missing"], fault in finding["message"]) == ([], True)


def test_the_right_count_in_the_wrong_order_is_a_mismatch(doctor):
    swapped = literal(TE_2_14, fp8="layer.sequence_parallel", sequence_parallel="layer.fp8")
    facts, _ = assert_mismatch(doctor, engine(TE_2_14), bridge(swapped))
    assert (facts["missing"], facts["misplaced"]) == ([], ["fp8", "sequence_parallel"])
    in_its_own_order = table({name: VALUES[name] for name in sorted(TE_2_14.fields)})
    shim = bridge(f"{in_its_own_order}return Private.apply(x, tuple(known.values()), *weights)")
    assert "m_splits" in assert_mismatch(doctor, engine(TE_2_14), shim)[0]["misplaced"]


def test_two_layouts_of_one_length_are_told_apart(doctor):
    grouped = {"single_grouped_weight": "False", "single_grouped_bias": "False", "use_grouped_tensor": "None"}
    public = ", ".join(f"{name}={value}" for name, value in grouped.items())
    layout = TE_2_17.but(fields=[*TE_2_17.fields, *grouped], public=public)
    assert_match(doctor, engine(layout), bridge(literal(layout, **grouped)))
    assert_mismatch(doctor, engine(ROCM_DEV), bridge(literal(layout, **grouped)))
    assert_unknown(doctor, engine(layout), bridge(literal(ROCM_DEV)), why="meant for single_grouped_weight")


def test_a_version_does_not_identify_a_layout(doctor):
    rest = {**bridge(literal(TE_2_15)), **distributions(transformer_engine="2.16.0")}
    assert assert_match(doctor, engine(TE_2_15), rest)["version"] == "2.16.0"
    assert assert_mismatch(doctor, engine(TE_2_17), rest)[0]["version"] == "2.16.0"


def test_a_renamed_tuple_and_an_optional_keyword_are_no_fault(doctor):
    source = engine(TE_2_14)[CALLEE]
    for changed in (
        source.replace("non_tensor_args", "settings"),
        source.replace("*weights_and_biases,", "*weights_and_biases, stream=None,"),
    ):
        assert_match(doctor, engine(TE_2_14), {CALLEE: changed}, bridge(literal(TE_2_14)))


RIGHT, WRONG = literal(TE_2_14), literal(TE_2_15)
UNDECIDED = "return Private.apply(x, self.settings, *weights)"


@pytest.mark.parametrize(
    "shim",
    [
        bridge(WRONG.replace("return", "x =") + RIGHT),
        bridge(f"if torch.is_grad_enabled():\n    {RIGHT}{WRONG}"),
        bridge(RIGHT, more=method(WRONG, "_other")),
        bridge(WRONG, more=method(UNDECIDED, "_other")),
        {**bridge(RIGHT), "megatron/bridge/peft/experts.py": bridge(WRONG)[CALLER]},
        {CALLER: "", "megatron/bridge/peft/experts.py": bridge(WRONG)[CALLER]},
    ],
    ids=["first of two", "without gradients", "another method", "after an unknown", "another file", "moved"],
)
def test_one_bad_call_is_not_hidden_by_another(doctor, shim):
    assert assert_mismatch(doctor, engine(TE_2_14), shim)[0]["missing"] == ["module"]


CALL = "return self._project(x, weights, m_splits)"


@pytest.mark.parametrize(
    ("entry", "only_under_fp8"),
    [
        (f"if State.is_fp8_enabled() and x.is_cuda:\n    {CALL}", True),
        (f"if use_te_fp8:\n    {CALL}", True),
        (CALL, False),
        (f"if State.is_fp8_enabled():\n    x = pad(x)\n{CALL}", False),
        (f"if not State.is_fp8_enabled():\n    {CALL}", False),
        (f"if use_fp8 or x.is_cuda:\n    {CALL}", False),
        (f"if use_fp8:\n    {CALL}\nelse:\n    {CALL}", False),
    ],
)
def test_the_finding_says_when_only_fp8_reaches_the_call(doctor, entry, only_under_fp8):
    facts, findings = probe(doctor, engine(TE_2_14), bridge(WRONG, entry=entry))
    assert (facts["caller"]["only_under_fp8"], findings[CONTRACT]["severity"]) == (only_under_fp8, "warning")
    assert ("only under FP8" in findings[CONTRACT]["message"]) == only_under_fp8
    assert_mismatch(doctor, engine(TE_2_14), bridge(WRONG, entry=entry))


def unpacked(statement):
    return {**engine(TE_2_14, statement), **bridge(RIGHT)}


UNKNOWN = {
    "known only at run time": bridge(UNDECIDED),
    "whose length is not known": bridge("return Private.apply(*self.arguments())"),
    "depends on `self.is_new`": bridge(f"if self.is_new:\n    {WRONG}{RIGHT}"),
    "from a loop": bridge(f"for _ in weights:\n    {WRONG.replace('return', 'x =')}{RIGHT}"),
    "not followed here": bridge(f"while x:\n    {RIGHT}"),
    "too few of its values": bridge(f"return Private.apply(x, ({'self.value, ' * 21}), *weights)"),
    "no call of it was found": {CALLER: f"{IMPORTS}run = getattr(Private, 'apply')"},
    "utils.py is not installed as source": {CALLER: None},
    "`False` is meant for scale": {
        **engine(TE_2_14.but(fields=[*TE_2_14.fields[:-1], "scale"])),
        **bridge(RIGHT),
    },
    "settings as an object": {**engine(TE_2_21), **bridge("return Private.apply(x, Settings(), *weights)")},
    "does not unpack it into names": unpacked("m_splits = non_tensor_args[0]"),
    "in more than one way": unpacked("if x:\n    a, b = non_tensor_args\nelse:\n    b, a = non_tensor_args"),
    "any number of fields": unpacked("m_splits, *rest = non_tensor_args"),
    "has no _GroupedLinear.forward": {**bridge(RIGHT), CALLEE: "class _GroupedLinearOp: ..."},
    "grouped_linear.py is not installed": {**bridge(RIGHT), CALLEE: None, f"{CALLEE}c": b"\xa7\r\r\n"},
}


@pytest.mark.parametrize("why", UNKNOWN)
def test_what_cannot_be_decided_is_a_warning_that_says_so(doctor, why):
    assert_unknown(doctor, engine(TE_2_14), UNKNOWN[why], why=why)


def test_without_an_interpreter_it_is_unknown(doctor):
    assert_unknown(doctor, FOUNDING, why="there is no Python to parse it", options=("--python", "none"))


@pytest.mark.parametrize("shim", [{}, {CALLER: "# Not _GroupedLinear any more.\nclass Adapter: ..."}])
def test_without_a_caller_the_layout_is_recorded_and_nothing_is_found(doctor, shim):
    facts, findings = probe(doctor, engine(ROCM_DEV), shim, options=LORA)
    assert (facts["status"], facts["fields"], findings) == ("no-caller", ROCM_DEV.fields, {})


def test_nothing_is_found_without_the_module(doctor):
    assert probe(doctor, bridge(RIGHT), options=LORA) == (None, {})
    facts, findings = probe(doctor, bridge(RIGHT), {BASE: ""}, distributions(transformer_engine="1.8.0"))
    assert ("status" in facts, findings) == (False, {})


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: f"# coding: latin-1\n\f\n{text}".encode("latin-1"),
        lambda text: (f"# {'long ' * 20}\n" * 20_000 + text).encode(),
    ],
    ids=["BOM", "CRLF", "CR", "latin-1", "2 MB"],
)
def test_source_is_decoded_as_python_would(doctor, encode):
    plain, _ = probe(doctor, FOUNDING)
    assert probe(doctor, {name: encode(text) for name, text in FOUNDING.items()})[0] == plain


@pytest.mark.parametrize("file", [CALLEE, CALLER])
@pytest.mark.parametrize(
    ("damage", "why"),
    [
        (lambda text: text[: text.rindex("(") + 1], "does not parse"),
        (lambda text: bytes(range(256)) * 8, "does not parse"),
        (lambda text: f"{text}\nx = {'-' * 100_000}1", "does not parse"),
        (lambda text: text + "#" * (4 << 20), "at most 4 MiB"),
    ],
    ids=["cut short", "binary", "deep", "huge"],
)
def test_damaged_source_is_unknown(doctor, file, damage, why):
    assert_unknown(doctor, FOUNDING, {file: damage(FOUNDING[file])}, why=why)


def test_nothing_under_site_packages_is_imported_or_run(doctor):
    mark = doctor.home / "ran"
    touch = f"import os; os.mkdir({str(mark)!r})\n"
    names = ("sitecustomize.py", "ast.py", "json.py", "a.pth", "transformer_engine/__init__.py")
    shim = bridge(f"{touch}open({str(mark)!r}, 'w')\nexec({touch!r})\n{lookup()}")
    site = stage(
        doctor,
        {name: touch + text for name, text in {**FOUNDING, **shim, **dict.fromkeys(names, "")}.items()},
        {"bin/python3": f"#!/bin/sh\nmkdir {mark}\n"},
    )
    (site / "bin/python3").chmod(0o755)
    before = sorted(site.rglob("*"))
    path = f"{site}/bin:{doctor.variables['PATH']}"
    report = doctor.report("probe", "--site-packages", site, PYTHONPATH=site, PATH=path)
    assert report["facts"]["transformer_engine"]["missing"] == EXTRAS
    assert not mark.exists()
    assert sorted(site.rglob("*")) == before


def test_a_snapshot_gives_the_same_finding_without_the_source(doctor):
    site = stage(doctor, FOUNDING)
    live = doctor.report("probe", "--site-packages", site, *LORA, expect=1)
    doctor("snapshot", "saved", "--site-packages", site)
    shutil.rmtree(site)
    saved = doctor.report("probe", "--root", "saved", "--python", "none", *LORA, expect=1)
    assert list(ours(saved)) == [CONTRACT]
    assert ours(saved) == ours(live)
    assert saved["facts"]["transformer_engine"] == live["facts"]["transformer_engine"]


def packages(**versions):
    return distributions(
        **{f"transformer_engine_{name}".replace("_meta", ""): one for name, one in versions.items()}
    )


def torch_for(cuda=None, hip=None):
    return {"torch/version.py": f"__version__ = '2.11.0'\ncuda = {cuda!r}\nhip = {hip!r}"}


CUDA, ROCM = torch_for(cuda="12.8"), torch_for(hip="7.2.1")
HIP_SOURCE = {CALLEE: f"from torch.utils.cpp_extension import IS_HIP_EXTENSION\n{engine(ROCM_DEV)[CALLEE]}"}


@pytest.mark.parametrize(
    ("files", "vendor", "found"),
    [
        ({**packages(meta="2.17.1", cu12="2.17.1", torch="2.17.1"), **CUDA}, "nvidia", []),
        ({**packages(meta="2.17.0", rocm7="2.17.0+rocm7.15", rocm_torch="2.17.0"), **ROCM}, "amd", []),
        ({**packages(meta="2.4.0", rocm="2.4.0", torch="2.4.0"), **ROCM}, "amd", []),
        ({**packages(meta="2.14.0.dev0+e6ede467"), **HIP_SOURCE, **ROCM}, "amd", []),
        ({**packages(meta="2.20.0.dev0+d0067d0"), **ROCM}, None, []),
        (packages(meta="2.17.1", cu12="2.17.1", torch="2.16.0"), "nvidia", ["te-versions-differ"]),
        (packages(meta="2.6.0.post1", cu12="2.6.0"), "nvidia", ["te-versions-differ"]),
        (packages(cu12="2.17.0", cu13="2.17.0"), "nvidia", ["te-builds-mixed"]),
        (packages(cu12="2.17.0", rocm_torch="2.17.0"), "both", ["te-vendors-mixed"]),
        (packages(rocm10="2.17.0", torch="2.17.0"), "both", ["te-vendors-mixed"]),
        (packages(rocm="2.4.0", cu12="2.4.0"), "both", ["te-vendors-mixed"]),
        ({**packages(cu13="2.17.0"), **ROCM}, "nvidia", ["te-not-torch-vendor"]),
        ({**packages(meta="2.14.0.dev0+e6ede467"), **HIP_SOURCE, **CUDA}, "amd", ["te-not-torch-vendor"]),
    ],
)
def test_the_packages_must_agree_in_version_and_vendor(doctor, files, vendor, found):
    for options, severity in (((), "warning"), (LORA, "error")):
        status = int(bool(found and options))
        facts, findings = probe(doctor, engine(TE_2_17), files, options=options, expect=status)
        assert facts.get("vendor") == vendor
        assert {name: one["severity"] for name, one in findings.items()} == dict.fromkeys(found, severity)


@pytest.mark.parametrize("base", [None, "", "def broken("], ids=["absent", "empty", "garbled"])
def test_no_match_without_the_base_class(doctor, base):
    assert_unknown(doctor, engine(TE_2_14), bridge(literal(TE_2_14)), {BASE: base}, why="base.py")


def test_metadata_without_source_is_no_pass(doctor):
    assert_unknown(doctor, engine(TE_2_14), distributions(megatron_bridge="0.5.1"), why="utils.py")
    assert_unknown(doctor, engine(TE_2_14), {CALLER: ""}, why="utils.py")
    metadata = distributions(transformer_engine="2.14.1")
    assert_unknown(doctor, metadata, bridge(literal(TE_2_14)), why="grouped_linear.py")
    facts, findings = probe(doctor, metadata, {CALLER: "import torch"})
    assert (facts["status"], findings) == ("no-caller", {})


def test_constants_that_changed_places_are_no_match(doctor):
    swap = {"is_first_microbatch": "debug", "debug": "is_first_microbatch"}
    swapped = TE_2_14.but(fields=[swap.get(name, name) for name in TE_2_14.fields])
    assert_unknown(doctor, engine(swapped), bridge(literal(TE_2_14)), why="None for the flag debug")
