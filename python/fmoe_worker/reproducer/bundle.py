"""Joins a module of this package and those that it imports into one file, less whatever is not used."""

from __future__ import annotations

import ast
import posixpath
from dataclasses import dataclass
from typing import Iterable, Iterator, Mapping


@dataclass(frozen=True)
class Statement:
    text: str  # With the comments above it.
    defines: frozenset[str]  # Empty for one that is there for its effect.
    uses: frozenset[str] = frozenset()
    imports_from: str | None = None  # Empty for a plain import, and None for no import.


def _names(node: ast.AST, context: type) -> frozenset[str]:
    return frozenset(n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, context))


def _span(node: ast.stmt, lines: list[str]) -> slice:
    first = min(one.lineno for one in [node, *getattr(node, "decorator_list", ())]) - 1
    while first > 0 and lines[first - 1].lstrip().startswith("#"):
        first -= 1
    return slice(first, node.end_lineno)


def _without_branches(source: str, false_names: Iterable[str]) -> str:
    """Drops each `if NAME:` and `if NAME and ...:`, so that a script shows only what its fault needs."""
    lines = source.splitlines(keepends=True)
    for node in ast.walk(ast.parse(source)):
        if not isinstance(node, ast.If) or node.orelse:
            continue
        test = node.test
        first = test.values[0] if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And) else test
        if isinstance(first, ast.Name) and first.id in false_names:
            span = _span(node, lines)
            lines[span] = [""] * len(lines[span])
    return "".join(lines)


def _statements(path: str, sources: Mapping[str, str], seen: set[str]) -> Iterator[Statement]:
    """In the order in which Python would run them."""
    if path in seen:
        return
    seen.add(path)
    lines = sources[path].splitlines(keepends=True)
    for node in ast.parse(sources[path]).body:
        if isinstance(node, ast.ImportFrom) and node.level:
            relative = "../" * node.level + (node.module or "").replace(".", "/")
            yield from _statements(posixpath.normpath(f"{path}/{relative}.py"), sources, seen)
        elif isinstance(node, (ast.Import, ast.ImportFrom)):
            module = getattr(node, "module", "")
            for alias in node.names if module != "__future__" else ():
                text = f"{alias.name} as {alias.asname}" if alias.asname else alias.name
                name = alias.asname or alias.name.partition(".")[0]
                yield Statement(text, frozenset([name]), imports_from=module)
        elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
            if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
                defines = frozenset([node.name])
            else:
                defines = _names(node, ast.Store)
            yield Statement("".join(lines[_span(node, lines)]), defines, _names(node, ast.Load))


def _needed(statements: list[Statement], roots: Iterable[str]) -> list[Statement]:
    names = set(roots)
    while True:
        kept = [one for one in statements if not one.defines or one.defines & names]
        used = {name for one in kept for name in one.uses}
        if used <= names:
            return list(dict.fromkeys(kept))
        names |= used


def _import_lines(imports: list[Statement]) -> str:
    lines = [f"import {one.text}\n" for one in sorted(imports, key=str) if not one.imports_from]
    for module in sorted({one.imports_from for one in imports if one.imports_from}):
        names = sorted(one.text for one in imports if one.imports_from == module)
        lines.append(f"from {module} import {', '.join(names)}\n")
    return "".join(lines)


def bundle(
    path: str, sources: Mapping[str, str], roots: Iterable[str], false_names: Iterable[str] = ()
) -> str:
    """The text that defines `roots`. `sources` is by path within the package."""
    folded = {
        name: _without_branches(text, false_names) for name, text in sources.items() if "script/" in name
    }
    statements = _needed(list(_statements(path, {**sources, **folded}, set())), roots)
    # An engine may read a variable as it is imported, so imports never move past a statement that sets one.
    parts, imports, rest = ["from __future__ import annotations\n"], [], []
    for one in statements:
        if one.imports_from is not None:
            imports.append(one)
        elif one.defines or one.text.startswith("if __name__"):
            rest.append(one.text)
        else:
            parts += [_import_lines(imports), one.text]
            imports = []
    text = "\n".join(filter(None, [*parts, _import_lines(imports)])) + "\n"
    was_constant = True
    for one_text in rest:
        is_constant = not one_text.startswith(("def ", "class ", "@", "if "))
        text += ("" if is_constant and was_constant else "\n\n") + one_text
        was_constant = is_constant
    return text
