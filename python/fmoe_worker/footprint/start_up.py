"""Where other code could enter this interpreter, though nothing that it loaded has changed."""

from __future__ import annotations

import glob
import os
import site
import sys
import sysconfig

STANDARD_LIBRARY = os.path.dirname(os.__file__)


def start_up_files() -> tuple[list[str], list[str]]:
    """The files that Python reads as it starts, and the globs that would find more of them."""
    sites = [*site.getsitepackages(), sysconfig.get_path("purelib"), site.getusersitepackages()]
    globs = sorted({f"{folder}/*.pth" for folder in sites if folder in sys.path})
    files = [path for pattern in globs for path in glob.glob(f"{glob.escape(pattern[:-5])}*.pth")]
    files += [f"{root}/sitecustomize.py" for root in _package_roots()]
    return [*files, f"{sys.prefix}/pyvenv.cfg"], globs


def places_that_would_shadow(loaded: list[str]) -> list[str]:
    """For each loaded package or module, the same name wherever an import would find it sooner."""
    roots = _package_roots()
    places = []
    for path in loaded:
        name = path[: -len("/__init__.py")] if path.endswith("/__init__.py") else os.path.splitext(path)[0]
        root, stem = os.path.split(name)
        if root not in roots or not path.endswith(".py"):
            continue
        places += [f"{sooner}/{stem}{end}" for sooner in roots[: roots.index(root)] for end in ("", ".py")]
        if path == f"{name}.py":
            # In one folder, a package comes before a module.
            places.append(name)
    return places


def _package_roots() -> list[str]:
    roots = [os.path.abspath(entry) for entry in sys.path if os.path.isdir(entry)]
    return [root for root in roots if root not in (STANDARD_LIBRARY, f"{STANDARD_LIBRARY}/lib-dynload")]
