"""The request loop. It needs only the standard library, so it can report a torch that fails to import."""

from __future__ import annotations

import contextlib
import importlib
import io
import os

from .runtime.protocol import Header, Message, describe, receive, send


def serve(stream: io.BufferedIOBase, open_request: Header) -> None:
    try:
        if open_request["do"] == "probe":
            probe = importlib.import_module(f"{__package__}.probes.{open_request['probe']}").probe
            send(stream, Message({"facts": probe(open_request)}))
            os._exit(0)
        from .runtime.session import Session

        session = Session(open_request)
    except Exception as error:
        send(stream, Message({"status": "crash", "detail": describe(error)}))
        return
    send(stream, Message({"status": "pass", "absent": session.absent, "findings": session.findings}))
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            request = receive(stream)
            try:
                reply = session.answer(request)
            except Exception as error:
                status, detail = session.classify(error)
                reply = Message({"status": status, "detail": detail or describe(error)})
            send(stream, reply)
    # Unloading torch takes a second, and nothing is left to save.
    os._exit(0)
