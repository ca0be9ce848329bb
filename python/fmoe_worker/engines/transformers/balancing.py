"""The router's output that a model records for its loss that balances the experts."""

from __future__ import annotations

import sys
from typing import Any

import torch
import transformers

from ...layer.block import Block
from ...runtime.protocol import Violation


def _recorder(block: torch.nn.Module) -> Any:
    """Only for a model whose loss takes the softmax of what is recorded."""
    modeling = vars(sys.modules[type(block).__module__])
    if "load_balancing_loss_func" not in modeling:
        return None
    classes = [one for one in modeling.values() if isinstance(one, type)]
    recorders = ((vars(one).get("_can_record_outputs") or {}).get("router_logits") for one in classes)
    return next((one for one in recorders if getattr(one, "target_class", None)), None)


def balanced_logits(block: Block, folder: str, x: torch.Tensor) -> torch.Tensor | None:
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False).get_text_config()
    if block.module is None or not getattr(config, "output_router_logits", False):
        return None
    recorder = _recorder(block.module)
    routers = [one for one in block.module.modules() if recorder and isinstance(one, recorder.target_class)]
    if len(routers) != 1:
        return None
    outputs = []
    with routers[0].register_forward_hook(lambda _router, _inputs, output: outputs.append(output)):
        block.forward(x)
    logits = outputs[0][recorder.index] if isinstance(outputs[0], tuple) else outputs[0]
    if not logits.requires_grad:
        raise Violation("no gradient reaches the gate from the logits that the balancing loss is given")
    return logits
