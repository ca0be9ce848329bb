"""Imports an engine once and forks its workers, for harness/fork_server.hpp."""

from __future__ import annotations

import array
import contextlib
import ctypes
import importlib
import io
import json
import os
import signal
import socket
import sys
import threading
from typing import Any

from .protocol import Header, Message, describe, send

# The files of CUDA, ROCm and WSL. A driver that was started before a fork does not work after it.
GPU_FILES = ("/dev/nvidia", "/dev/kfd", "/dev/dri/", "/dev/dxg")
PR_SET_PDEATHSIG = 1
WORKER_DESCRIPTOR = 3


def _why_not_forkable() -> str:
    if threading.active_count() > 1:
        return "importing it starts a thread"
    for descriptor in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            if os.readlink(f"/proc/self/fd/{descriptor}").startswith(GPU_FILES):
                return "importing it starts the GPU's driver"
    return ""


class _Importer:
    """Gives up as soon as forking is ruled out, since the workers that take its place wait for the answer."""

    # Looking at every module would slow the import down.
    MODULES_BETWEEN_LOOKS = 50

    def __init__(self, stream: io.BufferedIOBase) -> None:
        self._stream = stream
        self._modules = 0

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        self._modules += 1
        if self._modules % self.MODULES_BETWEEN_LOOKS == 0:
            self._leave_if(_why_not_forkable())

    def import_engine(self, engine: str) -> None:
        finder: Any = self
        sys.meta_path.insert(0, finder)
        try:
            importlib.import_module(".session", __package__)
            importlib.import_module(f"..engines.{engine}.adapter", __package__)
            self._leave_if(_why_not_forkable())
        except Exception as error:
            self._leave_if(describe(error))
        sys.meta_path.remove(finder)

    def _leave_if(self, reason: str) -> None:
        if reason:
            send(self._stream, Message({"status": "skip", "detail": reason}))
            os._exit(0)


def _receive_request(connection: socket.socket) -> Header:
    """Reads no further than the request, since a buffered read would drop the descriptors that follow it."""
    length = connection.recv(4, socket.MSG_WAITALL)
    if not length:
        raise EOFError
    request: Header = json.loads(connection.recv(int.from_bytes(length, "little"), socket.MSG_WAITALL))
    return request


def _receive_descriptor(connection: socket.socket) -> int:
    descriptors = array.array("i")
    _, attached, _, _ = connection.recvmsg(1, socket.CMSG_LEN(descriptors.itemsize))
    descriptors.frombytes(attached[0][2])
    return descriptors[0]


def _become_worker(server: int, channel: int, output: int) -> None:
    """As core/child.cpp prepares one. The server's stream leads to the worker's own lane from here on."""
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != server:
        os._exit(1)
    os.dup2(channel, WORKER_DESCRIPTOR, inheritable=False)
    for printed in (1, 2):
        os.dup2(output, printed)


def fork_workers(stream: io.BufferedIOBase, request: Header) -> None:
    """Returns only in a worker. The server ends by EOFError."""
    _Importer(stream).import_engine(request["source"]["builtin"])
    sys.stdout.flush()
    send(stream, Message({"status": "pass"}))
    server = os.getpid()
    with socket.socket(fileno=os.dup(WORKER_DESCRIPTOR)) as connection:
        while True:
            request = _receive_request(connection)
            if request["do"] == "reap":
                pid, status = os.waitpid(request["pid"], os.WNOHANG)
                send(stream, Message({"wait_status": status if pid else None}))
                continue
            channel, output = _receive_descriptor(connection), _receive_descriptor(connection)
            try:
                pid = os.fork()
            except OSError as error:
                # The workers that it has forked already would end with the server.
                pid, refusal = -1, describe(error)
            if pid == 0:
                _become_worker(server, channel, output)
            os.close(channel)
            os.close(output)
            if pid == 0:
                return
            if pid > 0:
                os.setpgid(pid, pid)
            send(stream, Message({"pid": pid} if pid > 0 else {"detail": refusal}))
