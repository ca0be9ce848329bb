"""What TransformerEngine's private grouped linear expects, read from its source."""

from __future__ import annotations

import ast
import importlib.util
import os
from dataclasses import dataclass
from typing import Iterator

LARGEST_SOURCE = 4 << 20
# A tuple that is longer holds the settings, whatever it is called.
LONGEST_OTHER_TUPLE = 4


class Undecided(Exception):
    """The source does not settle the question. The message says why."""


@dataclass
class Source:
    text: str
    tree: ast.Module


@dataclass
class Callee:
    params: list[str]
    # The parameter that is unpacked, and the names that it is unpacked into.
    tuple_name: str | None
    fields: list[str] | None
    # Of the public class's forward and constructor, as source text.
    defaults: dict[str, str]
    # What inspect.getsource would give.
    forward_source: str
    # Of the public class. They are all known only when its base class could be read.
    members: set[str]
    context_managers: set[str]
    knows_every_member: bool


def _read(path: str) -> bytes:
    name = os.path.basename(path)
    try:
        if not os.path.isfile(path) or os.path.getsize(path) > LARGEST_SOURCE:
            raise Undecided(f"{name} is no regular file of at most 4 MiB")
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise Undecided(f"{name} cannot be read: {error.strerror}") from None


def mentions(path: str, word: str) -> bool:
    """A file that cannot be read may."""
    try:
        return word.encode() in _read(path)
    except Undecided:
        return True


def read_source(path: str) -> Source:
    name, data = os.path.basename(path), _read(path)
    try:
        # As an import would decode it, with every line ending in a line feed.
        return Source(importlib.util.decode_source(data), ast.parse(data, name))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise Undecided(f"{name} does not parse: {str(error) or 'it is nested too deeply'}") from None


def own_nodes(scope: ast.AST) -> Iterator[ast.AST]:
    """In source order, without looking inside the functions and classes that it defines."""
    for node in ast.iter_child_nodes(scope):
        yield node
        if not isinstance(node, (ast.FunctionDef, ast.ClassDef, ast.Lambda)):
            yield from own_nodes(node)


def _definition(scope: ast.AST | None, name: str) -> ast.ClassDef | ast.FunctionDef | None:
    nodes = own_nodes(scope) if scope else ()
    found = [
        node for node in nodes if isinstance(node, (ast.ClassDef, ast.FunctionDef)) and node.name == name
    ]
    if len(found) > 1 and any(node not in getattr(scope, "body", ()) for node in found):
        raise Undecided(f"{name} is defined in more than one way")
    return found[-1] if found else None


def _unpacked(forward: ast.FunctionDef, params: list[str]) -> tuple[str | None, list[str] | None]:
    layouts: list[tuple[str, list[str]]] = []
    for node in own_nodes(forward):
        if not (isinstance(node, ast.Assign) and isinstance(node.targets[0], (ast.Tuple, ast.List))):
            continue
        whole = node.value.value if isinstance(node.value, ast.Subscript) else node.value
        if not (isinstance(whole, ast.Name) and whole.id in params):
            continue
        if not whole.id.endswith("_args") and len(node.targets[0].elts) <= LONGEST_OTHER_TUPLE:
            continue
        names = [
            "*" + getattr(item.value, "id", "_")
            if isinstance(item, ast.Starred)
            else getattr(item, "id", getattr(item, "attr", "_"))
            for item in node.targets[0].elts
        ]
        if isinstance(node.value, ast.Subscript):
            if not isinstance(node.value.slice, ast.Slice) or node.value.slice.lower or node.value.slice.step:
                raise Undecided(f"forward takes {whole.id} apart by index")
            names.append("*_")
        layouts.append((whole.id, names))
    if any(layout != layouts[0] for layout in layouts):
        raise Undecided("forward unpacks its arguments in more than one way")
    if not layouts and "non_tensor_args" in params:
        raise Undecided("forward takes non_tensor_args, and does not unpack it into names")
    return layouts[0] if layouts else (None, None)


def _defaults(source: Source, function: ast.AST | None) -> dict[str, str]:
    if not isinstance(function, ast.FunctionDef):
        return {}
    given = function.args
    pairs = [
        *zip(reversed(given.posonlyargs + given.args), reversed(given.defaults)),
        *zip(given.kwonlyargs, given.kw_defaults),
    ]
    return {name.arg: ast.get_source_segment(source.text, value) or "" for name, value in pairs if value}


def _members(classes: list[ast.AST]) -> tuple[set[str], set[str]]:
    members: set[str] = set()
    context_managers: set[str] = set()
    for node in (node for one in classes for node in ast.walk(one)):
        if (
            isinstance(node, ast.Attribute)
            and isinstance(node.ctx, ast.Store)
            and getattr(node.value, "id", "") == "self"
        ):
            members.add(node.attr)
        if isinstance(node, ast.FunctionDef):
            members.add(node.name)
            if any("contextmanager" in ast.dump(decorator) for decorator in node.decorator_list):
                context_managers.add(node.name)
    return members, context_managers


def read_callee(source: Source, base: Source | None) -> Callee:
    forward = _definition(_definition(source.tree, "_GroupedLinear"), "forward")
    if not isinstance(forward, ast.FunctionDef):
        raise Undecided("grouped_linear.py has no _GroupedLinear.forward")
    given = forward.args
    params = [argument.arg for argument in given.posonlyargs + given.args]
    tuple_name, fields = _unpacked(forward, params)
    params += [f"*{given.vararg.arg}"] if given.vararg else []
    params += [argument.arg for argument, default in zip(given.kwonlyargs, given.kw_defaults) if not default]
    public = _definition(source.tree, "GroupedLinear")
    parent = _definition(base.tree, "TransformerEngineBaseModule") if base else None
    first = min([forward.lineno, *(node.lineno for node in forward.decorator_list)])
    lines = source.text.split("\n")
    return Callee(
        params,
        tuple_name,
        fields,
        {
            **_defaults(source, _definition(public, "__init__")),
            **_defaults(source, _definition(public, "forward")),
        },
        "\n".join(lines[first - 1 : forward.end_lineno]) + "\n",
        *_members([one for one in (public, parent) if one]),
        knows_every_member=bool(public and parent),
    )
