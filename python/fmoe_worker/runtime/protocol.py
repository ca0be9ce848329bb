"""The wire format of core/channel.hpp, and the ways a request can end early."""

from __future__ import annotations

import io
import json
import os
import traceback
from dataclasses import dataclass, field
from typing import Any, Dict

Header = Dict[str, Any]


class Skip(Exception):
    """The case is outside what the implementation supports."""


class Violation(Exception):
    """The implementation broke its contract."""


@dataclass
class Message:
    header: Header
    blobs: list[Any] = field(default_factory=list)  # Each is a bytearray, or in a reply a view of one.


def describe(error: BaseException) -> str:
    text = f"{type(error).__name__}: {' '.join(str(error).split())[:800]}"
    frames = traceback.extract_tb(error.__traceback__)
    # A syntax error's message has its place.
    if not frames or isinstance(error, SyntaxError):
        return text
    return f"{text} ({os.path.basename(frames[-1].filename)}:{frames[-1].lineno})"


def _read(stream: io.BufferedIOBase, size: int) -> bytearray:
    data = bytearray(size)
    if size and stream.readinto(data) != size:
        raise EOFError
    return data


def receive(stream: io.BufferedIOBase) -> Message:
    header = json.loads(_read(stream, int.from_bytes(_read(stream, 4), "little")))
    return Message(header, [_read(stream, size) for size in header["blobs"]])


def send(stream: io.BufferedIOBase, message: Message) -> None:
    text = json.dumps({**message.header, "blobs": [len(blob) for blob in message.blobs]}).encode()
    stream.write(len(text).to_bytes(4, "little") + text)
    for blob in message.blobs:
        stream.write(blob)
    stream.flush()
