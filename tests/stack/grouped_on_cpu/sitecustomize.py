"""Lets Megatron-Core's own TEGroupedMLP run on the processor, over a grouped linear in plain torch.

With $PLANT set, that linear leaves the gradient of an expert with no rows unwritten.
"""

import functools
import importlib
import os
import sys
import typing


def grouped_linear():
    import torch

    class Product(torch.autograd.Function):
        @staticmethod
        def forward(context, x, weight):
            context.save_for_backward(x, weight)
            return x @ weight.T

        @staticmethod
        def backward(context, dy):
            x, weight = context.saved_tensors
            return dy @ weight, torch.empty_like(weight) if "PLANT" in os.environ and not len(x) else dy.T @ x

    class GroupedLinear(torch.nn.Module):
        """Its parameters have TransformerEngine's names."""

        def __init__(self, count, depth, rows, *, config, bias, skip_bias_add, **_):
            super().__init__()
            self.has_bias, self.returns_bias = bias, bias and skip_bias_add
            for expert in range(count):
                for name, shape in {"weight": (rows, depth), "bias": (rows if bias else 0,)}.items():
                    values = torch.empty(shape, dtype=config.params_dtype)
                    self.register_parameter(f"{name}{expert}", torch.nn.Parameter(values))

        def forward(self, x, counts):
            biases = [getattr(self, f"bias{expert}") for expert in range(len(counts))]
            parts = [
                Product.apply(rows, getattr(self, f"weight{expert}"))
                for expert, rows in enumerate(x.split(list(counts)))
            ]
            if self.has_bias and not self.returns_bias:
                parts = list(map(torch.add, parts, biases))
            return torch.cat(parts), biases if self.returns_bias else None

    return GroupedLinear


def stand_in_for_transformer_engine(driver):
    from megatron.core.models.backends import LocalSpecProvider
    from megatron.core.transformer.moe import experts

    linear = grouped_linear()
    without_te = LocalSpecProvider.grouped_mlp_modules
    grouped = functools.partial(
        experts.TEGroupedMLP, submodules=experts.GroupedMLPSubmodules(linear_fc1=linear, linear_fc2=linear)
    )
    LocalSpecProvider.grouped_mlp_modules = lambda self, is_on: grouped if is_on else without_te(self, is_on)
    why_refused = driver._why_refused
    driver._why_refused = lambda name, *rest: "" if name == "te_grouped" else why_refused(name, *rest)


def import_and_change(name, package=None, plain=importlib.import_module):
    module = plain(name, package)
    if name == "fmoe_worker.engines.megatron.layer":
        stand_in_for_transformer_engine(module)
    return module


if any("fmoe_worker" in word for word in sys.orig_argv):
    importlib.import_module = import_and_change
    # Megatron-Core asks for Python 3.12, and this name is all that its layer misses in 3.11.
    vars(typing).setdefault("override", lambda method: method)
