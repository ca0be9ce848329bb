"""Imports that give a release's names and signatures, read by `ast`. None of its code is run."""

import ast
import enum
import importlib.machinery
import importlib.util
import inspect
import types
from unittest import mock

Parameter = inspect.Parameter


def statements(scope):
    """Those of every branch, since the platform is not known."""
    for node in ast.iter_child_nodes(scope):
        if isinstance(node, (ast.If, ast.Try, ast.ExceptHandler)):
            yield from statements(node)
        else:
            yield node


class Signatures:
    """A finder and loader for one package. Calls are checked against the signature, and recorded."""

    def __init__(self, release, package):
        self._release, self._package = release, package
        self.called = set()

    def _file(self, name):
        stem = name.replace(".", "/")
        return next(
            (one for one in (f"{stem}/__init__.py", f"{stem}.py") if one in self._release.names), None
        )

    def find_spec(self, name, path=None, target=None):
        if name.split(".")[0] != self._package:
            return None
        folder = f"{name.replace('.', '/')}/"
        is_package = any(one.startswith(folder) for one in self._release.names)
        if not is_package and not self._file(name):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return importlib.machinery.ModuleSpec(name, self, is_package=is_package)

    def create_module(self, spec):
        return types.ModuleType(spec.name)

    def exec_module(self, module):
        module.__version__ = self._release.version
        module.__getattr__ = lambda name: self._define(module, name)

    def _statements(self, module):
        file = self._file(module.__name__)
        return statements(self._release.parsed(file)) if file else ()

    def _define(self, module, name):
        for node in () if name.startswith("__") else self._statements(module):
            if isinstance(node, ast.FunctionDef) and node.name == name:
                value = self._function(module, node, (mock.MagicMock(), mock.MagicMock()))
            elif isinstance(node, ast.ClassDef) and node.name == name:
                value = self._class(module, node)
            elif isinstance(node, ast.ImportFrom) and name in (one.asname or one.name for one in node.names):
                origin = importlib.util.resolve_name(
                    "." * node.level + (node.module or ""), module.__package__
                )
                if origin.split(".")[0] != self._package:
                    continue
                (original,) = (one.name for one in node.names if (one.asname or one.name) == name)
                value = getattr(importlib.import_module(origin), original)
            else:
                continue
            setattr(module, name, value)
            return value
        raise AttributeError(f"{module.__name__} has no {name} in {self._release}")

    def _default(self, module, node):
        if node is None:
            return Parameter.empty
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            return getattr(getattr(module, node.value.id, None), node.attr, ...)
        return node.value if isinstance(node, ast.Constant) else ...

    def _checked(self, name, parameters, result):
        def function(*arguments, **options):
            function.__signature__.bind(*arguments, **options)
            self.called.add(name)
            return result

        function.__signature__ = inspect.Signature(parameters)
        return function

    def _function(self, module, node, result):
        given = node.args
        positional = [(one, Parameter.POSITIONAL_ONLY) for one in given.posonlyargs]
        positional += [(one, Parameter.POSITIONAL_OR_KEYWORD) for one in given.args]
        defaults = [None] * (len(positional) - len(given.defaults)) + given.defaults
        rows = [
            *((*one, default) for one, default in zip(positional, defaults)),
            (given.vararg, Parameter.VAR_POSITIONAL, None),
            *(
                (one, Parameter.KEYWORD_ONLY, default)
                for one, default in zip(given.kwonlyargs, given.kw_defaults)
            ),
            (given.kwarg, Parameter.VAR_KEYWORD, None),
        ]
        parameters = [
            Parameter(one.arg, kind, default=self._default(module, default))
            for one, kind, default in rows
            if one
        ]
        return self._checked(node.name, parameters, result)

    def _fields(self, module, node):
        """Of a dataclass, a named tuple or a struct."""
        for one in node.body:
            if isinstance(one, ast.AnnAssign):
                default = self._default(module, one.value)
                yield Parameter(one.target.id, Parameter.POSITIONAL_OR_KEYWORD, default=default)
        # The newer SGLang joins ServerArgs from the classes in this list.
        for one in self._statements(module) if node.name == "ServerArgs" else ():
            if isinstance(one, ast.Assign) and ast.unparse(one.targets[0]) == "_INPUT_NAMESPACES":
                for part in one.value.elts:
                    fields = inspect.signature(getattr(module, part.id)).parameters.values()
                    yield from (field.replace(kind=Parameter.KEYWORD_ONLY) for field in fields)

    def _class(self, module, node):
        if any(ast.unparse(base).endswith("Enum") for base in node.bases):
            members = (one for one in node.body if isinstance(one, ast.Assign))
            return enum.Enum(node.name, {one.targets[0].id: ast.literal_eval(one.value) for one in members})
        methods = {
            one.name: self._function(module, one, mock.MagicMock() if one.name == "forward" else None)
            for one in node.body
            if isinstance(one, ast.FunctionDef) and one.name in ("__init__", "forward")
        }
        if "__init__" not in methods:
            # A field may be declared twice.
            fields = {one.name: one for one in self._fields(module, node)}
            parameters = [Parameter("self", Parameter.POSITIONAL_ONLY), *fields.values()]
            methods["__init__"] = self._checked(node.name, parameters, None)
        if "forward" in methods:
            methods.update(__call__=methods["forward"], __getattr__=lambda *_: mock.MagicMock())
        return type(node.name, (), methods)
