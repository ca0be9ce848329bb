"""Our decoders against ml_dtypes and gguf, on every code."""

import json
import os
import subprocess

import gguf
import ml_dtypes
import numpy
import pytest

RANDOM = numpy.random.default_rng(0)
# Every byte at every position of a block.
CODES = ((numpy.arange(256)[:, None] + 17 * numpy.arange(16)) % 256).astype(numpy.uint8)
Q4_SCALES = RANDOM.standard_normal((256, 1)).astype(numpy.float16).view(numpy.uint8)
Q4_BLOCKS = numpy.hstack((Q4_SCALES, CODES))
E8M0_SCALES = numpy.arange(256).clip(2, 252).astype(numpy.uint8)[:, None]
# Where each of ggml's blocks has its fp16 scales.
GGML_SCALES = {
    "q4_1": [0, 2],
    "q5_0": [0],
    "q5_1": [0, 2],
    "q8_0": [0],
    "q2_k": [80, 82],
    "q3_k": [108],
    "q4_k": [0, 2],
    "q5_k": [0, 2],
    "q6_k": [208],
    "iq4_nl": [0],
    "iq4_xs": [0],
    "mxfp4_gguf": [],
}


def ggml_type(name):
    return gguf.GGMLQuantizationType[name.removesuffix("_gguf").upper()]


def ggml_blocks(name):
    """Every byte at every position, in an order of that position's own. The scales are finite."""
    size = gguf.GGML_QUANT_SIZES[ggml_type(name)][1]
    blocks = RANDOM.permuted(numpy.arange(256, dtype=numpy.uint8).repeat(size).reshape(256, size), axis=0)
    for at in GGML_SCALES[name]:
        blocks[:, at + 1] &= 0xBF
    if not GGML_SCALES[name]:
        blocks[:, :1] = E8M0_SCALES
    return blocks


GGML_BLOCKS = {name: ggml_blocks(name) for name in GGML_SCALES}


@pytest.fixture(scope="module")
def ours():
    request = {"q4_0": Q4_BLOCKS.tolist(), "mxfp4": numpy.hstack((CODES, E8M0_SCALES)).tolist()}
    request.update({name: blocks.tolist() for name, blocks in GGML_BLOCKS.items()})
    program = os.environ["FMOE_BUILD"] + "/bin/fmoe-print-decoders"
    reply = json.loads(subprocess.check_output([program], input=json.dumps(request).encode()))
    return {name: numpy.vectorize(float.fromhex)(values) for name, values in reply.items()}


def every_code(dtype, count):
    with numpy.errstate(invalid="ignore"):
        return numpy.arange(count).astype(f"u{numpy.dtype(dtype).itemsize}").view(dtype).astype(numpy.float64)


@pytest.mark.parametrize(
    ("name", "dtype", "count"),
    [
        ("e2m1", ml_dtypes.float4_e2m1fn, 16),
        ("e8m0", ml_dtypes.float8_e8m0fnu, 256),
        ("fn", ml_dtypes.float8_e4m3fn, 256),
        ("fnuz", ml_dtypes.float8_e4m3fnuz, 256),
        ("fp16", numpy.float16, 65536),
        ("bf16", ml_dtypes.bfloat16, 65536),
    ],
)
def test_every_code(ours, name, dtype, count):
    expected = every_code(dtype, count)
    numbers = ~numpy.isnan(expected)
    numpy.testing.assert_array_equal(ours[name], expected)
    assert (numpy.signbit(ours[name]) == numpy.signbit(expected))[numbers].all()
    # E8M0 and bf16 are shifts in the kernels, and have no table.
    if name not in ("e8m0", "bf16"):
        numpy.testing.assert_array_equal(ours["kernel " + name][numbers], expected[numbers])


def test_every_bf16_value_rounds_to_fp8_alike(ours):
    values = numpy.nan_to_num(every_code(ml_dtypes.bfloat16, 65536)).clip(-448, 448)
    numpy.testing.assert_array_equal(ours["bf16 to fn"], values.astype(ml_dtypes.float8_e4m3fn).astype(float))


def test_q4_0_blocks(ours):
    expected = gguf.quants.dequantize(Q4_BLOCKS, gguf.GGMLQuantizationType.Q4_0)
    numpy.testing.assert_array_equal(ours["q4_0"], expected)


def test_mxfp4_blocks(ours):
    theirs = gguf.quants.dequantize(numpy.hstack((E8M0_SCALES, CODES)), gguf.GGMLQuantizationType.MXFP4)
    # GGUF puts a byte's high nibble 16 places on; checkpoints put it next.
    numpy.testing.assert_array_equal(
        ours["mxfp4"], theirs.reshape(256, 2, 16).swapaxes(1, 2).reshape(256, 32)
    )


@pytest.mark.parametrize("name", GGML_BLOCKS)
def test_ggml_blocks(ours, name):
    # gguf works in float32, where only the subtraction of a minimum rounds.
    theirs = gguf.quants.dequantize(GGML_BLOCKS[name], ggml_type(name))
    numpy.testing.assert_array_equal(ours[name].astype(numpy.float32), theirs)
