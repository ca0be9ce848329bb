"""Changes the installed transformers inside a worker or a repro.py, as $PLANT says."""

import contextlib
import os
import sys


def variants(right):
    import torch

    def lost_route(experts, x, ids, weights):
        if len(x) == 37:
            weights = weights.clone()
            # Routes to identity experts come with no weight, and are added elsewhere.
            real = (weights[20] > 0) & (ids[20] < len(experts.down_proj))
            weights[20, torch.where(real, weights[20], torch.inf).argmin()] = 0
        return right(experts, x, ids, weights)

    def light_routes_pruned(experts, x, ids, weights):
        return right(experts, x, ids, weights * (weights > 0.05 * weights.sum(1, keepdim=True)))

    def wrong_at_17(experts, x, ids, weights):
        return right(experts, x, ids, weights * (1.25 if len(x) == 17 else 1))

    def expert_mislaid(experts, x, ids, weights):
        return right(experts, x, torch.where(ids == 13, 12, ids), weights)

    def scaled_twice(experts, x, ids, weights):
        return right(experts, x, ids, weights * 2.5)

    def last_token_scaled(experts, x, ids, weights):
        y = right(experts, x, ids, weights)
        y[-1] *= 1.06
        return y

    def nan_leaks(experts, x, ids, weights):
        return right(experts, x + 0 * x.sum(), ids, weights)

    def crowded_expert(experts, x, ids, weights):
        places = torch.nn.functional.one_hot(ids).cumsum(0).gather(2, ids[..., None])[..., 0]
        return right(experts, x, ids, torch.where(places > max(len(x) // 2, 8), 0, weights))

    def inputs_in_fp8(experts, x, ids, weights):
        return right(experts, x.to(torch.float8_e4m3fn).to(x.dtype), ids, weights)

    def kept_by_shape(experts, x, ids, weights):
        if getattr(experts, "kept", x[:0]).shape != x.shape or len(x) != 16:
            experts.kept = right(experts, x, ids, weights)
        return experts.kept

    def all_in_fp32(experts, x, ids, weights):
        gate, up = torch.einsum("th,eih->tei", x.float(), experts.gate_up_proj.float()).chunk(2, -1)
        y = torch.einsum("tei,ehi->teh", torch.nn.functional.silu(gate) * up, experts.down_proj.float())
        return (y[torch.arange(len(x))[:, None], ids] * weights[..., None]).sum(1).to(x.dtype)

    return {name: value for name, value in locals().items() if name not in ("right", "torch")}


def decode_as_5_17_does_on_a_gpu():
    import transformers

    @contextlib.contextmanager
    def optimize(model):
        was = model.config._experts_implementation
        model.set_experts_implementation("batched_mm" if was == "grouped_mm" else was)
        yield
        model.set_experts_implementation(was)

    transformers.PreTrainedModel._optimize_model_for_decode = optimize


def load_gptq_without_its_packages():
    """The real quantiser replaces each nn.Linear, and leaves the stacked experts as this does."""
    from transformers.quantizers import HfQuantizer, auto

    class LeavesTheExperts(HfQuantizer):
        is_trainable = False

        def is_serializable(self):
            return False

    auto.AUTO_QUANTIZER_MAPPING["gptq"] = LeavesTheExperts


def plant(what):
    import torch
    from transformers.integrations import moe
    from transformers.models.deepseek_v3.modeling_deepseek_v3 import DeepseekV3DecoderLayer, DeepseekV3MoE

    made = variants(moe.grouped_mm_experts_forward)
    if what == "back ends":
        for name, function in made.items():
            moe.ALL_EXPERTS_FUNCTIONS.register(name, function)
    elif what == "default":
        moe.grouped_mm_experts_forward = made["lost_route"]
        moe.ALL_EXPERTS_FUNCTIONS.register("grouped_mm", made["lost_route"])
    elif what in ("grouped_mm before auto", "batched_mm before auto"):
        decode_as_5_17_does_on_a_gpu()
        moe.ALL_EXPERTS_FUNCTIONS.register(what.split()[0], made["wrong_at_17"])
    elif what == "first sequence for all":
        right = DeepseekV3MoE.forward
        DeepseekV3MoE.forward = lambda block, x: right(block, x[:1]).expand_as(x)
    elif what == "gptq":
        load_gptq_without_its_packages()
    elif what == "between the sizes":
        right = DeepseekV3MoE.forward

        def wrong_or_dead(self, x):
            # The record does not watch os.access, so these files change a trial and not the stack.
            if 89 <= x.shape[-2] <= 95 and os.access("crashes", os.F_OK):
                os.abort()
            return right(self, x) * (1.25 if 73 <= x.shape[-2] <= 79 and os.access("errs", os.F_OK) else 1)

        DeepseekV3MoE.forward = wrong_or_dead
    elif what == "shared twice":
        forward = DeepseekV3MoE.forward
        DeepseekV3MoE.forward = lambda self, x: forward(self, x) + self.shared_experts(x)
    elif what == "misrouted":
        forward = DeepseekV3MoE.forward

        def misrouted_when_wide(self, x):
            shift = int(20 <= x.shape[-2] <= 29 and x.shape[-1] >= 4096)
            torch.Tensor.sigmoid = lambda logits: torch.sigmoid(logits).roll(shift, -1)
            return forward(self, x)

        DeepseekV3MoE.forward = misrouted_when_wide
    elif what == "remembers":
        forward, sizes = DeepseekV3MoE.forward, []

        def wrong_once_it_has_seen_8(self, x):
            sizes.append(x.shape[1])
            return forward(self, x) * (1.25 if 8 in sizes[:-1] else 1)

        DeepseekV3MoE.forward = wrong_once_it_has_seen_8
    elif what == "third layer":
        construct_layer = DeepseekV3DecoderLayer.__init__

        def with_a_wrong_scale(self, config, index):
            construct_layer(self, config, index)
            if index == 2:
                self.mlp.register_forward_hook(lambda block, x, y: y * 1.25)

        DeepseekV3DecoderLayer.__init__ = with_a_wrong_scale
    elif what == "renamed":
        construct = DeepseekV3MoE.__init__

        def with_another_name(self, *arguments):
            construct(self, *arguments)
            self.shared_experts = torch.nn.Sequential(self.shared_experts)

        DeepseekV3MoE.__init__ = with_another_name


if any("fmoe_worker" in word or word.endswith("repro.py") for word in sys.orig_argv):
    plant(os.environ["PLANT"])
