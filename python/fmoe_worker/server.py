"""The request loop. It needs only the standard library, so it can report a torch that fails to import."""

from __future__ import annotations

import contextlib
import importlib
import io
import os
import traceback

from .protocol import Header, Message, receive, send


def describe(error: BaseException) -> str:
    where = traceback.extract_tb(error.__traceback__)[-1]
    text = " ".join(str(error).split())[:800]
    return f"{type(error).__name__}: {text} ({os.path.basename(where.filename)}:{where.lineno})"


def serve(stream: io.BufferedIOBase, open_request: Header) -> None:
    try:
        if open_request["do"].startswith("probe_"):
            probe = importlib.import_module(f"{__package__}.{open_request['do']}").probe
            send(stream, Message({"facts": probe(open_request)}))
            os._exit(0)
        from .session import Session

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
