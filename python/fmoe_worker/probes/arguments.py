"""Asks an engine's own parser which flags it takes, so that none is offered that would stop its server."""

from __future__ import annotations

import argparse
import importlib
from typing import Sequence

from ..footprint.watcher import Watcher
from ..runtime.protocol import Header
from ..runtime.user_code import UserEngine


def _is_deprecated(action: argparse.Action) -> bool:
    return (
        getattr(action, "deprecated", False) is True
        or "deprecat" in type(action).__name__.lower()
        or (action.help or "").lstrip("[(* ").lower().startswith("deprecated")
    )


def first_taken(parser: argparse.ArgumentParser, candidates: Sequence[list[str]]) -> list[str]:
    """Empty when it takes none. One that it takes with a warning comes last."""
    # The rest of the command, such as the model, is the user's to give.
    for action in parser._actions:
        action.required = False
    taken = []
    for words in candidates:
        # argparse would take a flag that has gone for the beginning of another.
        actions = [parser._option_string_actions.get(w.partition("=")[0]) for w in words if w[:2] == "--"]
        known = [action for action in actions if action is not None]
        if len(known) < len(actions):
            continue
        try:
            parser.parse_args(words)
        except (Exception, SystemExit):
            continue
        taken.append((any(map(_is_deprecated, known)), words))
    return min(taken, key=lambda one: one[0], default=(False, []))[1]


def probe(request: Header) -> Header:
    watcher, source = Watcher(request), request["source"]
    if "builtin" in source:
        parser = importlib.import_module(f"fmoe_worker.engines.{source['builtin']}.arguments").parser()
    else:
        parser = UserEngine(source).parser()
    return {"taken": first_taken(parser, request["candidates"]), "footprint": watcher.news()}
