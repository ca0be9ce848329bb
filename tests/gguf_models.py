"""Model files that the gguf package writes. The weights are a hole in the file, so any size is cheap."""

import math

import gguf
import numpy

SOFTMAX, SIGMOID = gguf.ExpertGatingFuncType.SOFTMAX, gguf.ExpertGatingFuncType.SIGMOID


def block(types, *, experts=8, hidden=256, inner=256, shared=None, fused=False, biased=False, **more):
    """One layer's tensors, as name: (type, shape). `types` are of gate, up and down; "-" is none."""
    tensors = {"ffn_norm.weight": ("F32", [hidden]), "ffn_gate_inp.weight": ("F32", [experts, hidden])}
    for suffix, count, words in [("exps", [experts], types), ("shexp", [], shared)]:
        if words is None:
            continue
        gate, up, down = words.split() if " " in words else [words] * 3
        rows = {"gate": (gate, inner, hidden), "up": (up, inner, hidden), "down": (down, hidden, inner)}
        if fused and count:
            rows = {"gate_up": (up, 2 * inner, hidden), "down": rows["down"]}
        for name, (kind, outputs, inputs) in rows.items():
            if kind != "-":
                tensors[f"ffn_{name}_{suffix}.weight"] = (kind, [*count, outputs, inputs])
            if biased:
                tensors[f"ffn_{name}_{suffix}.bias"] = ("F32", [*count, outputs])
    if biased:
        tensors["ffn_gate_inp.bias"] = ("F32", [experts])
    return {**tensors, **{".".join(name.rsplit("_", 1)): tensor for name, tensor in more.items()}}


def write(path, layers, architecture="qwen3moe", *, vocabulary=0, options=None, outside_layers=(), **keys):
    """A key such as expert_count goes to the writer's add_expert_count, unless it is None."""
    writer = gguf.GGUFWriter(path, architecture, **(options or {}))
    experts, hidden = layers[-1].get("ffn_gate_inp.weight", ("", [0, 256]))[1]
    usual = {
        "block_count": len(layers),
        "embedding_length": hidden,
        "expert_count": experts,
        "expert_used_count": 2,
    }
    for key, value in {**usual, **keys}.items():
        if value is not None:
            getattr(writer, "add_" + key)(value)
    if vocabulary:
        writer.add_token_list([f"token {i}" for i in range(vocabulary)])
    in_layers = {f"blk.{i}.{name}": one for i, layer in enumerate(layers) for name, one in layer.items()}
    for name, (type_name, shape) in (dict(outside_layers) | in_layers).items():
        kind = gguf.GGMLQuantizationType[type_name]
        weights, size = gguf.GGML_QUANT_SIZES[kind]
        size = math.prod(shape) // weights * size
        writer.add_tensor_info(name, shape, numpy.dtype("f4"), size, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for file, tensors in zip(writer.fout, writer.tensors):
        sizes = [file.tell(), *(tensor.nbytes for tensor in tensors.values())]
        file.truncate(sum(writer.ggml_pad(size, writer.data_alignment) for size in sizes))
    writer.close()
    return path
