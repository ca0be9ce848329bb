"""Which of the GPU packages' requirements the installed versions do not meet, by PyPA's `packaging`."""

from __future__ import annotations

import contextlib
import fnmatch
import glob
import importlib
import os
import re
import shlex
import site
import sys
from typing import Any, Callable, Iterator, NamedTuple

from ..runtime.protocol import Header

REQUIREMENT = re.compile(r"Requires-Dist:\s*(([\w.-]+).*)")
FOR_AN_EXTRA = re.compile(r";.*\bextra\s*==")
TRITON = re.compile(r"triton|triton-rocm|pytorch-triton.*")
NVIDIA_LIBRARY = re.compile(r"nvidia-(cu[bfprs]|cuda-|cudnn-cu|nccl|nvshmem|nvjitlink|nvtx).*")
# These hold no MoE kernel, but an engine loads its model or its kernels through them.
ON_THE_MODELS_PATH = re.compile(
    r"transformers|tokenizers|huggingface-hub|compressed-tensors|kernels|numpy|torch.*|cuda-.*|xformers|flash-.*"
)


class Pin(NamedTuple):
    """One package's demand on the version of another."""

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
        self._environment = request["environment"]
        self._is_gpu_package = re.compile("|".join(map(fnmatch.translate, request["gpu_packages"]))).match
        self._lines = {package: list(self._lines_of(package)) for package in self._installed}
        gpu_packages = [package for package in self._installed if self._is_gpu_package(package)]
        self._in_use = self._required_by(gpu_packages)
        self._has_engine = any(package["is_engine"] for package in self._installed.values())
        askers = [
            package
            for package in self._installed
            if package in gpu_packages or (package in self._in_use and self._needs_the_gpu(package))
        ]
        declared = list(self._declared_pins(askers))
        self._absent = [pin for pin in declared if pin.on not in self._installed]
        self._others = [package for package in self._installed if package not in askers]
        self.pins = [
            *(pin for pin in declared if pin.on in self._installed and pin.specifiers),
            *(Pin(*pin) for pin in request["companions"]),
            *self._others_pins(gpu_packages),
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
            pin = min(pins, key=lambda one: (self._is_bystander(one.by), self._is_compatible_upgrade(one)))
            yield {
                "by": f"{pin.by} {self._installed[pin.by]['version']}",
                "name": name,
                "specifiers": pin.specifiers,
                "version": self._installed[name]["version"],
                "to_install": self._what_to_install(name),
                "compatible_upgrade": self._is_compatible_upgrade(pin),
                "bystander": self._is_bystander(pin.by),
            }

    def absent(self) -> dict[str, dict[str, str]]:
        """The GPU packages that are required and not installed, by who asks, as an installer's arguments."""
        absent: dict[str, dict[str, str]] = {}
        for pin in self._absent:
            absent.setdefault(pin.by, {})[pin.on] = shlex.quote(pin.on + pin.specifiers)
        return absent

    def _lines_of(self, package: str) -> Iterator[tuple[str, str]]:
        """Each requirement's name and text. Parsing is most of this probe's time, so it is left for later."""
        metadata = self._installed[package]["metadata"]
        if not (os.path.isfile(metadata) and os.access(metadata, os.R_OK)):
            return
        with open(metadata, encoding="utf-8", errors="replace") as lines:
            for line in lines:
                # The package's README follows, and may quote anything.
                if line == "\n":
                    return
                named = REQUIREMENT.match(line)
                if named:
                    yield self._packaging.utils.canonicalize_name(named[2]), named[1].strip()

    def _parsed(self, package: str, is_wanted: Callable[[str, str], Any]) -> Iterator[Any]:
        for name, text in self._lines[package]:
            if is_wanted(name, text):
                with contextlib.suppress(ValueError):
                    yield self._packaging.requirements.Requirement(text)

    def _always_required(self, package: str) -> Iterator[str]:
        return (name for name, text in self._lines[package] if not FOR_AN_EXTRA.search(text))

    def _required_by(self, packages: list[str]) -> set[str]:
        found = list(packages)
        for package in found:
            found += set(self._always_required(package)).intersection(self._installed).difference(found)
        return set(found)

    def _needs_the_gpu(self, package: str) -> bool:
        return any(map(self._is_gpu_package, self._always_required(package)))

    def _is_bystander(self, package: str) -> bool:
        """With no engine installed, nothing says which packages the work goes through."""
        return self._has_engine and package not in self._in_use

    def _declared_pins(self, packages: list[str]) -> Iterator[Pin]:
        """With those of the extras that one package asks of another, and those on absent GPU packages."""
        normalised = self._packaging.utils.canonicalize_name
        askers = [(package, "") for package in packages]
        waiting: dict[str, list[Any]] = {}
        for by, extra in askers:
            if by not in waiting:
                waiting[by] = list(
                    self._parsed(by, lambda name, _: name in self._installed or self._is_gpu_package(name))
                )
            for wanted in [
                one for one in waiting[by] if _applies(one, {**self._environment, "extra": extra})
            ]:
                waiting[by].remove(wanted)
                name = normalised(wanted.name)
                if name in self._installed:
                    askers += sorted({(name, normalised(one)) for one in wanted.extras} - set(askers))
                yield Pin(by, name, str(wanted.specifier))

    def _others_pins(self, names: list[str]) -> Iterator[Pin]:
        """What the packages that are no askers demand of those."""
        for by in self._others:
            for wanted in self._parsed(
                by, lambda name, text: name in names and not FOR_AN_EXTRA.search(text)
            ):
                if wanted.specifier and _applies(wanted, {**self._environment, "extra": ""}):
                    yield Pin(by, self._packaging.utils.canonicalize_name(wanted.name), str(wanted.specifier))

    def _can_all_be_met(self, pins: list[Pin]) -> bool:
        """Ranges that overlap do so at one of their bounds, or just above it."""
        candidates = ["0"]
        for bound in re.findall(r"\d[\w.!+]*\w|\d", ",".join(pin.specifiers for pin in pins)):
            with contextlib.suppress(ValueError):
                *first, last = self._packaging.version.Version(bound).release
                later = ([*first, last, 0, 0, 0, 1], [*first, last + 1])
                candidates += [bound, *(".".join(map(str, release)) for release in later)]
        return any(not any(self.excludes(pin, version) for pin in pins) for version in candidates)

    def _what_to_install(self, name: str) -> str:
        """Within every installed package's pins. Where no version meets them all, an engine's and exact ones
        are kept, and the installer is given the other packages' names, to find releases that fit."""
        pins = list(
            dict.fromkeys([*(pin for pin in self.pins if pin.on == name), *self._others_pins([name])])
        )

        def rank(pin: Pin) -> tuple[bool, ...]:
            is_engines = self._installed[pin.by]["is_engine"]
            return not is_engines, self._is_bystander(pin.by), not pin.specifiers.startswith("==")

        kept: list[Pin] = []
        for pin in sorted(pins, key=rank):
            if self._can_all_be_met([*kept, pin]):
                kept.append(pin)
        clauses = dict.fromkeys(one for pin in pins if pin in kept for one in pin.specifiers.split(","))
        exact = [one for one in clauses if one.startswith("==") and "*" not in one]
        specifiers = ",".join(exact or clauses)
        return shlex.join([name + specifiers, *dict.fromkeys(pin.by for pin in pins if pin not in kept)])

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
        "absent": requirements.absent(),
        "excluded_tritons": [
            version
            for version in request["tritons"]
            if any(requirements.excludes(pin, version) for pin in on_triton)
        ],
    }
