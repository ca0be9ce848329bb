"""Writes repro.py, and the code beside it, from the plan that doctor/reproduce makes."""

from __future__ import annotations

import os
import pprint
from typing import Mapping

from ..runtime.protocol import Header
from .bundle import bundle

SCRIPT = "reproducer/script"
JUDGES = {"router": "judge_routes", "moe_align": "judge_alignment"}
HEADING = '''"""{title}

    python repro.py{usage}

Exits 1 while the fault is there, 0 once it is gone, and 2 where it cannot run. report.md says more.
"""

'''
PLUGIN_LOADER = """
import functools
import sys
from ...runtime.user_code import import_file

@functools.lru_cache(maxsize=None)
def plugin():
    return import_file(PLUGIN)
"""
STEP_COMMENTS = {
    "layer": "# How each batch is run, in order. The last one goes wrong.\n",
    "kernel": "# The call, its judge, its data, its input sets in turn, and whether a graph replays it.\n",
}


def _save(folder: str, path: str, text: str) -> None:
    os.makedirs(os.path.dirname(os.path.join(folder, path)), exist_ok=True)
    with open(os.path.join(folder, path), "w", encoding="utf-8") as file:
        file.write(text)


def _literal(value: object, column: int) -> str:
    return pprint.pformat(value, width=110 - column, compact=True).replace("\n", "\n" + " " * column)


def _kernel_steps(plan: Header) -> str:
    """The functions that the steps call, if they are traced, and then STEPS."""
    functions, steps = "", ""
    for number, step in enumerate(plan["steps"], 1):
        first = _literal(step["case"], 5)
        if plan["form"] == "kernel":
            first = f"call{number}" if len(plan["steps"]) > 1 else "call"
            specs = step["case"]["signature"]
            names = ", ".join(spec["name"] for spec in specs["inputs"] + specs["fixed"])
            functions += f"def {first}({names}):\n{step['body']}\n"
        judge = JUDGES.get(step["case"]["op"], "judge_values")
        steps += f"    ({first}, {judge}, {step['file']!r}, {step['sets']}, {step['replayed']}),\n"
    return f"{functions}{STEP_COMMENTS['kernel']}STEPS = [\n{steps}]\n"


def _settings(plan: Header) -> str:
    text = "import sys\n"
    for name, value in plan["settings"].items():
        text += f"{name} = {_literal(value, len(name) + 3)}\n"
    if plugin := plan["settings"].get("PLUGIN"):
        text = text.replace(f"PLUGIN = {_literal(plugin, 9)}", f"PLUGIN = (sys.argv[1:] or [{plugin!r}])[0]")
        text += PLUGIN_LOADER
    if plugin and plan["form"] == "guarded":
        text += 'WORKER = {**WORKER, "source": {"plugin": PLUGIN}}\n'
    if plan["form"] == "layer":
        return f"{text}{STEP_COMMENTS['layer']}STEPS = {_literal(list(map(tuple, plan['steps'])), 8)}\n"
    return f"{text}from .judges import judge_values\n{_kernel_steps(plan)}"


def _support_files(plan: Header, modules: Mapping[str, str]) -> list[str]:
    engine = plan["settings"]["WORKER"]["source"].get("builtin")
    folders = ["", "runtime"] + (["engines", f"engines/{engine}"] if engine else [])
    unused = ("bootstrap", "server", "bytecode", "layer", "arguments")
    return [
        path
        for path in modules
        if os.path.dirname(path) in folders and not os.path.basename(path).startswith(unused)
    ]


def write_script(folder: str, plan: Header, modules: Mapping[str, str]) -> None:
    settings = plan["settings"]
    start = "start_in_child" if plan["crashes"] else "start"
    main = (
        f"from .settings import STEPS\nfrom .{plan['form']} import is_right\nfrom .start import {start}\n"
        f'if __name__ == "__main__":\n    {start}(is_right)\n'
    )
    sources = {**modules, f"{SCRIPT}/settings.py": _settings(plan), f"{SCRIPT}/main.py": main}
    unset = [name for name, value in settings.items() if not value]
    heading = HEADING.format(title=plan["title"], usage=" [PLUGIN.py]" if settings.get("PLUGIN") else "")
    _save(folder, "repro.py", heading + bundle(f"{SCRIPT}/main.py", sources, (), unset))
    if plan["form"] == "layer":
        heading = f'"""Has {plan["engine"]} build one MoE block of a checkpoint, by its own loader."""\n\n'
        loader = bundle(f"engines/{plan['engine']}/layer.py", modules, ["load", "Built"])
        _save(folder, "load_block.py", heading + loader)
    if plan["form"] == "guarded":
        for path in _support_files(plan, modules):
            _save(folder, f"support/{path}", modules[path])
    if settings["INTERPRETED"]:
        _save(folder, "interpreter.py", modules["runtime/triton_interpreter.py"])
