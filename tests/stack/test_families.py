"""Holds each family, as our reader and reference compute it, to transformers' own eager module.

Weights go in under the checkpoint names that the family gives, through transformers' loader. The rest of each
model stays on the meta device, so it keeps its real layers.
"""

import copy
import json
import os
import pathlib
import re
import subprocess

import pytest
import torch
import transformers
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import convert_and_load_state_dict_in_model
from transformers.modeling_utils import LoadStateDictConfig
from transformers.models.auto import configuration_auto, modeling_auto

MODELS = pathlib.Path(transformers.__file__).parent / "models"
VOCABULARY = 24
TOKENS = 12
NESTING = ("thinker_config", "text_config")
# Every size differs from every other, so that one taken for another shows.
SIZES = {
    16: "num_experts num_local_experts n_routed_experts moe_num_experts",
    3: "num_experts_per_tok num_experts_per_token top_k_experts moe_k moe_topk moe_top_k",
    8: "hidden_size d_model",
    5: "moe_intermediate_size expert_ffn_hidden_size",
    7: "intermediate_size ffn_hidden_size",
    9: "shared_expert_intermediate_size shared_intermediate_size shared_experts_intermediate_size"
    " moe_shared_expert_intermediate_size share_expert_dim",
    6: "moe_hidden_size",
    VOCABULARY: "vocab_size",
}
SIZE_OF = {key: size for size, keys in SIZES.items() for key in keys.split()}
# What a type's default configuration lacks to be a mixture that runs.
COMPLETIONS = {
    "deepseek_ocr2_text": {"mlp_layer_types": ["dense"] + ["sparse"] * 31},
    "dots1": {"n_shared_experts": 1},
    "gemma4_text": {"enable_moe_block": True},
    "phimoe": {"num_experts_per_tok": 2},
    "lfm2_moe": {"layer_types": ["full_attention"] * 32},
    "qwen4_exp_text": {
        f"indexer_{key}": 1 for key in ("n_heads", "kv_heads", "head_dim", "budget", "compress_ratio")
    },
}
# Another value for each key that changes what a block computes. A type takes those that it has.
CHANGES = {
    "routed_scaling_factor router_scaling_factor route_scale": 1.75,
    "moe_routed_scaling_factor moe_router_scaling_factor": 1.75,
    "n_group num_expert_group": 4,
    "topk_group": 2,
    "topk_method": "group_limited_greedy",
    "n_shared_experts num_shared_experts moe_num_shared_experts": 3,
    "swiglu_limit moe_router_logit_softcapping mlp_gate_softcap": 0.75,
    "swiglu_alpha mlp_up_softcap output_multiplier": 1.25,
    "swiglu_limits expert_swiglu_limit_list": [0.0] * 9 + [0.5] * 36,
    "swiglu_limits_shared share_expert_swiglu_limit_list": [0.0] * 20 + [0.75] * 25,
    "expert_selection_fn": "sigmoid",
    "router_jitter_noise": 0.25,
    "moe_latent_size": 6,
    "zero_expert_num": 4,
    "use_expert_bias": False,
    "decoder_sparse_step moe_layer_interval expert_layer_period": 3,
    "mlp_only_layers": [2, 5],
    "hidden_activation activation_function": "gelu",
}
CHANGE_OF = {key: value for keys, value in CHANGES.items() for key in keys.split()}
# transformers ignores these keys and other engines obey them, so our reader refuses any but the usual value.
DISPUTED = {
    "deepseek_v2": {"norm_topk_prob"},
    "deepseek_v4": {"norm_topk_prob", "n_shared_experts"},
    "nemotron_h": {"n_shared_experts"},
}
REFUSED = {
    "doge",
    "dots3_note_vision_encoder",
    "nllb-moe",
    "switch_transformers",
    "vitpose",
    "vitpose_backbone",
    "zaya",
}


def parts_of(config):
    """The configuration and those nested in it, down to the one that has the experts."""
    parts = [config]
    for key in NESTING:
        if isinstance(vars(parts[-1]).get(key), transformers.PreTrainedConfig):
            parts.append(getattr(parts[-1], key))
    return parts


def has_experts(saved):
    return any(
        has_experts(value) if isinstance(value, dict) else SIZE_OF.get(key) == 16
        for key, value in saved.items()
    )


def default_configs():
    """Of every type that can be a mixture of experts, found without a list of ours."""
    sources = {
        folder.name: "".join(file.read_text() for file in folder.glob("configuration_*.py"))
        for folder in MODELS.iterdir()
        if folder.name != "auto"
    }
    mixtures = [name for name, source in sources.items() if "experts" in source]
    wraps_one = re.compile("experts|" + "|".join(f'"{name}' for name in mixtures))
    configs = {}
    for name in configuration_auto.CONFIG_MAPPING_NAMES:
        source = sources.get(configuration_auto.model_type_to_module_name(name), "")
        # An assistant is a dense draft model, with no default configuration.
        if wraps_one.search(source) and not name.endswith("_assistant"):
            config = configuration_auto.CONFIG_MAPPING[name]()
            if has_experts(config.to_dict()):
                configs[name] = config
    return configs


CONFIGS = default_configs()


def tiny_config(name):
    config = copy.deepcopy(CONFIGS[name])
    text = parts_of(config)[-1]
    for part in (text, vars(text).get("ffn_config", text)):
        for key in SIZE_OF.keys() & vars(part).keys():
            size = SIZE_OF[key]
            setattr(part, key, [size, size + 6] if isinstance(getattr(part, key), list) else size)
    # Attention is built, though never called, and needs heads that are not empty.
    if not vars(text).get("head_dim"):
        text.head_dim = 128
        text.num_attention_heads = text.num_key_value_heads = 2
    if name == "dbrx":
        config.attn_config.rope_theta = 1e4
    if name == "nemo_speechlm":  # Its default text part is a released model's, not that of the class.
        text.routed_scaling_factor = 1.0
    config.enable_audio_output = False  # Qwen Omni's second model.
    for key, value in {"pad_token_id": 0, **COMPLETIONS.get(text.model_type, {})}.items():
        setattr(text, key, value)
    return config


def changed_config(name):
    config = tiny_config(name)
    text = parts_of(config)[-1]
    for key in vars(text).keys() - DISPUTED.get(text.model_type, set()):
        if key in CHANGE_OF:
            setattr(text, key, CHANGE_OF[key])
        elif key in ("norm_topk_prob", "moe_renormalize"):
            setattr(text, key, not getattr(text, key))
    if name == "dbrx":
        config.ffn_config.moe_normalize_expert_weights = None
    return config


def with_keys_omitted(saved):
    kept = {*SIZE_OF, *NESTING, "ffn_config", "model_type", "num_hidden_layers", "num_layers", "n_layers"}
    kept |= {"layers_block_type", *COMPLETIONS.get(saved.get("model_type"), ())}
    return {
        key: with_keys_omitted(value) if isinstance(value, dict) else value
        for key, value in saved.items()
        if key in kept
    }


def model_class(name):
    """The class that a checkpoint of this type is saved from. The text part of a larger model has none."""
    for task in ("MULTIMODAL_LM", "IMAGE_TEXT_TO_TEXT", "CAUSAL_LM", "TOKEN_CLASSIFICATION"):
        found = getattr(modeling_auto, f"MODEL_FOR_{task}_MAPPING_NAMES").get(name)
        if found and not name.endswith("_text"):
            return getattr(transformers, found)
    return None


class Reference:
    def __init__(self, process, folder):
        self.process = process
        self.file = folder / "config.json"

    def __call__(self, saved, **request):
        self.file.write_text(json.dumps(saved))
        request = {"model": str(self.file), "vocabulary": VOCABULARY, **request}
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    program = pathlib.Path(os.environ["FMOE_BUILD"]) / "bin/fmoe-block-reference"
    with subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield Reference(process, tmp_path_factory.mktemp("model"))


class NoFloat32(torch.overrides.TorchFunctionMode):
    """Routers and norms cast to float32 whatever the model's type. This keeps them in float64."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        def widened(value):
            return torch.float64 if value is torch.float32 else value

        if function is torch.Tensor.float:
            function = torch.Tensor.double
        return function(*map(widened, args), **{key: widened(value) for key, value in (kwargs or {}).items()})


def draw(kind):
    weights = {name: torch.randn(shape).double() for name, shape in kind["tensors"].items()}
    if kind["token_table"]:
        rows, top_k = kind["tensors"][kind["token_table"]]
        weights[kind["token_table"]] = torch.rand(rows, 16).argsort()[:, :top_k]
    return weights


def load(model, weights):
    """Returns the list of layers that the weights went into."""
    settings = LoadStateDictConfig(
        device_map={"": "cpu"}, dtype=torch.float64, weight_mapping=get_model_conversion_mapping(model)
    )
    loaded, _ = convert_and_load_state_dict_in_model(model, dict(weights), settings)
    assert not loaded.unexpected_keys
    assert not loaded.mismatched_keys
    assert not loaded.conversion_errors
    name = next(name for name, value in model.named_parameters() if not value.is_meta)
    return model.get_submodule(re.match(r"(.*?)\.\d+\.", name)[1])


def is_sparse(layer):
    return any(type(module).__name__.endswith("Experts") for module in layer.modules())


def run_block(layer, x, token_ids):
    if hasattr(layer, "router"):  # Gemma 4 has no module for the block.
        _, weights, ids = layer.router(x[0])
        return layer.experts(x[0], ids, weights)
    names = ("block_sparse_moe", "mlp", "feed_forward", "mixer", "ffn")
    block = next(getattr(layer, name) for name in names if hasattr(layer, name))
    y = block(x, token_ids) if getattr(block, "is_hash", False) else block(x)
    y = y[0] if isinstance(y, tuple) else y
    return y + layer.shared_mlp(x) if getattr(layer, "shared_mlp", None) else y


def hold_to_transformers(reference, name, config, saved_forms):
    torch.manual_seed(0)
    described = reference(saved_forms[0])
    assert "error" not in described, described["error"]
    kinds = described["kinds"]
    for part in parts_of(config):
        part._experts_implementation = "eager"
    with torch.device("meta"):
        model = model_class(name)(config).double().eval()
    drawn = [draw(kind) for kind in kinds]
    checkpoint = {key: value for weights in drawn for key, value in weights.items()}
    if name == "ernie4_5_vl_moe":  # As many experts again follow, which only image tokens reach.
        for key, value in drawn[0].items():
            wider = torch.zeros([size + 6 if size == 5 else size for size in value.shape])
            checkpoint.setdefault(re.sub(r"(?<=experts\.)\d+", lambda n: str(int(n[0]) + 16), key), wider)
    layers = load(model, checkpoint)
    sparse = [index for index, layer in enumerate(layers) if is_sparse(layer)]
    assert sorted(index for kind in kinds for index in kind["indices"]) == sparse

    x = torch.randn(1, TOKENS, 8).double()
    token_ids = torch.randint(VOCABULARY, (1, TOKENS))
    for number, (kind, weights) in enumerate(zip(kinds, drawn)):
        with torch.no_grad(), NoFloat32():
            expected = run_block(layers[kind["indices"][0]], x.clone(), token_ids).reshape(TOKENS, -1)
        request = {
            "kind": number,
            "weights": {key: value.flatten().tolist() for key, value in weights.items()},
            "x": x[0].tolist(),
            "token_ids": token_ids[0].tolist(),
        }
        for saved in saved_forms:
            assert reference(saved) == described
            ours = torch.tensor(reference(saved, **request)["y"], dtype=torch.float64)
            torch.testing.assert_close(ours, expected, rtol=1e-9, atol=1e-9)


READ = sorted(CONFIGS.keys() - REFUSED)
BUILT = [name for name in READ if model_class(name)]


@pytest.mark.parametrize("name", BUILT)
def test_saved_defaults_and_omitted_keys(reference, name):
    config = tiny_config(name)
    saved = json.loads(config.to_json_string(use_diff=False))
    hold_to_transformers(reference, name, config, [saved, with_keys_omitted(saved)])


@pytest.mark.parametrize("name", BUILT)
def test_other_values_of_every_key(reference, name):
    config = changed_config(name)
    hold_to_transformers(reference, name, config, [json.loads(config.to_json_string(use_diff=False))])


@pytest.mark.parametrize("name", READ)
def test_a_full_size_configuration_as_transformers_saves_it(reference, name):
    config = copy.deepcopy(CONFIGS[name])
    text = parts_of(config)[-1]
    unset = {key: size for key, size in SIZE_OF.items() if vars(text).get(key, 0) is None}
    text.update({**unset, **COMPLETIONS.get(text.model_type, {})})
    summary = reference(json.loads(config.to_json_string()))["kinds"][0]["summary"]
    stated = {**vars(text), **vars(vars(text).get("ffn_config", text))}
    experts, top_k = (next(stated[key] for key in SIZES[size].split() if key in stated) for size in (16, 3))
    assert summary.startswith(f"E={experts} k={top_k} H={text.hidden_size} ")


def test_the_rest_are_refused_by_name(reference):
    assert len(READ) >= 80
    for name in REFUSED:
        error = reference(CONFIGS[name].to_dict())["error"]
        assert f"model_type '{name}' cannot be checked" in error
