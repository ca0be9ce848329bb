"""Follows a shim's statements to its call of TransformerEngine. None of its code is run."""

from __future__ import annotations

import ast
import dataclasses
from typing import Any, Sequence

from .callee import Callee, Source, Undecided, own_nodes
from .expressions import ITERABLE, Expressions, Names, computed
from .values import (
    Defined,
    Keyed,
    Library,
    Opaque,
    Part,
    Pure,
    Several,
    Stop,
    Trace,
    describe,
    library_value,
)

MOST_WAYS = 64
MOST_DEPTH = 8
# Both of its branches are really taken, so a fault on either one is certain.
GRADIENT_MODE = "is_grad_enabled"


class _Return(Exception):
    def __init__(self, value: Any) -> None:
        self.value = value


class _Continue(Exception):
    pass


class _Break(Exception):
    pass


class Tracer(Expressions):
    def __init__(self, source: Source, callee: Callee) -> None:
        super().__init__(source.text.split("\n"), callee)
        self._choices: list[bool] = []
        self._asked: dict[Opaque, bool] = {}
        self._depth = 1
        self._read_module(source.tree)

    def _read_module(self, module: ast.Module) -> None:
        # Whatever is imported or set, on the assumption that every import works.
        failures = {
            id(node)
            for one in own_nodes(module)
            if isinstance(one, ast.ExceptHandler)
            for node in ast.walk(one)
        }
        for node in own_nodes(module):
            if isinstance(node, ast.ClassDef):
                for method in node.body:
                    if isinstance(method, ast.FunctionDef):
                        is_static = any(
                            getattr(one, "id", "") == "staticmethod" for one in method.decorator_list
                        )
                        self.globals[f"self.{method.name}"] = Defined(
                            method, () if is_static else (Opaque("self", "self"),)
                        )
            elif (
                isinstance(node, (ast.FunctionDef, ast.Import, ast.ImportFrom, ast.Assign, ast.AnnAssign))
                and id(node) not in failures
            ):
                try:
                    self._run([node], self.globals)
                except (Undecided, Stop):
                    continue

    def ways_through(self, function: ast.FunctionDef) -> list[Trace]:
        """One trace for each combination of the conditions that only run time decides."""
        traces: list[Trace] = []
        waiting: list[list[bool]] = [[]]
        while waiting:
            if len(traces) == MOST_WAYS:
                raise Undecided(f"{function.name} has too many branches")
            self._choices, self._asked, self._depth, self.trace = waiting.pop(), {}, 0, Trace()
            given = len(self._choices)
            try:
                self._enter(Defined(function), [], {})
            except Stop as stop:
                self.trace.stop = stop
            traces.append(self.trace)
            waiting += [[*self._choices[:index], False] for index in range(given, len(self._choices))]
        return traces

    def guess(self, condition: Opaque) -> bool:
        if self._depth > 1:
            raise Undecided(f"it depends on `{condition.text}`")
        if condition not in self._asked:
            if len(self._asked) == len(self._choices):
                self._choices.append(True)
            self._asked[condition] = self._choices[len(self._asked)]
            if GRADIENT_MODE not in condition.text:
                self.trace.guesses.append(condition.text)
        return self._asked[condition]

    def _enter(self, function: Defined, arguments: list[Any], options: Names) -> Any:
        given = function.node.args
        positional = [one.arg for one in given.posonlyargs + given.args]
        names: Names = {
            one.arg: Opaque(one.arg, one.arg) for one in ast.walk(given) if isinstance(one, ast.arg)
        }
        if self._depth > 0:
            names.update(zip(reversed(positional), (self.value(one, {}) for one in reversed(given.defaults))))
        names.update(zip(positional, [*function.bound, *arguments]), **options)
        self._depth += 1
        try:
            self._run(function.node.body, names)
        except _Return as done:
            return done.value
        finally:
            self._depth -= 1
        return None

    def assign(self, target: ast.expr, value: Any, names: Names) -> None:
        if isinstance(target, ast.Name):
            is_nameless = type(value) is Opaque and value.name != "a list of None"
            names[target.id] = (
                Opaque(value.text, f"{value.name} {target.id}".strip()) if is_nameless else value
            )
        elif isinstance(target, (ast.Tuple, ast.List)):
            items = list(value) if isinstance(value, ITERABLE) else []
            if len(items) != len(target.elts) or any(isinstance(item, Several) for item in items):
                items = [Opaque(self.text(one)) for one in target.elts]
            for one, item in zip(target.elts, items):
                self.assign(getattr(one, "value", one) if isinstance(one, ast.Starred) else one, item, names)
        elif isinstance(target, ast.Subscript):
            owner, key = self.value(target.value, names), self.value(target.slice, names)
            if isinstance(owner, (dict, list)) and isinstance(key, Opaque):
                self.assign(target.value, Opaque(self.text(target.value)), names)
            elif isinstance(owner, (dict, list)):
                computed(
                    owner.__setitem__,
                    key,
                    Keyed(describe(value), key) if owner is self.trace.table else value,
                )

    def _run(self, statements: Sequence[ast.stmt], names: Names) -> None:
        for node in statements:
            rule = getattr(self, f"_do_{type(node).__name__.lower()}", None)
            if rule:
                rule(node, names)
            elif not isinstance(node, (ast.Pass, ast.Global, ast.Nonlocal, ast.Delete, ast.ClassDef)):
                raise Undecided(f"line {node.lineno} has a statement that is not followed here")

    def _do_functiondef(self, node: ast.FunctionDef, names: Names) -> None:
        names[node.name] = Defined(node)

    def _do_import(self, node: ast.Import, names: Names) -> None:
        for one in node.names:
            dotted = one.name if one.asname else one.name.split(".")[0]
            names[one.asname or dotted] = Library(dotted)

    def _do_importfrom(self, node: ast.ImportFrom, names: Names) -> None:
        names.update(
            {one.asname or one.name: library_value(f"{node.module}.{one.name}") for one in node.names}
        )

    def _do_expr(self, node: ast.Expr, names: Names) -> None:
        self.value(node.value, names)

    def _do_assign(self, node: ast.Assign, names: Names) -> None:
        value = self.value(node.value, names)
        for target in node.targets:
            self.assign(target, value, names)

    def _do_annassign(self, node: ast.AnnAssign, names: Names) -> None:
        if node.value:
            self.assign(node.target, self.value(node.value, names), names)

    def _do_augassign(self, node: ast.AugAssign, names: Names) -> None:
        left, right = self.value(node.target, names), self.value(node.value, names)
        if isinstance(left, (tuple, list)) and isinstance(node.op, ast.Add):
            right = type(left)(right if isinstance(right, ITERABLE) else [Several(self.text(node.value))])
        self.assign(node.target, self.operate(node.op, left, right, self.text(node.target)), names)

    def _do_return(self, node: ast.Return, names: Names) -> None:
        raise _Return(self.value(node.value, names) if node.value else None)

    def _do_continue(self, node: ast.Continue, names: Names) -> None:
        raise _Continue

    def _do_break(self, node: ast.Break, names: Names) -> None:
        raise _Break

    def _do_raise(self, node: ast.Raise, names: Names) -> None:
        if not isinstance(node.exc, ast.Call):
            raise Stop(self.text(node.exc) if node.exc else "Exception")
        parts = self.items(node.exc.args, names)
        raise Stop(
            self.text(node.exc.func),
            " ".join(part if isinstance(part, str) else describe(part) for part in parts),
        )

    def _do_assert(self, node: ast.Assert, names: Names) -> None:
        holds = self.value(node.test, names)
        if not isinstance(holds, Opaque) and not holds:
            raise Stop("AssertionError", self.text(node.test))

    def _do_if(self, node: ast.If, names: Names) -> None:
        condition = self.value(node.test, names)
        # A check of the input, which a working job passes.
        is_validation = type(condition) is Opaque and isinstance(node.body[-1], ast.Raise)
        self._run(node.body if not is_validation and self.truth(condition) else node.orelse, names)

    def _do_for(self, node: ast.For, names: Names) -> None:
        over = self.value(node.iter, names)
        if not isinstance(over, ITERABLE):
            # Whatever its body sets or calls a method of is then unknown.
            for one in (one for one in ast.walk(node) if isinstance(one, ast.Name) and one.id in names):
                if isinstance(one.ctx, ast.Store) or (isinstance(names[one.id], list)):
                    names[one.id] = Opaque(one.id, one.id)
            return
        for item in list(over):
            self.assign(node.target, item, names)
            try:
                self._run(node.body, names)
            except _Continue:
                continue
            except _Break:
                return
        self._run(node.orelse, names)

    def _do_with(self, node: ast.With, names: Names) -> None:
        for item in node.items:
            value = self.value(item.context_expr, names)
            if self.trace.methods and isinstance(value, Opaque) and value.name == self.trace.methods[-1]:
                self.trace.methods[-1] = f"with {value.name}"
            if item.optional_vars:
                self.assign(item.optional_vars, Opaque(describe(value)), names)
        self._run(node.body, names)

    def _do_try(self, node: ast.Try, names: Names) -> None:
        try:
            self._run([*node.body, *node.orelse], names)
        except Stop as stop:
            caught = (
                stop.kind,
                "Exception",
                "LookupError" if stop.kind in ("KeyError", "IndexError") else stop.kind,
            )
            for handler in node.handlers:
                if handler.type is None or any(kind in self.text(handler.type) for kind in caught):
                    names[handler.name or "_"] = Opaque(stop.message)
                    return self._run(handler.body, names)
            raise
        finally:
            self._run(node.finalbody, names)

    def _call(self, node: ast.Call, names: Names) -> Any:
        function, arguments = self.value(node.func, names), self.items(node.args, names)
        options = {one.arg or "": self.value(one.value, names) for one in node.keywords}
        unknown = Opaque(self.text(node), getattr(node.func, "attr", getattr(node.func, "id", "")))
        if (
            isinstance(node.func, ast.Attribute)
            and getattr(self.value(node.func.value, names), "role", "") == "module"
        ):
            self.trace.methods.append(node.func.attr)
        if isinstance(function, Part):
            if function.role in ("apply", "forward"):
                self.trace.calls.append(arguments[function.role == "forward" :])
            return Part("the module", "module", "module") if function.role == "public" else unknown
        if isinstance(function, Defined):
            return self._call_own(function, arguments, options, unknown)
        if isinstance(function, Pure):
            return self._call_pure(function, arguments, options, unknown)
        return (
            self._call_library(function.text, arguments, unknown)
            if isinstance(function, Library)
            else unknown
        )

    def _call_own(self, function: Defined, arguments: list[Any], options: Names, unknown: Opaque) -> Any:
        calls = (one.func for one in ast.walk(function.node) if isinstance(one, ast.Call))
        if any(getattr(self.globals.get(getattr(one, "id", "")), "role", "") == "public" for one in calls):
            return Part("the module", "module", "module")
        if self._depth >= MOST_DEPTH or any(isinstance(one, Several) for one in arguments) or "" in options:
            return unknown
        try:
            result = self._enter(function, arguments, options)
        except Undecided:
            return unknown
        # A body of `...` says nothing.
        return (
            unknown
            if result is None and not any(isinstance(one, ast.Return) for one in ast.walk(function.node))
            else result
        )

    def _call_pure(self, function: Pure, arguments: list[Any], options: Names, unknown: Opaque) -> Any:
        owner = getattr(function.function, "__self__", None)
        if function.function is dict and not arguments and "" not in options:
            return self.as_table(options)
        if (
            isinstance(owner, list)
            and arguments
            and function.function.__name__ in ("append", "insert", "extend")
        ):
            if function.function.__name__ == "extend" and isinstance(arguments[0], Opaque):
                arguments = [[Several(arguments[0].text)]]
        elif (
            isinstance(owner, dict)
            and function.function.__name__ == "update"
            and not any(isinstance(one, Opaque) for one in arguments)
        ):
            computed(owner.update, *arguments, **options)
            return self.as_table(owner) and None
        elif any(
            isinstance(one, Opaque) for one in (arguments[:1] if isinstance(owner, dict) else arguments)
        ):
            # tuple(m_splits) is still m_splits.
            return dataclasses.replace(
                unknown,
                name=getattr(arguments[0], "name", "") if function.function in (tuple, list, bool) else "",
            )
        return computed(function.function, *arguments, **options)

    def _call_library(self, name: str, arguments: list[Any], unknown: Opaque) -> Any:
        first = arguments[0] if arguments else None
        role = first.role if isinstance(first, Part) else ""
        if (
            name.endswith("safe_import_from")
            and len(arguments) >= 2
            and all(isinstance(one, str) for one in arguments[:2])
        ):
            return library_value(".".join(arguments[:2])), True
        if name == "inspect.signature" and role == "forward":
            return Part(unknown.text, role="signature")
        if name == "inspect.getsource" and role == "forward":
            return self.callee.forward_source
        if name == "vars" and role == "module":
            return Part(unknown.text, role="members")
        if name == "hasattr" and role == "module" and len(arguments) == 2:
            known = self.has_member(arguments[1])
            return unknown if known is None else known
        if name == "isinstance" and len(arguments) == 2 and not isinstance(first, Opaque):
            kinds = arguments[1] if isinstance(arguments[1], tuple) else (arguments[1],)
            named = [
                getattr(ast, kind.name, None)
                if isinstance(kind, Library) and kind.text.startswith("ast.")
                else getattr(kind, "function", None)
                for kind in kinds
            ]
            if all(isinstance(kind, type) for kind in named):
                return computed(isinstance, first, tuple(named))
        return unknown
