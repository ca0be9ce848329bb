"""Each format's arrays, read by name by its publisher's own package, against what we decode from them.

A projection is 64 or 256 rows by 384 or 768 inputs, so a transposed array cannot pass.
"""

import json
import os
import re
import subprocess

import gguf
import numpy
import pytest
import torch
from auto_round.export.export_to_awq.utils import dequantize_gemm
from auto_round_extension.torch.qlinear_torch_zp import QuantLinear
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme, preset_name_to_scheme
from modelopt.torch.quantization.qtensor import FP8QTensor, MXFP4QTensor, MXFP8QTensor, NVFP4QTensor
from transformers.integrations.finegrained_fp8 import Fp8Dequantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors


class Projection:
    def __init__(self, dump):
        self.name, self.shape = dump["name"], torch.Size(dump["shape"])
        self.ours = torch.from_numpy(numpy.fromfile(dump["weights"])).reshape(self.shape)
        self.arrays = {name: self._load(**array) for name, array in dump["arrays"].items()}
        group = re.search(r"_g(\d+)", self.name)
        self.group = int(group[1]) if group else None
        block = re.search(r"_b(\d+)x(\d+)", self.name)
        self.block = [int(size) for size in block.groups()] if block else [128, 128]
        self.bits = 8 if "int8" in self.name else 4

    @staticmethod
    def _load(file, dtype, shape):
        return torch.from_numpy(numpy.fromfile(file, numpy.uint8)).view(getattr(torch, dtype)).reshape(shape)

    def __getitem__(self, name):
        return self.arrays[name]


def decompress(form, scheme, arrays):
    # It computes in the scales' type, which would round the weights to bf16.
    wide = {name: array.float() if array.dtype == torch.bfloat16 else array for name, array in arrays.items()}
    return BaseCompressor.get_value_from_registry(form).decompress(wide, scheme)["weight"]


def scheme_of(**weights):
    return QuantizationScheme(targets=["Linear"], weights=QuantizationArgs(**weights))


def compressed_bytes(kind, strategy):
    def decode(p):
        block = p.block if strategy == "block" else None
        scheme = scheme_of(num_bits=8, type=kind, strategy=strategy, block_structure=block)
        return decompress(f"{kind}-quantized", scheme, p.arrays)

    return decode


def compressed_preset(form, preset):
    return lambda p: decompress(form, preset_name_to_scheme(preset, ["Linear"]), p.arrays)


def packed(p):
    strategy = "group" if p.group else "channel"
    scheme = scheme_of(num_bits=p.bits, strategy=strategy, group_size=p.group, symmetric="asym" not in p.name)
    if "actorder" not in p.name:
        return decompress("pack-quantized", scheme, p.arrays)
    # The package no longer reads weight_g_idx, so each input is made a group, with the scale that it names.
    groups = p["weight_g_idx"].long()
    scheme = scheme_of(num_bits=p.bits, strategy="group", group_size=1, symmetric="asym" not in p.name)
    of_inputs = {
        name: p[name][:, groups] for name in ("weight_scale", "weight_zero_point") if name in p.arrays
    }
    return decompress("pack-quantized", scheme, {**p.arrays, **of_inputs})


def gptq(p):
    rows, depth = p.shape
    layer = QuantLinear(p.bits, p.group or -1, depth, rows, bias=False, g_idx=True)
    layer.load_state_dict(p.arrays)
    layer.scales = layer.scales.float()
    # A batch of one row for each input shows every weight by itself.
    return layer(torch.eye(depth)).T


def awq(p):
    return dequantize_gemm(p["qweight"], p["qzeros"], p["scales"].float(), 4, p.group or p.shape[1]).T


def modelopt(kind, p, codes, **scales):
    return kind(p.shape, torch.float32, codes).dequantize(**scales)


def modelopt_nvfp4(p, codes, scales, global_scale):
    return modelopt(NVFP4QTensor, p, codes, scale=scales, double_scale=global_scale, block_sizes={-1: 16})


def transformers_fp8(p, codes, scales):
    return Fp8Dequantize(None)._dequantize_one(p[codes], p[scales], torch.float32)


def fp8_blocks(scales):
    def decode(p):
        if p.shape[0] % p.block[0] == 0:
            return transformers_fp8(p, "weight", scales)
        # transformers refuses ragged blocks.
        blocks = {-2: p.block[0], -1: p.block[1]}
        return modelopt(FP8QTensor, p, p["weight"], scale=p[scales].float(), block_sizes=blocks)

    return decode


def gpt_oss(blocks, scales):
    return convert_moe_packed_tensors(blocks[None], scales[None], dtype=torch.float32)[0].T


def ggml(name):
    kind = gguf.GGMLQuantizationType[name.upper()]
    return lambda p: torch.tensor(gguf.quants.dequantize(p["blocks"].numpy(), kind))


DECODERS = {
    "bf16": lambda p: p["weight"],
    "fp16": lambda p: p["weight"],
    "mxfp4": lambda p: gpt_oss(p["codes"].T.reshape(p.shape[0], -1, 16), p["scales"].T),
    "ds_fp4": lambda p: modelopt(MXFP4QTensor, p, p["codes"], scale=p["scales"], block_sizes={-1: 32}),
    **{
        name: ggml(name)
        for name in ["q4_0", "q5_0", "q8_0", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_nl", "iq4_xs"]
    },
    "q4_1": ggml("q4_1"),
    "q5_1": ggml("q5_1"),
    "mxfp4_gguf": ggml("mxfp4"),
    "nvfp4": lambda p: modelopt_nvfp4(p, p["codes"], p["scales"], p["global_scales"][:, None].float()),
    "fp8_block": lambda p: transformers_fp8(p, "weight", "scales"),
    "fp8_tensor": lambda p: modelopt(FP8QTensor, p, p["weight"], scale=p["weight_scale"]),
    "fp8_tensor_ct": compressed_bytes("float", "tensor"),
    "fp8_channel": compressed_bytes("float", "channel"),
    "fp8_block_fp32": fp8_blocks("weight_scale_inv"),
    "fp8_block_pow2": fp8_blocks("weight_scale_inv"),
    "fp8_block_e8m0": fp8_blocks("scale"),
    "fp8_block_ct": compressed_bytes("float", "block"),
    "int8_channel": compressed_bytes("int", "channel"),
    "int8_tensor": compressed_bytes("int", "tensor"),
    "gptq_int4": gptq,
    "gptq_int8": gptq,
    "awq_int4": awq,
    "packed_int4": packed,
    "packed_int8": packed,
    "mxfp4_gpt_oss": lambda p: gpt_oss(p["blocks"], p["scales"]),
    "mxfp4_ct": compressed_preset("mxfp4-pack-quantized", "MXFP4A16"),
    "mxfp4_quark": lambda p: modelopt(
        MXFP4QTensor, p, p["weight"], scale=p["weight_scale"], block_sizes={-1: 32}
    ),
    "mxfp4_deepseek": lambda p: transformers_fp8(p, "weight", "scale"),
    "mxfp8_ct": compressed_preset("mxfp8-quantized", "MXFP8A16"),
    "mxfp8_modelopt": lambda p: modelopt(MXFP8QTensor, p, p["weight"], scale=p["weight_scale"]),
    "mxfp8_minimax": lambda p: transformers_fp8(p, "weight", "weight_scale_inv"),
    "nvfp4_modelopt": lambda p: modelopt_nvfp4(p, p["weight"], p["weight_scale"], p["weight_scale_2"]),
    "nvfp4_ct": compressed_preset("nvfp4-pack-quantized", "NVFP4A16"),
}


@pytest.fixture(scope="module")
def dumps(tmp_path_factory):
    program = os.environ["FMOE_BUILD"] + "/bin/fmoe-dump-formats"
    return json.loads(subprocess.check_output([program, tmp_path_factory.mktemp("formats")]))


def test_every_family_has_an_independent_decoder(dumps):
    assert set(dumps) == set(DECODERS)


@pytest.mark.parametrize("family", DECODERS)
def test_we_decode_what_the_publisher_does(dumps, family):
    for p in map(Projection, dumps[family]):
        theirs = DECODERS[family](p)
        # Every other product of codes and scales is exact in the type that comes back.
        error = 2**-8 * 1.001 if family == "nvfp4_ct" else 0
        torch.testing.assert_close(theirs.double(), p.ours, rtol=error, atol=0, msg=f"{p.name}: {{}}".format)
        assert p.ours.count_nonzero() > p.shape[0] / 2
