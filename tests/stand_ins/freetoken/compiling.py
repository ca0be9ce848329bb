"""Compiles as engines do: at first use, slowly, and into a cache on disk, the folder $STAND_IN_CACHE.

Each compilation adds a line to the file `log` there. As a program, this is a layer's worker.
"""

import json
import os
import pathlib
import socket
import time


def compile_once(kernel):
    if "STAND_IN_CACHE" not in os.environ:
        return
    cache = pathlib.Path(os.environ["STAND_IN_CACHE"])
    if (cache / kernel).exists():
        return
    with open(cache / "log", "a") as log:
        log.write(kernel + "\n")
    time.sleep(0.05)
    (cache / kernel).touch()


def serve_layer():
    stream = socket.socket(fileno=3).makefile("rwb")
    while length := stream.read(4):
        request = json.loads(stream.read(int.from_bytes(length, "little")))
        size = len(stream.read(sum(request["blobs"])))
        if request["do"] != "open_layer":
            compile_once(f"{request['do']}-{size}")
        reply = json.dumps({"status": "pass", "blobs": []}).encode()
        stream.write(len(reply).to_bytes(4, "little") + reply)
        stream.flush()


if __name__ == "__main__":
    serve_layer()
