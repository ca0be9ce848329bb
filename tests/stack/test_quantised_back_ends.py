"""The back ends of transformers' own quantised experts, which only a GPU would load."""

import pathlib
import sys

import pytest
import safetensors.torch
import torch
import transformers
from transformers.integrations import finegrained_fp8, mxfp4

sys.path.insert(0, str(pathlib.Path(__file__).resolve().parents[2] / "python"))
from fmoe_worker.engines.transformers.layer_choice import choose, plain_backends
from fmoe_worker.engines.transformers.layer_loading import pretrained_block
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


def test_the_last_projection_of_the_block_is_not_spared_as_if_it_were_the_head(tmp_path, monkeypatch):
    quantization = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    sizes = {"hidden_size": 128, "moe_intermediate_size": 128, "n_routed_experts": 8, "vocab_size": 8}
    config = transformers.DeepseekV3Config(num_hidden_layers=1, first_k_dense_replace=0, **sizes)
    config.quantization_config = quantization
    config.save_pretrained(tmp_path)
    safetensors.torch.save_file({}, tmp_path / "model.safetensors")
    # Without a GPU it would decode the weights.
    quantiser = transformers.quantizers.auto.AUTO_QUANTIZER_MAPPING["fp8"]
    monkeypatch.setattr(quantiser, "validate_environment", lambda *_, **__: None)
    monkeypatch.setattr(transformers.PreTrainedModel, "initialize_weights", lambda _: None)
    request = {"folder": str(tmp_path), "layer": 0, "dtype": "bfloat16"}
    model, name = pretrained_block(request, torch.device("cpu"), Built())
    assert isinstance(model.get_submodule(name).shared_experts.down_proj, finegrained_fp8.FP8Linear)
