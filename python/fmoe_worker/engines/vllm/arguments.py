"""The parser of `vllm serve`'s engine flags."""

from __future__ import annotations

import importlib
from typing import Any


def parser() -> Any:
    module = importlib.import_module("vllm.engine.arg_utils")
    return module.AsyncEngineArgs.add_cli_args(module.FlexibleArgumentParser())
