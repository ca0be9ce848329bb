"""The parser of SGLang's server."""

from __future__ import annotations

import argparse
import importlib


def parser() -> argparse.ArgumentParser:
    result = argparse.ArgumentParser()
    importlib.import_module("sglang.srt.server_args").ServerArgs.add_cli_args(result)
    return result
