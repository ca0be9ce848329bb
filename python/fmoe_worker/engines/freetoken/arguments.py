"""The parser of FreeToken's server."""

from __future__ import annotations

import argparse
import importlib
from typing import Any
from unittest import mock


class _Built(Exception):
    """Carries the parser out of the function that builds it, which would go on to open a model."""


def _stop(parser: argparse.ArgumentParser, *_: object) -> None:
    raise _Built(parser)


def parser() -> Any:
    parse_args = importlib.import_module("freetoken.server.args").parse_args
    try:
        with mock.patch.object(argparse.ArgumentParser, "parse_args", _stop):
            parse_args([])
    except _Built as built:
        return built.args[0]
    raise TypeError("freetoken.server.args.parse_args no longer uses argparse")
