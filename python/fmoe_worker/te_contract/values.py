"""The values that a shim's source is traced over. Text, numbers and containers stand for themselves."""

from __future__ import annotations

import ast
import re
import textwrap
from dataclasses import dataclass, field
from typing import Any, Callable


@dataclass(frozen=True)
class Opaque:
    """Known only at run time."""

    text: str
    # What it was last called, which says which field it is meant for.
    name: str = ""


@dataclass(frozen=True)
class Several(Opaque):
    """An unknown number of items, from a starred Opaque."""


@dataclass(frozen=True)
class Keyed(Opaque):
    """An entry of the shim's table of fields, under the key `name`."""


@dataclass(frozen=True)
class Part(Opaque):
    """Something of TransformerEngine's. `role` is autograd, apply, forward, signature, public or module."""

    role: str = ""


@dataclass(frozen=True)
class Library(Opaque):
    """Anything else that was imported, by its dotted name."""


@dataclass(frozen=True)
class Defined:
    """A function of the shim's own."""

    node: ast.FunctionDef
    bound: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Pure:
    """A function of Python's that only computes. Nothing else is ever called."""

    function: Callable[..., Any]


@dataclass
class Stop(Exception):
    """The shim raises, whatever its input."""

    kind: str
    message: str = ""


@dataclass
class Trace:
    """What one way through the shim did."""

    # The arguments of each call of the private function.
    calls: list[list[Any]] = field(default_factory=list)
    stop: Stop | None = None
    table: dict[str, Keyed] = field(default_factory=dict)
    methods: list[str] = field(default_factory=list)
    # The conditions that were guessed.
    guesses: list[str] = field(default_factory=list)


PURE_FUNCTIONS: dict[str, Any] = {
    **{
        one.__name__: one
        for one in (tuple, list, set, frozenset, dict, len, sorted, all, any, bool, str, min, max)
    },
    **{
        f"re.{one.__name__}": one
        for one in (re.compile, re.search, re.match, re.fullmatch, re.findall, re.split, re.sub, re.escape)
    },
    "re.finditer": lambda *given: list(re.finditer(*given)),
    "zip": lambda *given, **_: list(zip(*given)),
    "enumerate": lambda items: list(enumerate(items)),
    "reversed": lambda items: list(reversed(items)),
    "next": lambda items, *default: next(iter(items), *default),
    "ast.parse": ast.parse,
    "ast.walk": lambda node: list(ast.walk(node)),
    "textwrap.dedent": textwrap.dedent,
}
_PURE_METHODS: tuple[tuple[type, str], ...] = (
    (
        str,
        "split rsplit splitlines strip lstrip rstrip partition rpartition startswith endswith "
        "replace join find rfind index rindex lower isidentifier",
    ),
    (dict, "get keys values items update setdefault copy pop"),
    (list, "append extend insert index copy"),
    (tuple, "index count"),
    (set, "difference union intersection issubset issuperset add"),
    (frozenset, "difference union intersection issubset issuperset"),
    (re.Match, "group groups start end"),
    (re.Pattern, "search match fullmatch findall finditer split sub"),
)


def library_value(dotted: str) -> Any:
    """What an import or a builtin's name stands for."""
    module, _, name = dotted.rpartition(".")
    if name == "_GroupedLinear":
        return Part(name, role="autograd")
    if name == "GroupedLinear" and module.startswith("transformer_engine"):
        return Part(name, role="public")
    if dotted in PURE_FUNCTIONS:
        return Pure(PURE_FUNCTIONS[dotted])
    if module == "re" and name in re.RegexFlag.__members__:
        return re.RegexFlag[name]
    return Library(dotted, name)


def member_of(value: Any, name: str) -> Any:
    """Of a value that stands for itself. Opaque for whatever is not plainly harmless."""
    if isinstance(value, ast.AST) and name in value._fields:
        return getattr(value, name)
    if any(isinstance(value, kind) and name in names.split() for kind, names in _PURE_METHODS):
        return Pure(getattr(value, name))
    return Opaque(name, name)


def describe(value: Any) -> str:
    if isinstance(value, (tuple, list)):
        return f"({', '.join(map(describe, value))})"
    return value.text if isinstance(value, Opaque) else repr(value)
