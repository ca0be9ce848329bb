"""The shape of python/fmoe_worker."""

import ast
import importlib.util

import graphlib
from conftest import ROOT

SOURCES = {
    ".".join(path.relative_to(ROOT / "python").with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "python/fmoe_worker").rglob("*.py")
}


def imports(module):
    """Wherever they stand, so that one inside a function cannot hide a circle."""
    package = module if SOURCES[module].stem == "__init__" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(SOURCES[module].read_text(), feature_version=(3, 8))):
        if isinstance(node, ast.Import):
            yield from (one.name for one in node.names)
        elif isinstance(node, ast.ImportFrom):
            origin = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (origin, *(f"{origin}.{one.name}" for one in node.names))


def test_neither_modules_nor_their_folders_import_in_a_circle():
    modules = {module: set(imports(module)) & SOURCES.keys() for module in SOURCES}
    assert "fmoe_worker.runtime.session" in modules["fmoe_worker.server"]
    graphlib.TopologicalSorter(modules).prepare()

    folders = graphlib.TopologicalSorter()
    for module, used in modules.items():
        folder = SOURCES[module].parent
        folders.add(folder, *{SOURCES[one].parent for one in used} - {folder})
    folders.prepare()
