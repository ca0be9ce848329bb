"""The back ends of transformers' own quantised experts, which only a GPU would load."""

import pathlib
import sys

import pytest
import torch
import transformers
from transformers.integrations import finegrained_fp8, mxfp4

sys.path.insert(0, str(pathlib.Path(__file__).resolve().parents[2] / "python"))
from fmoe_worker.engines.transformers.layer_choice import choose, plain_backends
from fmoe_worker.layer.block import Built, Refused


def chosen(experts_class, name):
    with torch.device("meta"):
        model = transformers.GptOssModel(transformers.GptOssConfig(num_hidden_layers=1, layer_types=None))
        experts = experts_class(model.config)
    built = Built(backends=plain_backends())
    choose(model, experts, name, built)
    return built


def test_fp8_experts_offer_their_own_table():
    built = chosen(finegrained_fp8.FP8Experts, "batched_mm")
    assert built.backend == "batched_mm"
    assert set(built.backends) == {"eager", *finegrained_fp8.ALL_FP8_EXPERTS_FUNCTIONS}
    with pytest.raises(Refused, match="FP8Experts runs only on"):
        chosen(finegrained_fp8.FP8Experts, "sonicmoe")


def test_mxfp4_experts_are_not_named_after_a_setting_that_they_ignore():
    built = chosen(mxfp4.Mxfp4GptOssExperts, "")
    assert (built.backend, built.backends) == ("eager", ["eager"])
    with pytest.raises(Refused):
        chosen(mxfp4.Mxfp4GptOssExperts, "grouped_mm")
