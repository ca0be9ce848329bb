"""Imports a plug-in or a user's engine, and says what it has."""

from __future__ import annotations

import importlib
import json
import os
import sys

from ..runtime.protocol import Header, describe
from ..runtime.user_code import Unusable, UserEngine, import_file


def _describe(source: Header) -> Header:
    try:
        importlib.import_module("torch")
    except Exception as error:
        raise Unusable(f"{sys.executable} cannot import torch ({error}); --python names another") from None
    if "plugin" in source:
        from ..runtime.plugin import functions_of

        ops = list(functions_of(import_file(source["plugin"])))
        return {"ops": ops, "uses_triton": "triton" in sys.modules}
    description = UserEngine(source).description()
    try:
        json.dumps(description, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise Unusable(
            f"ENGINE holds code under an unknown key, or a value that is not plain: {error}"
        ) from None
    return {"engine": description}


def probe(request: Header) -> Header:
    if request["on_cpu"]:
        os.environ["TRITON_INTERPRET"] = "1"
    try:
        return _describe(request["source"])
    except Unusable as error:
        return {"error": str(error)}
    except (Exception, SystemExit) as error:
        return {"error": describe(error)}
