"""Changes an engine's modules as they are imported, and stands in for packages that are not installed."""

import collections
import importlib.machinery
import sys
import types

import torch


class Hollow(type):
    """Any name of an absent package. It can be inherited from and decorate, but refuses a tensor."""

    def __new__(cls, name, bases=(), members=None, **_):
        return super().__new__(cls, name, bases, members or {})

    def __getattr__(cls, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return Hollow(f"{cls.__name__}.{name}")

    def __call__(cls, *arguments, **options):
        if any(isinstance(one, torch.Tensor) for one in (*arguments, *options.values())):
            raise ImportError(f"{cls.__name__} has no version for the processor")
        return cls

    def __getitem__(cls, _):
        return cls

    def __get_pydantic_core_schema__(cls, *_):
        return {"type": "any"}


class HollowModule(types.ModuleType):
    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return Hollow(f"{self.__name__}.{name}")


class Hooks:
    def __init__(self):
        self.hollow = set()
        self.changes = collections.defaultdict(list)

    def find_spec(self, name, path, _=None):
        if any(f"{name}.".startswith(f"{package}.") for package in self.hollow):
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name in self.changes else None
        if spec is not None:
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (execute(module), self.exec_module(module))
        return spec

    def create_module(self, spec):
        return HollowModule(spec.name)

    def exec_module(self, module):
        for change in self.changes.get(module.__name__, ()):
            change(module)


HOOKS = Hooks()
sys.meta_path.insert(0, HOOKS)


def hollow(*packages):
    HOOKS.hollow.update(packages)


def after_import(*modules):
    """Decorates a function of the module. Releases move modules, so it takes every name that one has had."""

    def register(change):
        for name in modules:
            HOOKS.changes[name].append(change)

    return register


def replace(*modules, **functions):
    after_import(*modules)(lambda module: vars(module).update(functions))
