"""Works out the value of an expression in a shim, as far as TransformerEngine's source decides it."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import ItemsView, Iterator, KeysView, ValuesView
from typing import Any, Callable, Dict, Sequence

from .callee import Callee, Undecided
from .values import (
    Defined,
    Keyed,
    Library,
    Opaque,
    Part,
    Several,
    Stop,
    Trace,
    describe,
    library_value,
    member_of,
)

Names = Dict[str, Any]

MOST_ITEMS = 1000
MOST_STEPS = 3_000_000
ITERABLE = (tuple, list, set, frozenset, dict, str, KeysView, ValuesView, ItemsView, Iterator)
OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.BitOr: operator.or_,
    ast.BitAnd: operator.and_,
    ast.Mult: operator.mul,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}


def computed(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """An error in Python's own operation is one that the shim would meet too."""
    try:
        return function(*arguments, **options)
    except (LookupError, ValueError, StopIteration, SyntaxError, re.error) as error:
        raise Stop(type(error).__name__, str(error)) from None
    except (TypeError, AttributeError) as error:
        raise Undecided(f"its code does something that is not followed here ({error})") from None


class Expressions:
    def __init__(self, lines: Sequence[str], callee: Callee) -> None:
        self._lines = lines
        self.callee = callee
        self.globals: Names = {}
        self.trace = Trace()
        self._steps = 0

    def guess(self, condition: Opaque) -> bool:
        raise NotImplementedError

    def assign(self, target: ast.expr, value: Any, names: Names) -> None:
        raise NotImplementedError

    def text(self, node: ast.expr) -> str:
        lines = [line.encode() for line in self._lines[node.lineno - 1 : node.end_lineno]]
        lines[-1] = lines[-1][: node.end_col_offset]
        lines[0] = lines[0][node.col_offset :]
        return " ".join(b" ".join(lines).decode(errors="replace").split())[:80]

    def value(self, node: ast.expr, names: Names) -> Any:
        self._steps += 1
        if self._steps > MOST_STEPS:
            raise Undecided("its code takes too many steps to follow")
        rule = getattr(self, f"_{type(node).__name__.lower()}", None)
        return rule(node, names) if rule else Opaque(self.text(node))

    def truth(self, value: Any) -> bool:
        if isinstance(value, Opaque):
            return isinstance(value, Part) or self.guess(value)
        return bool(value)

    def items(self, nodes: Sequence[ast.expr], names: Names) -> list[Any]:
        items: list[Any] = []
        for node in nodes:
            if not isinstance(node, ast.Starred):
                items.append(self.value(node, names))
                continue
            many = self.value(node.value, names)
            items += many if isinstance(many, ITERABLE) else [Several(self.text(node.value))]
        return items

    def _constant(self, node: ast.Constant, names: Names) -> Any:
        return node.value

    def _name(self, node: ast.Name, names: Names) -> Any:
        scope = names if node.id in names else self.globals
        return scope[node.id] if node.id in scope else library_value(node.id)

    def _tuple(self, node: ast.Tuple, names: Names) -> Any:
        return tuple(self.items(node.elts, names))

    def _list(self, node: ast.List, names: Names) -> Any:
        return self.items(node.elts, names)

    def _set(self, node: ast.Set, names: Names) -> Any:
        return computed(set, self.items(node.elts, names))

    def _dict(self, node: ast.Dict, names: Names) -> Any:
        entries: Names = {}
        for key, item in zip(node.keys, node.values):
            value = self.value(item, names)
            if key is None and not isinstance(value, dict):
                return Opaque(self.text(node))
            entries.update(value if key is None else computed(dict, [(self.value(key, names), value)]))
        return self.as_table(entries)

    def as_table(self, entries: Names) -> Names:
        """A table of fields keeps each key with its value, so that any order that it is read in shows."""
        wanted = self.callee.fields or self.callee.params
        if 2 * len(entries.keys() & set(wanted)) >= len(wanted):
            entries.update({key: Keyed(describe(value), key) for key, value in entries.items()})
            self.trace.table = entries
        return entries

    def _joinedstr(self, node: ast.JoinedStr, names: Names) -> Any:
        parts = [
            self.value(getattr(part, "value", part) if isinstance(part, ast.FormattedValue) else part, names)
            for part in node.values
        ]
        return "".join(part.text if isinstance(part, Opaque) else str(part) for part in parts)

    def _namedexpr(self, node: ast.NamedExpr, names: Names) -> Any:
        self.assign(node.target, self.value(node.value, names), names)
        return self.value(node.target, names)

    def _attribute(self, node: ast.Attribute, names: Names) -> Any:
        owner = self.value(node.value, names)
        role = owner.role if isinstance(owner, Part) else ""
        if role == "autograd" and node.attr in ("apply", "forward"):
            return Part(self.text(node), role=node.attr)
        if role == "signature" and node.attr == "parameters":
            return {name.lstrip("*"): Opaque(name) for name in self.callee.params}
        if role == "module" and node.attr == "__dict__":
            return Part(self.text(node), role="members")
        if isinstance(owner, Library):
            return library_value(f"{owner.text}.{node.attr}")
        method = (
            self.globals.get(f"self.{node.attr}")
            if owner in (Opaque("self", "self"), Opaque("cls", "cls"))
            else None
        )
        if isinstance(method, Defined):
            return method
        return (
            Opaque(self.text(node), node.attr) if isinstance(owner, Opaque) else member_of(owner, node.attr)
        )

    def _subscript(self, node: ast.Subscript, names: Names) -> Any:
        owner, index = self.value(node.value, names), self.value(node.slice, names)
        has_gaps = isinstance(owner, (tuple, list)) and any(isinstance(item, Several) for item in owner)
        if isinstance(owner, Opaque) or isinstance(index, Opaque) or has_gaps:
            return Opaque(self.text(node))
        return computed(operator.getitem, owner, index)

    # Python 3.8 wraps a subscript in one.
    def _index(self, node: Any, names: Names) -> Any:
        return self.value(node.value, names)

    def _slice(self, node: ast.Slice, names: Names) -> Any:
        bounds = [self.value(part, names) if part else None for part in (node.lower, node.upper, node.step)]
        return Opaque("a slice") if any(isinstance(bound, Opaque) for bound in bounds) else slice(*bounds)

    def operate(self, kind: ast.AST, left: Any, right: Any, text: str) -> Any:
        if isinstance(kind, (ast.In, ast.NotIn)) and isinstance(right, Part) and right.role == "members":
            known = self.has_member(left)
            return Opaque(text) if known is None else known == isinstance(kind, ast.In)
        if isinstance(kind, (ast.Is, ast.IsNot)) and isinstance(left, Part) and right is None:
            return isinstance(kind, ast.IsNot)
        if isinstance(left, Opaque) or isinstance(right, Opaque) or type(kind) not in OPERATORS:
            return Opaque(text, "a list of None" if isinstance(kind, ast.Mult) and left == [None] else "")
        if isinstance(kind, ast.Mult) and any(
            isinstance(side, int) and side > MOST_ITEMS for side in (left, right)
        ):
            return Opaque(text)
        result = computed(OPERATORS[type(kind)], left, right)
        return (
            Opaque(text) if isinstance(result, (tuple, list, str)) and len(result) > MOST_ITEMS**2 else result
        )

    def has_member(self, name: Any) -> bool | None:
        found = isinstance(name, str) and name in self.callee.members
        return found if found or (self.callee.knows_every_member and isinstance(name, str)) else None

    def _binop(self, node: ast.BinOp, names: Names) -> Any:
        return self.operate(
            node.op, self.value(node.left, names), self.value(node.right, names), self.text(node)
        )

    def _compare(self, node: ast.Compare, names: Names) -> Any:
        sides = [self.value(side, names) for side in (node.left, *node.comparators)]
        results = [
            self.operate(kind, left, right, self.text(node))
            for kind, left, right in zip(node.ops, sides, sides[1:])
        ]
        return next((result for result in results if result is not True), True)

    def _unaryop(self, node: ast.UnaryOp, names: Names) -> Any:
        operand = self.value(node.operand, names)
        if isinstance(node.op, ast.Not) and (isinstance(operand, Part) or not isinstance(operand, Opaque)):
            return not self.truth(operand)
        return (
            -operand
            if isinstance(node.op, ast.USub) and isinstance(operand, int)
            else Opaque(self.text(node))
        )

    def _boolop(self, node: ast.BoolOp, names: Names) -> Any:
        unknown = False
        value: Any = None
        for part in node.values:
            value = self.value(part, names)
            if isinstance(value, Opaque) and not isinstance(value, Part):
                unknown = True
            elif self.truth(value) == isinstance(node.op, ast.Or):
                return value
        return Opaque(self.text(node)) if unknown else value

    def _ifexp(self, node: ast.IfExp, names: Names) -> Any:
        return self.value(node.body if self.truth(self.value(node.test, names)) else node.orelse, names)

    def _generated(
        self, node: ast.expr, element: ast.expr, generators: list[ast.comprehension], names: Names
    ) -> Any:
        if not generators:
            return [self.value(element, names)]
        over = self.value(generators[0].iter, names)
        if not isinstance(over, ITERABLE) or (
            isinstance(over, (tuple, list)) and any(isinstance(item, Several) for item in over)
        ):
            is_none = isinstance(element, ast.Constant) and element.value is None
            return Opaque(self.text(node), "a list of None" if is_none else "")
        results: list[Any] = []
        for item in list(over):
            inner = dict(names)
            self.assign(generators[0].target, item, inner)
            if all(self.truth(self.value(test, inner)) for test in generators[0].ifs):
                more = self._generated(node, element, generators[1:], inner)
                if isinstance(more, Opaque):
                    return more
                results += more
        return results

    def _listcomp(self, node: ast.ListComp, names: Names) -> Any:
        return self._generated(node, node.elt, node.generators, names)

    _generatorexp = _listcomp

    def _setcomp(self, node: ast.SetComp, names: Names) -> Any:
        items = self._generated(node, node.elt, node.generators, names)
        return items if isinstance(items, Opaque) else computed(set, items)
