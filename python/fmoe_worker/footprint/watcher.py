"""Watches the files, folders and variables that this process uses."""

from __future__ import annotations

import fnmatch
import os
import shutil
import sys
from typing import Any, Callable, Sequence

from ..runtime.protocol import Header
from . import variables
from .libraries import loaded_libraries
from .places import Places
from .start_up import places_that_would_shadow, start_up_files

WRITING = os.O_WRONLY | os.O_RDWR


def _add_path(paths: set[str], path: object) -> None:
    # Not a descriptor, nor a name such as <string>.
    if isinstance(path, (str, bytes, os.PathLike)) and not os.fsdecode(path).startswith("<"):
        paths.add(os.path.abspath(os.fsdecode(path)))


class _NotingStat:
    """Stands in for os.stat, which has no audit event. pathlib would bind a plain function as a method."""

    def __init__(self, paths: set[str]) -> None:
        self._stat, self._paths = os.stat, paths

    def __call__(self, path: Any, **options: Any) -> os.stat_result:
        if options.get("dir_fd") is None:
            _add_path(self._paths, path)
        return self._stat(path, **options)


class Watcher:
    """Starts watching when it is made. `request` is a worker's first."""

    def __init__(self, request: Header) -> None:
        self._cache = request.get("cache", "")
        self._engine = request["engine"]
        self._code: set[str] = set()
        self._touched: set[str] = set()
        self._listed: set[str] = set()
        self._written: set[str] = set()
        self._scratch_folders: set[str] = set()
        self._missed_modules: set[str] = set()
        self._searched_packages: set[str] = set()
        self._reported: set[str] = set()
        # The loader reads this one, and native code reads those that the engine declares.
        self._variables = {"LD_LIBRARY_PATH"}
        for pattern in request["variables"]:
            self._variables.update(fnmatch.filter(os.environ, pattern) if "*" in pattern else [pattern])
        for module in list(sys.modules.values()):
            _add_path(self._code, getattr(module, "__dict__", {}).get("__file__"))

        self._start_up = start_up_files()
        variables.watch(self._variables)
        stat: Any = _NotingStat(self._touched)
        for functions in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
            functions.add(stat)
        os.stat = stat
        finder: Any = self
        sys.meta_path.append(finder)
        handlers: dict[str, Callable[[Sequence[Any]], None]] = {
            "exec": lambda event: _add_path(self._code, getattr(event[0], "co_filename", None)),
            "open": lambda event: _add_path(self._written if event[2] & WRITING else self._touched, event[0]),
            "os.listdir": self._note_listing,
            "os.scandir": self._note_listing,
            "os.rename": lambda event: _add_path(self._written, event[1]),
            "tempfile.mkdtemp": lambda event: _add_path(self._scratch_folders, event[0]),
            "subprocess.Popen": lambda event: _add_path(self._code, shutil.which(os.fsdecode(event[0]))),
        }
        sys.addaudithook(lambda name, event: handlers[name](event) if name in handlers else None)

    def _note_listing(self, event: Sequence[Any]) -> None:
        # The import system lists every folder that it searches.
        if not sys._getframe(2).f_code.co_filename.startswith("<frozen importlib"):
            _add_path(self._listed, event[0])

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> None:
        """Asked last, so for modules that are not there. An engine picks its kernels by such imports."""
        frame: Any = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__name__", "").startswith(("importlib", "_frozen")):
            frame = frame.f_back
        # What its dependencies look for is mostly unrelated packages. A user's file has no __spec__.
        asker = frame.f_globals.get("__name__", "").partition(".")[0]
        if asker not in (self._engine, "fmoe_worker") and frame.f_globals.get("__spec__"):
            return
        if path is None:
            self._missed_modules.add(name)
        else:
            self._searched_packages.update(path)

    def _take(self, kind: str, seen: set[str]) -> list[str]:
        new = []
        while seen:
            one = seen.pop()
            if kind + one not in self._reported:
                self._reported.add(kind + one)
                new.append(one)
        return new

    def news(self) -> Header:
        """What has been used since the last call, as spec/footprint.hpp has it."""
        self._code.update(map(os.path.abspath, loaded_libraries()))
        names = self._take("$", self._variables)
        code, touched = self._take("code", self._code), self._take("file", self._touched)
        listed, missed = self._take("folder", self._listed), self._take("module", self._missed_modules)
        files, folders = [], self._take("package", self._searched_packages)
        if code or touched or listed or missed:
            places = Places(self._cache, self._written, self._scratch_folders)
            files = [*filter(os.path.isfile, code), *filter(places.is_data_file, touched)]
            files += places_that_would_shadow(code)
            for root in filter(os.path.isdir, places.import_roots):
                files += [f"{root}/{name}{ending}" for name in missed for ending in ("", ".py")]
            files = list(filter(places.is_lasting, files))
            folders += filter(places.is_lasting, filter(places.is_data_folder, listed))
            # Those were our own looks.
            self._touched.clear()
            self._listed.clear()
        (first_files, first_folders), self._start_up = self._start_up, ([], [])
        files, folders = files + first_files, folders + first_folders
        return {
            "files": [name for name in files if name.isprintable()],
            "folders": [name for name in folders if name.isprintable()],
            "variables": list(filter(variables.can_change_a_result, names)),
        }
