"""Miniatures of TransformerEngine and Megatron-Bridge, with the real names and the shapes of their calls."""

import dataclasses
import textwrap

CALLEE = "transformer_engine/pytorch/module/grouped_linear.py"
BASE = "transformer_engine/pytorch/module/base.py"
CALLER = "megatron/bridge/peft/utils.py"

QUANTIZERS = [
    f"{side}{tensor}_quantizers" for side in ("", "grad_") for tensor in ("input", "weight", "output")
]
# What a shim gives each field, in the order that they come in.
VALUES = {
    "m_splits": "m_splits",
    "use_bias": "layer.apply_bias",
    "is_first_microbatch": "None",
    **{name: f"layer.{name}" for name in ("fp8", "fp8_calibration", "wgrad_store")},
    **{name: name for name in QUANTIZERS},
    "fuse_wgrad_accumulation": "layer.fuse_wgrad_accumulation",
    "cpu_offloading": "False",
    **{name: f"layer.{name}" for name in ("sequence_parallel", "activation_dtype")},
    "is_grad_enabled": "torch.is_grad_enabled()",
    "module": "layer",
    "weight_workspaces": "[None] * len(weights)",
    "cache_weight": "False",
    "skip_fp8_weight_update": "None",
    "save_original_input": "layer.save_original_input",
    "debug": "False",
}
ROCM_VALUES = {"m_splits_tensor": "None", "actual_m_splits": "None", "unpad_output": "False"}


def without(names, *dropped):
    return [name for name in names if name not in dropped]


@dataclasses.dataclass(frozen=True)
class Layout:
    params: list
    fields: list
    public: str = ""

    def but(self, **changes):
        return dataclasses.replace(self, **changes)

    def on_rocm(self):
        public = (
            "m_splits_tensor=None, actual_m_splits: Optional[List[int]] = None, unpad_output: bool = False"
        )
        return self.but(fields=[*self.fields, *ROCM_VALUES], public=public)


TE_2_14 = Layout(["inp", "non_tensor_args"], without(VALUES, "weight_workspaces", "cache_weight"))
TE_2_15 = TE_2_14.but(fields=without(VALUES, "module"))
TE_2_17 = Layout(["inp", "m_splits", "non_tensor_args"], without(TE_2_15.fields, "m_splits"))
TE_2_18 = TE_2_17.but(params=[*TE_2_17.params, "out", "dgrad_out"], public="out=None, dgrad_out=None")
TE_2_9 = Layout(["inp", *without(TE_2_14.fields, "debug", *QUANTIZERS[3:5])], [])
TE_2_21 = Layout(["inp", "fwd_args"], [])
ROCM_2_14, ROCM_DEV = TE_2_14.on_rocm(), TE_2_17.on_rocm()

PLAIN_METHODS = """\
class TransformerEngineBaseModule:
    def __init__(self):
        self._fp8_workspaces = {}
    def prepare_forward(self, inp): ...
    def end_forward(self): ...
"""


def engine(layout, unpacking=None):
    """With the decoys of the real file: an earlier method, a comment, and a public forward with tuples."""
    if unpacking is None and layout.fields:
        unpacking = "(\n" + "".join(f"    {name},\n" for name in layout.fields) + ") = non_tensor_args"
    source = f"""\
class _GroupedLinear(torch.autograd.Function):
    @staticmethod
    def _forward_early(ctx, non_tensor_args):
        (wrong, order) = non_tensor_args

    # (not, these) = non_tensor_args, café
    @staticmethod
    def forward(
        ctx,
        {", ".join(f"{name}: Dict[str, Any]" for name in layout.params)},
        *weights_and_biases,
    ) -> torch.Tensor:
{textwrap.indent(unpacking or "pass", " " * 8)}


class GroupedLinear(TransformerEngineBaseModule):
    def _get_quantizers(self): ...

    def forward(self, inp, m_splits, is_first_microbatch=None, {layout.public}):
        (first, second) = quantizers
        non_tensor_args = (second, first)
"""
    return {CALLEE: source, BASE: PLAIN_METHODS}


IMPORTS = """\
import ast, inspect, re, textwrap
import torch
from megatron.bridge.utils.import_utils import safe_import_from

Public, HAVE_PUBLIC = safe_import_from("transformer_engine.pytorch", "GroupedLinear")
Private, HAVE_PRIVATE = safe_import_from("transformer_engine.pytorch.module.grouped_linear", "_GroupedLinear")
"""
ORDER_BY_AST = """
def wanted_fields():
    body = ast.parse(textwrap.dedent(inspect.getsource(Private.forward))).body[0].body
    for step in body:
        if isinstance(step, ast.Assign) and isinstance(step.value, ast.Name):
            return [one.id for one in step.targets[0].elts]
    raise LookupError("no unpacking")
"""
ORDER_BY_PATTERN = r"""
def wanted_fields():
    found = re.search(r"\(\n((?: +\w+,\n)+) +\) = non_tensor_args", inspect.getsource(Private.forward))
    if found is None:
        raise RuntimeError("the fields were not found")
    return found.group(1).replace(",", " ").split()
"""


def method(body, name="_project"):
    return f"""
    def {name}(self, x, weights, m_splits):
        layer = Public(len(weights))
        takes = inspect.signature(Private.forward).parameters
        x = layer.prepare_forward(x)
        {", ".join(QUANTIZERS)} = layer._get_quantizers()
        try:
{textwrap.indent(textwrap.dedent(body), " " * 12)}
        finally:
            layer.end_forward()
"""


def bridge(body, order=ORDER_BY_AST, entry="return self._project(x, weights, m_splits)", more=""):
    forward = f"    def forward(self, x, weights, m_splits):\n{textwrap.indent(entry, ' ' * 8)}\n"
    return {CALLER: f"{IMPORTS}{order}\nclass Adapter:\n{forward}{more}{method(body)}"}


def written_out(fields, **changes):
    values = {**VALUES, **ROCM_VALUES, **changes}
    return f"({', '.join(values[name] for name in fields)})"


def literal(layout, **changes):
    values = {"inp": "x", "m_splits": "m_splits", "non_tensor_args": written_out(layout.fields, **changes)}
    return (
        f"return Private.apply({', '.join(values.get(name, 'None') for name in layout.params)}, *weights)\n"
    )


def table(values):
    return "known = {\n" + "".join(f'    "{name}": {value},\n' for name, value in values.items()) + "}\n"


def lookup(values=VALUES, after=""):
    return f"""{table(values)}
absent = [name for name in wanted_fields() if name not in known]
if absent:
    raise RuntimeError(f"no value for {{absent}}")
settings = tuple(known[name] for name in wanted_fields())
head = (x, m_splits, settings) if "m_splits" in takes else (x, settings)
{after}
if torch.is_grad_enabled():
    return Private.apply(*head, *weights)
return Private.forward(None, *head, *weights)
"""


def distributions(**versions):
    return {f"{name}-{version}.dist-info/METADATA": "" for name, version in versions.items()}
