"""Where a shim calls TransformerEngine's private function, and what must hold to get there."""

from __future__ import annotations

import ast
import re
from typing import Callable, Iterator

from .callee import Undecided

PRIVATE = "_GroupedLinear"
# The tracer does not look inside these unless the source gives what they run over.
UNFOLLOWED = (ast.For, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
FP8_IS_ON = re.compile(r"_?((use|is|in)_(te_)?)?fp8(_enabled|_autocast)?")


def _name(node: ast.AST) -> str:
    return str(getattr(node, "id", getattr(node, "attr", "")))


def _needs_fp8(test: ast.expr) -> bool:
    if isinstance(test, ast.BoolOp):
        return (any if isinstance(test.op, ast.And) else all)(map(_needs_fp8, test.values))
    return bool(FP8_IS_ON.fullmatch(_name(test.func if isinstance(test, ast.Call) else test)))


def _outside_fp8(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    is_guard = isinstance(node, ast.If) and _needs_fp8(node.test)
    for child in getattr(node, "orelse", ()) if is_guard else ast.iter_child_nodes(node):
        yield from _outside_fp8(child)


class Sites:
    def __init__(self, module: ast.Module, aliases: set[str]) -> None:
        self._nodes = list(ast.walk(module))
        self._functions = [node for node in self._nodes if isinstance(node, ast.FunctionDef)]
        imported = (one for one in self._nodes if isinstance(one, ast.alias) and one.name == PRIVATE)
        self._names = {PRIVATE, *aliases, *(one.asname for one in imported if one.asname)}

    def _is_method(self, node: ast.AST, name: str) -> bool:
        return isinstance(node, ast.Attribute) and node.attr == name and _name(node.value) in self._names

    def _is_call(self, node: ast.AST) -> bool:
        # Shims also name `forward` to read its signature.
        return self._is_method(node, "apply") or (
            isinstance(node, ast.Call) and self._is_method(node.func, "forward")
        )

    def _has_call(self, scope: ast.AST) -> bool:
        return any(map(self._is_call, ast.walk(scope)))

    def callers(self) -> list[ast.FunctionDef]:
        found = [function for function in self._functions if self._has_call(function)]
        named = (getattr(node, key, None) for node in self._nodes for key in ("id", "attr", "name", "value"))
        if not found and PRIVATE in named:
            raise Undecided(f"it names {PRIVATE}, but no call of it was found")
        return found

    def hides_a_call(self, function: ast.FunctionDef) -> bool:
        return any(isinstance(node, UNFOLLOWED) and self._has_call(node) for node in ast.walk(function))

    def only_under_fp8(self, function: ast.FunctionDef) -> bool:
        return self._is_guarded(function, self._is_call, ())

    def _is_guarded(
        self, function: ast.FunctionDef, is_site: Callable[[ast.AST], bool], seen: tuple[ast.AST, ...]
    ) -> bool:
        if not any(map(is_site, _outside_fp8(function))):
            return True

        def names_it(node: ast.AST) -> bool:
            return _name(node) == function.name

        # Another file may call a public function.
        if function in seen or not function.name.startswith("_"):
            return False
        users = [one for one in self._functions if any(map(names_it, ast.walk(one)))]
        return bool(users) and all(self._is_guarded(one, names_it, (*seen, function)) for one in users)
