"""Holds a report's facts to probes/facts/schema.json."""

import json
import pathlib

SHAPES = json.loads((pathlib.Path(__file__).resolve().parents[1] / "probes/facts/schema.json").read_text())
TYPES = {"text": (str,), "number": (int, float), "flag": (bool,), "list": (list,)}


def _lines(shape="facts", prefix=""):
    for ending, (kind, _) in SHAPES[shape].items():
        if kind in TYPES:
            yield prefix + ending, (shape, ending)
        else:
            yield from _lines(kind, prefix + ending)


# For each path of a value, the shape and the line of it that describe it.
LINES = dict(_lines())
PARENTS = {path[:end] for path in LINES for end, letter in enumerate(path) if letter == "/"}


def lines_used(value, path=""):
    """Raises for a fact that the schema lacks, or gives another type. Null stands for any unknown fact."""
    if path not in LINES and path not in PARENTS:
        raise AssertionError(f"probes/facts/schema.json has no line for {path}")
    if value is None:
        return set()
    used = {LINES[path]} if path in LINES else set()
    types = TYPES[SHAPES[LINES[path][0]][LINES[path][1]][0]] if used else (dict,)
    if type(value) not in types:
        raise AssertionError(f"{path} is {value!r}, against probes/facts/schema.json")
    if isinstance(value, dict):
        any_key = f"{path}/*" in LINES or f"{path}/*" in PARENTS
        return used.union(
            *(lines_used(item, f"{path}/{'*' if any_key else key}") for key, item in value.items())
        )
    if isinstance(value, list):
        described = f"{path}/[]" in PARENTS
        items = [item for item in value if described or isinstance(item, dict)]
        return used.union(*(lines_used(item, f"{path}/[]") for item in items))
    return used
