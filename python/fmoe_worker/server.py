"""The request loop. It needs only the standard library, so it can report a torch that fails to import."""

from __future__ import annotations

import contextlib
import gc
import importlib
import io
import os
from typing import Any, Iterator

from .runtime.protocol import Header, Message, describe, receive, send


def _show_activity(request: Header) -> None:
    """Names this process after the request, so that `top` shows what each worker is at."""
    verb = request["do"]
    # These go on with a case that has begun. Only a layer's capture has sizes.
    if verb in ("call", "capture", "end") and "sizes" not in request:
        return
    activity = request.get("op") or request.get("probe") or request.get("engine") or verb
    if verb == "load":
        activity = f"load {request['rank']}"
    with contextlib.suppress(OSError), open("/proc/self/comm", "w") as name:
        name.write(f"fmoe:{'compiled' if request.get('compiled') else activity}")


def _answer_probe(stream: io.BufferedIOBase, request: Header) -> None:
    try:
        probe = importlib.import_module(f"{__package__}.probes.{request['probe']}").probe
        send(stream, Message({"facts": probe(request)}))
    except Exception as error:
        send(stream, Message({"status": "crash", "detail": describe(error)}))


def _open(request: Header) -> Any:
    if request["do"] == "open_layer":
        from .layer.session import LayerSession
        from .train.trainer import Trainer

        return LayerSession(request, Trainer)
    from .runtime.session import Session

    return Session(request)


@contextlib.contextmanager
def _importing() -> Iterator[None]:
    """What an engine's import makes stays to the end, so searching it for garbage only costs time.

    A search would also make each forked worker copy every page of it.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _serve_session(stream: io.BufferedIOBase, open_request: Header) -> None:
    # Imported late, like the session: a probe's interpreter may lack ctypes or torch.
    from .footprint.watcher import Watcher

    watcher = Watcher(open_request)
    if open_request["do"] == "import":
        from .runtime.forking import fork_workers

        # Each worker inherits what the watcher has seen of the import.
        with _importing():
            fork_workers(stream, open_request)
        open_request = receive(stream).header
    try:
        with _importing():
            session = _open(open_request)
    except Exception as error:
        send(stream, Message({"status": "crash", "detail": describe(error), "footprint": watcher.news()}))
        return
    send(stream, Message({"status": "pass", **session.loaded(), "footprint": watcher.news()}))
    while True:
        request = receive(stream)
        _show_activity(request.header)
        try:
            reply = session.answer(request)
        except Exception as error:
            reply = Message(session.refusal(error))
        # With every case, since the next may kill this process, but not with each of its calls.
        if request.header["do"] != "call" or reply.header["status"] != "pass":
            reply.header["footprint"] = watcher.news()
        send(stream, reply)


def serve(stream: io.BufferedIOBase, first_request: Header) -> None:
    _show_activity(first_request)
    with contextlib.suppress(EOFError, ConnectionError):
        (_answer_probe if first_request["do"] == "probe" else _serve_session)(stream, first_request)
    # Unloading torch takes a second, and nothing is left to save.
    os._exit(0)
