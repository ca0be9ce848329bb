"""Which of the GPU packages' requirements the installed versions do not meet, by PyPA's `packaging`."""

from __future__ import annotations

import contextlib
import glob
import importlib
import os
import re
import shlex
import site
import sys
from typing import Any, Iterator, NamedTuple

from ..runtime.protocol import Header

TRITON = re.compile(r"triton|triton-rocm|pytorch-triton.*")
NVIDIA_LIBRARY = re.compile(r"nvidia-(cu[bfprs]|cuda-|cudnn-cu|nccl|nvshmem|nvjitlink|nvtx).*")
# These hold no MoE kernel, but an engine loads its model or its kernels through them.
ON_THE_MODELS_PATH = re.compile(
    r"transformers|tokenizers|huggingface-hub|compressed-tensors|kernels|numpy|torch.*|cuda-.*|xformers|flash-.*"
)


class Pin(NamedTuple):
    """One package's demand on the version of another that is installed."""

    by: str
    on: str
    specifiers: str


def _import_packaging(request: Header) -> Any:
    """The environment's own copy, unless nothing there may be run, or else the machine's."""
    machine = [*site.getsitepackages([sys.base_prefix]), *sorted(glob.glob("/usr/lib/python3*/*-packages"))]
    folders = [folder for folder in machine if os.path.realpath(folder) not in request["sites"]]
    if request["may_import_from_sites"]:
        folders = [*filter(None, request["sites"]), *folders]
    sys.dont_write_bytecode = True
    standard = list(sys.path)
    for name in ("packaging", "pip._vendor.packaging"):
        for folder in folders:
            sys.path[:] = [*standard, folder]
            # A copy may be broken, or be written for a later Python than this one.
            with contextlib.suppress(Exception):
                importlib.import_module(f"{name}.requirements")
                importlib.import_module(f"{name}.utils")
                return sys.modules[name]
            for half_loaded in [one for one in sys.modules if one.split(".")[0] in ("packaging", "pip")]:
                del sys.modules[half_loaded]
    return None


class Requirements:
    def __init__(self, packaging: Any, request: Header) -> None:
        self._packaging = packaging
        self._installed = request["installed"]
        self.pins = [
            *self._declared_pins(request["askers"], request["environment"]),
            *(Pin(*pin) for pin in request["companions"]),
        ]

    def excludes(self, pin: Pin, version: str) -> bool:
        """As for `pip check`, a pre-release may do. A malformed version proves nothing."""
        try:
            wanted = self._packaging.specifiers.SpecifierSet(pin.specifiers)
            return not wanted.contains(self._packaging.version.Version(version), prereleases=True)
        except ValueError:
            return False

    def unmet(self) -> Iterator[Header]:
        """One for each package, however many pin it: its gravest pin, with a fix that meets them all."""
        broken: dict[str, list[Pin]] = {}
        for pin in self.pins:
            if self.excludes(pin, self._installed[pin.on]["version"]):
                broken.setdefault(pin.on, []).append(pin)
        for name, pins in broken.items():
            pin = min(pins, key=self._is_compatible_upgrade)
            yield {
                "by": f"{pin.by} {self._installed[pin.by]['version']}",
                "name": name,
                "specifiers": pin.specifiers,
                "version": self._installed[name]["version"],
                "to_install": self._what_to_install(name),
                "compatible_upgrade": self._is_compatible_upgrade(pin),
            }

    def _requirements_of(self, package: str) -> Iterator[Any]:
        metadata = self._installed[package]["metadata"]
        if not (os.path.isfile(metadata) and os.access(metadata, os.R_OK)):
            return
        with open(metadata, encoding="utf-8", errors="replace") as lines:
            for line in lines:
                # The package's README follows, and may quote anything.
                if line == "\n":
                    return
                # Parsing is most of this probe's time, and most lines name a package that is not installed.
                named = re.match(r"Requires-Dist:\s*(([\w.-]+).*)", line)
                if named and self._packaging.utils.canonicalize_name(named[2]) in self._installed:
                    with contextlib.suppress(ValueError):
                        yield self._packaging.requirements.Requirement(named[1].strip())

    def _declared_pins(self, packages: list[str], environment: dict[str, str]) -> Iterator[Pin]:
        """With those of the extras that one package asks of another."""
        normalised = self._packaging.utils.canonicalize_name
        askers = [(package, "") for package in packages]
        waiting: dict[str, list[Any]] = {}
        for by, extra in askers:
            if by not in waiting:
                waiting[by] = list(self._requirements_of(by))
            for wanted in [one for one in waiting[by] if _applies(one, {**environment, "extra": extra})]:
                waiting[by].remove(wanted)
                name = normalised(wanted.name)
                askers += sorted({(name, normalised(one)) for one in wanted.extras} - set(askers))
                if wanted.specifier:
                    yield Pin(by, name, str(wanted.specifier))

    def _what_to_install(self, name: str) -> str:
        pins = [pin for pin in self.pins if pin.on == name]
        # When one package pins an exact version that others exclude, no version meets them all. The installer
        # is then given that version and the others' names, so that it finds releases of theirs that fit.
        for exact in (pin.specifiers for pin in pins if pin.specifiers.startswith("==")):
            at_odds = dict.fromkeys(pin.by for pin in pins if self.excludes(pin, exact[2:]))
            if at_odds:
                return shlex.join([name + exact, *at_odds])
        return shlex.quote(name + ",".join(dict.fromkeys(pin.specifiers for pin in pins)))

    def _is_compatible_upgrade(self, pin: Pin) -> bool:
        """NVIDIA's libraries stay compatible within a major version. Others matter if on the model's path."""
        installed = self._installed[pin.on]
        is_nvidias = NVIDIA_LIBRARY.fullmatch(pin.on)
        if not is_nvidias and (installed["bears_on_moe"] or ON_THE_MODELS_PATH.fullmatch(pin.on)):
            return False
        found = self._packaging.version.Version(installed["version"])
        for clause in self._packaging.specifiers.SpecifierSet(pin.specifiers):
            if clause.contains(found, prereleases=True):
                continue
            if clause.operator not in ("==", "~=", "<", "<="):
                return False
            bound = self._packaging.version.Version(clause.version.rstrip(".*"))
            if found < bound or (is_nvidias and (clause.operator != "==" or found.major != bound.major)):
                return False
        return True


def _applies(requirement: Any, environment: dict[str, str]) -> bool:
    try:
        return not requirement.marker or bool(requirement.marker.evaluate(environment))
    except (ValueError, KeyError):
        return False


def probe(request: Header) -> Header:
    packaging = _import_packaging(request)
    if not packaging:
        return {"error": f"{sys.executable} finds no packaging library that it may run"}
    requirements = Requirements(packaging, request)
    on_triton = [pin for pin in requirements.pins if TRITON.fullmatch(pin.on)]
    return {
        "unmet": list(requirements.unmet()),
        "excluded_tritons": [
            version
            for version in request["tritons"]
            if any(requirements.excludes(pin, version) for pin in on_triton)
        ],
    }
