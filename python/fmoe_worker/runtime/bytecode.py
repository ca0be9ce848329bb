"""Keeps bytecode for a Python that keeps none, as in many images. Compiling is most of an import there."""

from __future__ import annotations

import contextlib
import hashlib
import importlib.machinery
import marshal
import os
import sys
import types
from typing import Any

CHECKSUM_BYTES = 32


def _checksum(key: bytes, payload: bytes) -> bytes:
    return hashlib.sha256(key + payload).digest()


def _read(entry: str, key: bytes) -> types.CodeType | None:
    with contextlib.suppress(OSError), open(entry, "rb") as file:
        checksum, payload = file.read(CHECKSUM_BYTES), file.read()
        if checksum == _checksum(key, payload):
            code: types.CodeType = marshal.loads(payload)
            return code
    return None


def _write(entry: str, key: bytes, code: types.CodeType) -> None:
    payload = marshal.dumps(code)
    # A reader that meets half an entry finds it damaged, and compiles for itself.
    with contextlib.suppress(OSError), open(entry, "wb") as file:
        file.write(_checksum(key, payload) + payload)


def _python_keeps_it(source: str) -> bool:
    return not sys.dont_write_bytecode and os.access(sys.pycache_prefix or os.path.dirname(source), os.W_OK)


def keep_in(folder: str) -> None:
    """Entries are named by their source's content. Dates and sizes could match in two images that differ."""
    try:
        os.makedirs(folder, mode=0o700, exist_ok=True)
        status = os.stat(folder)
    except OSError:
        return
    # Whoever can write there could run code as this user.
    if status.st_uid != os.geteuid() or status.st_mode & 0o022:
        return
    loader: Any = importlib.machinery.SourceFileLoader
    compile_source = loader.source_to_code

    def source_to_code(self: object, data: object, path: object, *more: object, **options: object) -> Any:
        if not isinstance(data, bytes) or not isinstance(path, str) or _python_keeps_it(path):
            return compile_source(self, data, path, *more, **options)
        key = hashlib.sha256(ascii((sys.version, sys.flags.optimize, path, options)).encode() + data).digest()
        entry = os.path.join(folder, key.hex())
        code = _read(entry, key)
        if code is None:
            code = compile_source(self, data, path, *more, **options)
            _write(entry, key, code)
        return code

    loader.source_to_code = source_to_code
