"""--model on files that the gguf package wrote."""

import json
import random
import struct

import gguf
import pytest
from gguf_models import SIGMOID, block, write

Q4_K_M = [block("Q4_K Q4_K Q6_K"), block("Q4_K"), block("Q4_K")]
CPU = ("--backend", "cpu", "--python", "none")


def listed(doctor, model, **variables):
    lines = doctor("list", "models", "--model", model, **variables).stdout.splitlines()
    return [line.split(None, 1) for line in lines]


def refusal(doctor, model, **variables):
    return doctor("list", "models", "--model", model, expect=2, **variables).stderr


def test_each_combination_of_types_is_a_kind_of_layer(doctor):
    dense = {"ffn_up.weight": ("IQ2_S", [256, 256])}
    layers = [dense, *Q4_K_M, block("Q4_K", shared="Q8_0"), block("Q4_K", shared="Q8_0 Q8_0 F16")]
    names, kinds = zip(*listed(doctor, write(doctor.home / "m.gguf", layers)))
    assert [kind.removeprefix("E=8 k=2 H=256 I=256, silu, softmax router, GGUF ") for kind in kinds] == [
        "Q4_K (2 layers from layer 2)",
        "Q4_K/Q4_K/Q6_K (1 layer from layer 1)",
        "Q4_K, shared expert Q8_0 (1 layer from layer 4)",
        "Q4_K, shared expert Q8_0/Q8_0/F16 (1 layer from layer 5)",
    ]
    assert names[0] != listed(doctor, write(doctor.home / "m.gguf", layers[:-1]))[0][0]


def test_routers_follow_the_architecture_and_its_keys(doctor):
    def summary(architecture, layer, **keys):
        return listed(doctor, write(doctor.home / "m.gguf", [layer], architecture, **keys))[0][1]

    biased = block("Q8_0", exp_probs_b_bias=("F32", [8]))
    assert "grouped_sigmoid router" in summary("deepseek2", biased, expert_gating_func=SIGMOID)
    assert "softmax (with a scale of 16)" in summary("deepseek2", block("Q8_0"), expert_weights_scale=16.0)
    # llama.cpp does not read that key for this architecture.
    assert "silu, softmax router" in summary("qwen3moe", block("Q8_0"), expert_weights_scale=16.0)
    assert "swigluoai, gpt_oss router, GGUF MXFP4" in summary("gpt-oss", block("MXFP4", biased=True))
    for architecture in ["mistral4", "deepseek2-ocr"]:
        assert "grouped_sigmoid router" in summary(architecture, biased, expert_gating_func=SIGMOID)
    assert "ungated relu2" in summary("nemotron_h_moe", block("- Q5_0 Q8_0"))


def test_only_the_header_of_a_huge_file_is_read(doctor):
    layers = [block("Q4_K Q4_K Q6_K", experts=256, hidden=7168, inner=2048)] * 16
    path = write(doctor.home / "huge.gguf", layers, "deepseek2", vocabulary=20_000)
    assert path.stat().st_size > 100e9
    assert "E=256 k=2 H=7168 I=2048" in listed(doctor, path)[0][1]


def test_a_split_file_reads_like_a_whole_one_from_any_part_or_its_folder(doctor):
    whole = listed(doctor, write(doctor.home / "whole.GGUF", Q4_K_M))
    folder = doctor.home / "split"
    folder.mkdir()
    write(folder / "m.gguf", Q4_K_M, options={"split_max_tensors": 6, "small_first_shard": True})
    parts = sorted(folder.iterdir())
    assert len(parts) == 4
    (folder / "mmproj-F16.gguf").touch()
    for model in [parts[0], parts[2], folder]:
        assert listed(doctor, model) == whole
    parts[3].write_bytes(parts[2].read_bytes())
    assert "that it is part 4 of 4" in refusal(doctor, parts[0])
    parts[3].unlink()
    assert f"{parts[3]}: cannot read it" in refusal(doctor, parts[0])
    assert "must end like -00001-of-00004.gguf" in refusal(doctor, parts[0].rename(folder / "one.gguf"))
    write(folder / "two.gguf", Q4_K_M)
    assert "name one of one.gguf, two.gguf" in refusal(doctor, folder)


def test_an_ollama_model_is_found_by_its_name(doctor):
    store = doctor.home / ".ollama/models"
    (store / "blobs").mkdir(parents=True)
    expected = listed(doctor, write(store / "blobs/sha256-abc", Q4_K_M))
    layers = [
        {"mediaType": "application/vnd.ollama.image.template", "digest": "sha256:def"},
        {"mediaType": "application/vnd.ollama.image.model", "digest": "sha256:abc"},
    ]
    for name in ["registry.ollama.ai/library/qwen3/30b-q4_K_M", "hf.co/someone/Moe-GGUF/latest"]:
        (store / "manifests" / name).parent.mkdir(parents=True)
        (store / "manifests" / name).write_text(json.dumps({"layers": layers}))
    for name in ["qwen3:30b-q4_K_M", "library/Qwen3:30B-q4_k_m", "hf.co/someone/Moe-GGUF"]:
        assert listed(doctor, name) == expected
    assert "with the tag 30b-q4_K_M, and not latest" in refusal(doctor, "qwen3")
    moved = store.rename(doctor.home / "moved")
    assert "unknown model" in refusal(doctor, "qwen3:30b-q4_K_M")
    assert listed(doctor, "qwen3:30b-q4_K_M", OLLAMA_MODELS=moved) == expected


def test_a_file_that_is_cut_anywhere_is_refused(doctor):
    path = write(doctor.home / "m.gguf", Q4_K_M[:1], vocabulary=3)
    whole = path.read_bytes()
    for size in [*range(4, gguf.GGUFReader(path).data_offset, 17), len(whole) - 1]:
        path.write_bytes(whole[:size])
        assert "cut short" in refusal(doctor, path), size


def test_random_damage_is_refused_or_read(doctor):
    path = write(doctor.home / "m.gguf", [block("Q4_K", shared="Q8_0")], "deepseek2", vocabulary=3)
    header = path.read_bytes()[: gguf.GGUFReader(path).data_offset]
    chance, codes = random.Random(0), set()
    for _ in range(60):
        damaged = bytearray(header)
        damaged[chance.randrange(len(header))] = chance.randrange(256)
        with path.open("r+b") as file:
            file.write(damaged)
        process = doctor.start("list", "models", "--model", path)
        complaint = process.communicate()[1]
        codes.add(process.returncode)
        assert process.returncode == 0 or complaint.startswith(f"fmoe-doctor: --model {path}: ")
    assert codes == {0, 2}


@pytest.mark.parametrize(
    ("at", "content", "complaint"),
    [
        (0, b"GGML", "does not start with GGUF"),
        (0, b"version https://", "Git LFS pointer"),
        (4, struct.pack("<I", 1), "version 1, not 2 or 3"),
        (4, struct.pack(">I", 3), "big-endian"),
        (8, struct.pack("<Q", 2**16 + 1), "65537 tensors, and the limit is 65536"),
        (16, struct.pack("<q", -1), "keys, and the limit is 65536"),
        (24, struct.pack("<Q", 2**40), "bytes for a name, and the limit is 1024"),
        (b"general.architecture", struct.pack("<I", 13), "no type of value"),
        (b"general.architecture", struct.pack("<IQ", 8, 2**27), "longer than the limit of 128 MiB"),
        (b"tokenizer.ggml.tokens", struct.pack("<IIQ", 9, 8, 2**61), "items in an array"),
        (b"qwen3moe.expert_count", struct.pack("<II", 4, 4097), "expert_count must be from 0 to 4096"),
        (b"qwen3moe.expert_count", struct.pack("<II", 4, 4), "blk.0.ffn_gate_inp.weight has the shape"),
        (b"qwen3moe.expert_used_count", struct.pack("<If", 6, 2), "expert_used_count must be from 1 to 8"),
        (b"blk.0.ffn_up_exps.weight", struct.pack("<I", 5), "has 5 dimensions"),
        (b"blk.0.ffn_up_exps.weight", struct.pack("<IQQ", 3, 2**32, 2**32), "too many weights"),
        (b"blk.0.ffn_up_exps.weight", struct.pack("<IQ", 3, 255), "no whole blocks of Q4_K"),
        (b"blk.0.ffn_up_exps.weight", struct.pack("<I3QIQ", 3, 256, 256, 8, 12, 0), "starts at 0, and the"),
        (b"blk.0.ffn_up_exps.weight", struct.pack("<I3QIQ", 3, 256, 256, 8, 12, 2**20), "the one before it"),
    ],
)
def test_a_garbled_header_is_refused_with_the_cause(doctor, at, content, complaint):
    path = write(doctor.home / "m.gguf", Q4_K_M[:1], vocabulary=3)
    with path.open("r+b") as file:
        file.seek(at if isinstance(at, int) else file.read(4096).index(at) + len(at))
        file.write(content)
        file.truncate(2**30)
    assert complaint in refusal(doctor, path)


@pytest.mark.parametrize(
    ("architecture", "layer", "keys", "complaint"),
    [
        ("llama", {"ffn_up.weight": ("Q4_K", [256, 256])}, {"expert_count": None}, "a dense model"),
        ("qwen3moe", block("Q4_K"), {"block_count": 2}, "its block_count needs a layer 1"),
        ("qwen3moe", block("- Q4_K Q4_K"), {}, "no tensor blk.0.ffn_gate_exps.weight"),
        ("dots1", block("Q4_K"), {}, "it has no dots1.expert_gating_func"),
        ("deepseek2", block("Q4_K"), {"expert_group_count": 3}, "must be a divisor of 8"),
    ],
)
def test_a_model_that_is_not_certain_is_refused(doctor, architecture, layer, keys, complaint):
    assert complaint in refusal(doctor, write(doctor.home / "m.gguf", [layer], architecture, **keys))


def test_the_layers_that_predict_further_tokens_may_be_absent(doctor):
    assert listed(
        doctor, write(doctor.home / "m.gguf", Q4_K_M, "glm4moe", block_count=4, nextn_predict_layers=1)
    )


def test_an_unknown_architecture_is_unverified(doctor):
    path = write(doctor.home / "m.gguf", [block("- Q4_K Q4_K")], "gemma4")
    unknown = "GGUF of the unknown architecture 'gemma4'"
    assert listed(doctor, path)[0][1] == f"E=8 H=256, {unknown}"
    for how in [("--engine", "llama_cpp"), ("--level", "quick", "--only", "moe_align/portable/eager/*")]:
        report = doctor.report(*CPU, "--model", path, *how, expect=3)
        assert unknown in [one["what"] for one in report["not_checked"]]


def test_passes_of_our_own_kernels_cover_no_gguf_file(doctor):
    """Not even one with a preset's shape and a type that they read."""
    preset = "qwen3-30b-a3b"
    layer = block("BF16", experts=128, hidden=2048, inner=768)
    path = write(doctor.home / "m.gguf", [layer], expert_used_count=8)
    assert listed(doctor, path)[0][1] == listed(doctor, preset)[0][1].replace("bf16", "GGUF BF16")
    report = doctor.report(
        *CPU, "--model", path, "--level", "quick", "--only", "moe_align/portable/eager/*", expect=3
    )
    assert "stored as GGUF BF16, which our own kernels cannot check" in report["reason"]
    report = doctor.report(*CPU, "--model", path, "--engine", "transformers", expect=3)
    assert "only llama_cpp's and" in report["reason"]


def test_other_types_and_tensors_are_named_as_not_checked(doctor):
    layers = [block("Q4_K"), block("IQ3_S Q4_K TQ2_0"), block("Q4_K", ffn_up_exps_scale=("F32", [8]))]
    path = write(doctor.home / "m.gguf", layers)
    for how in [("--engine", "llama_cpp"), ("--level", "quick", "--only", "moe_align/portable/eager/*")]:
        report = doctor.report(*CPU, "--model", path, *how, expect=3)
        assert {one["what"] for one in report["not_checked"]} >= {
            "IQ3_S in ffn_gate_exps.weight",
            "TQ2_0 in ffn_down_exps.weight",
            "the tensor ffn_up_exps.scale",
        }
