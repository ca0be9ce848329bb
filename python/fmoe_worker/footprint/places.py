"""Which files and folders belong to an installation, and which are caches, scratch or the system's state."""

from __future__ import annotations

import glob
import os
import re
import sys

# The system's state, a container's identity, bytecode, and the metadata of packages that may be unrelated.
NEVER = re.compile(
    r"^/(proc|sys|dev|run|var/run|var/log)(/|$)|^/etc(/[^/]*)?$|/__pycache__|\.(dist|egg)-info(/|$)"
)
HOME_CACHES = (".cache", ".triton", ".nv", ".tilelang", ".deep_gemm", ".aiter/jit")
NAMES_A_CACHE = re.compile(r"CACHE|^TORCH_EXTENSIONS_DIR$|^TRITON_HOME$|WORKSPACE_BASE$")


def _depth(path: str, folders: list[str]) -> int:
    """The length of the innermost folder that holds the path, or zero."""
    return max((len(folder) for folder in folders if f"{path}/".startswith(f"{folder}/")), default=0)


class Places:
    """As of now: engines name their caches in variables as they go."""

    def __init__(self, own_cache: str, written: set[str], scratch: set[str]) -> None:
        self.import_roots = [os.path.abspath(entry) for entry in sys.path]
        named = [value for name, value in os.environ.items() if NAMES_A_CACHE.search(name)]
        caches = [own_cache, *scratch, *named, *(os.path.expanduser(f"~/{name}") for name in HOME_CACHES)]
        self._caches = [os.path.abspath(cache) for cache in caches if "/" in cache]
        # A compiler adds an ending to the name of the temporary file that it was given.
        self._written = tuple(f"{path}." for path in written)

    def is_lasting(self, path: str) -> bool:
        if NEVER.search(path) or f"{path}.".startswith(self._written):
            return False
        # An environment may lie in a cache, as Poetry's do, and a cache in a folder that is imported from.
        return _depth(path, self._caches) <= _depth(path, self.import_roots)

    def is_data_file(self, path: str) -> bool:
        """For a path that was opened or looked for. Source counts only once it has run."""
        if path.endswith((".py", ".pyi", ".lock")) or os.path.isdir(path):
            return False
        # What is absent and has no ending is mostly a folder that a server will make, or a search of PATH.
        return bool(os.path.splitext(path)[1] or os.path.exists(path))

    def is_data_folder(self, path: str) -> bool:
        """For one that was listed. Any package changes an import root, and torch tries hundreds in vain."""
        if path in self.import_roots or not os.path.isdir(os.path.dirname(path)):
            return False
        # transformers lists the folder of each of its models.
        return not os.path.exists(f"{path}/__init__.py") or bool(glob.glob(f"{glob.escape(path)}/*.json"))
