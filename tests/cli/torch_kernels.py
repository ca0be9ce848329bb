"""Holds fmoe_doctor's kernels against torch. Usage: torch_kernels.py cpu|cuda, after a check."""

import sys
import threading

import fmoe_doctor as fmoe
import pytest
import torch

DEVICE = sys.argv[1]
torch.manual_seed(0)


def draw(*shape, scale=1.0):
    return (torch.randn(*shape, device=DEVICE) * scale).bfloat16()


def assert_aligned(ids, block, experts, outputs):
    sorted_ids, expert_ids, padded = (tensor.tolist() for tensor in outputs)
    routes = ids.flatten().tolist()
    slots, owners = [], []
    for expert in range(experts + 1):
        mine = [route for route, chosen in enumerate(routes) if chosen == expert]
        mine += [len(routes)] * (-len(mine) % block)
        assert sorted(sorted_ids[len(slots) : len(slots) + len(mine)]) == mine
        slots += mine
        owners += [expert] * (len(mine) // block)
    assert (padded, expert_ids[: len(owners)]) == ([len(slots)], owners)


def plain_layer(x, gate_up, down, weights, ids, act=lambda g, u: torch.nn.functional.silu(g) * u):
    gate, up = torch.einsum("tkrh,th->tkr", gate_up[ids.long()].float(), x.float()).chunk(2, dim=-1)
    return torch.einsum("tkhi,tki,tk->th", down[ids.long()].float(), act(gate, up), weights)


def assert_near(y, expected, share=0.02):
    assert (y.float() - expected).abs().max() <= share * expected.abs().max()


def check_alignment():
    ids = torch.randint(-1, 10, (33, 8), device=DEVICE)
    ids[0, 0] = 2**32 + 1  # Valid only if narrowed carelessly.
    for given in (ids, ids[1:].int()[1:, ::2], ids[:0]):
        assert_aligned(given, 4, 8, fmoe.moe_align(given, 4, 8))


def check_routers():
    logits = torch.randn(5, 16, device=DEVICE)
    best = logits.topk(3)
    scales = torch.rand(16, device=DEVICE)
    weights, ids = fmoe.router(
        logits, 3, kind="gemma4", expert_scale=scales, real_tokens=best.indices[0, 0] * 0 + 4
    )
    assert ids.tolist() == [*best.indices[:4].tolist(), [-1] * 3]
    assert_near(weights, best.values.softmax(-1) * scales[best.indices], 1e-4)
    weights, ids = fmoe.router(logits, 3, renormalize=False)
    assert_near(weights, logits.softmax(-1).gather(1, ids.long()), 1e-4)
    bias = torch.tensor([0.0] * 12 + [9.0] * 4, device=DEVICE)
    weights, ids = fmoe.router(
        logits, 3, kind="grouped_sigmoid", groups=4, top_groups=1, scale=2.5, bias=bias
    )
    assert ids.min() >= 12
    assert_near(weights.sum(-1), torch.tensor(2.5), 1e-4)
    tokens = torch.tensor([4, 0, 2, 2, 1], device=DEVICE)
    ids = fmoe.router(logits, 3, kind="deepseek_v4_hash", token_ids=tokens, table=best.indices)[1]
    assert ids.tolist() == best.indices[tokens].tolist()


def check_formats():
    """Every weight is 1/64 in gate_up and 1/32 in down, spelled in each format."""
    hidden, intermediate = 128, 256

    def full(value, *shape, dtype=torch.uint8):
        return torch.full((2, *shape), value, dtype=dtype, device=DEVICE)

    def packed(format, rows, depth, log2):
        e8m0, value = 127 + log2, 2.0**log2
        q4_block = torch.tensor([0, (15 + log2) << 2] + [0x99] * 16, dtype=torch.uint8, device=DEVICE)
        return {
            "mxfp4": (
                full(0x22, depth // 2, rows),
                full(e8m0, depth // 32, rows),
                full(0, rows, dtype=torch.bfloat16),
            ),
            "ds_fp4": (full(0x22, rows, depth // 2), full(e8m0, rows, depth // 32)),
            "q4_0": q4_block.repeat(2, rows, depth // 32),
            "nvfp4": (
                full(0x22, rows, depth // 2),
                full(0x38, rows, depth // 16),
                full(value, rows, dtype=torch.half),
            ),
            "fp8_block": (
                full(0x38, rows, depth),
                full(value, rows // 128, depth // 128, dtype=torch.bfloat16),
            ),
        }[format]

    x = draw(2, hidden).abs()
    weights, ids = fmoe.router(draw(2, 2), 1)
    plain = (
        full(1 / 64, 2 * intermediate, hidden, dtype=torch.float),
        full(1 / 32, hidden, intermediate, dtype=torch.float),
    )
    for format in ("mxfp4", "ds_fp4", "q4_0", "nvfp4", "fp8_block"):
        matrices = packed(format, 2 * intermediate, hidden, -6), packed(format, hidden, intermediate, -5)
        act = [lambda g, u: g * (1.702 * g).sigmoid() * (u + 1)] if format == "mxfp4" else []
        # DS-FP4 rounds activations to three bits.
        assert_near(
            fmoe.experts(x, *matrices, weights, ids, format=format),
            plain_layer(x, *plain, weights, ids, *act),
            0.08 if format == "ds_fp4" else 0.02,
        )


class Layer:
    def __init__(self, tokens):
        self.x, self.logits = draw(tokens, 64), draw(tokens, 8)
        self.gate_up, self.down = draw(8, 64, 64, scale=0.2), draw(8, 64, 32, scale=0.2)

    def run(self):
        self.weights, self.ids = fmoe.router(self.logits, 2, kind="gpt_oss")
        self.aligned = fmoe.moe_align(self.ids, 16, 8)
        self.y = fmoe.experts(self.x, self.gate_up, self.down, self.weights, self.ids)
        return self

    def redraw(self):
        for tensor in (self.x, self.logits, self.down):
            tensor.normal_()

    def verify(self):
        assert torch.equal(self.logits.gather(1, self.ids.long()), self.logits.topk(2).values)
        assert_aligned(self.ids, 16, 8, self.aligned)
        assert_near(self.y, plain_layer(self.x, self.gate_up, self.down, self.weights, self.ids))


def check_layers():
    for tokens in (3, 60):
        Layer(tokens).run().verify()
    # A new thread has no current context.
    layer = Layer(3)
    thread = threading.Thread(target=layer.run)
    thread.start()
    thread.join()
    layer.verify()


def check_bad_input():
    layer = Layer(3).run()
    good = {
        "x": layer.x,
        "gate_up": layer.gate_up,
        "down": layer.down,
        "topk_weights": layer.weights,
        "topk_ids": layer.ids,
    }
    for change, cause in [
        ({"x": layer.x.float()}, "x must be bfloat16"),
        ({"x": layer.x.clone().requires_grad_()}, "requires a gradient"),
        ({"down": layer.down.transpose(1, 2)}, r"down must have the shape \[8, 64, 32\]"),
        ({"gate_up": layer.gate_up.transpose(1, 2)}, "contiguous"),
        ({"down": layer.down.to("meta")}, "down is on meta"),
        ({"topk_ids": layer.ids[:2]}, "ids must have the shape"),
        ({"format": "nvfp4"}, r"needs \(gate_up, gate_up_scales, gate_up_row_terms\)"),
        ({"format": "int3"}, "valid: bf16, mxfp4"),
        ({"limit": 3}, "takes no limit"),
    ]:
        with pytest.raises(fmoe.UsageError, match=cause):
            fmoe.experts(**{**good, **change})
    for change, cause in [
        ({"top_k": 9}, "more than the experts"),
        ({"top_k": 2**32 + 1}, "out of range"),
        ({"bias": layer.logits[0]}, "softmax takes no bias"),
        ({"kind": "deepseek_v4"}, "bias is missing"),
        ({"kind": "grouped_max", "scale": 0}, "must not be zero"),
    ]:
        with pytest.raises(fmoe.UsageError, match=cause):
            fmoe.router(layer.logits, **{"top_k": 2, **change})
    with pytest.raises(fmoe.UnsupportedError, match="experts must be from 1 to 4096"):
        fmoe.moe_align(layer.ids, 16, 5000)


def check_graphs():
    """The very first call, which loads the kernels, is under capture."""
    for tokens in (3, 40, 3000):
        layer, graph = Layer(tokens), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            layer.run()
        for _ in range(5):
            layer.redraw()
            graph.replay()
            layer.verify()


def check_stream_order():
    """The inputs arrive late on a side stream, so a launch on any other would read the old ones."""
    for tokens in (3, 3000):
        layer, stream = Layer(tokens), torch.cuda.Stream()
        with torch.cuda.stream(stream):
            layer.run().redraw()
            torch.cuda.synchronize()
            torch.cuda._sleep(400_000_000)
            layer.redraw()
            layer.run()
            assert not stream.query(), "a call waited for the stream"
            layer.verify()


CHECKS = [check_alignment, check_routers, check_formats, check_layers, check_bad_input]
for check in CHECKS if DEVICE == "cpu" else [check_graphs, check_stream_order, *CHECKS]:
    check()
    print(check.__name__, "passed")
