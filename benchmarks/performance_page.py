"""Prints the performance page's tables and chart from the output of measure_performance.py."""

from __future__ import annotations

import argparse
import json
import math
import pathlib
from typing import Iterable, Iterator, Sequence

from performance_targets import Run, kernel_targets, verdict_targets

TIMES = "\N{MULTIPLICATION SIGN}"


def figure(value: float | None, unit: str) -> str:
    if value is None:
        return ""
    if unit == "s":
        return f"{value * 1000:.1f} ms" if value < 1 else f"{value:.1f} s"
    return {"x": f"{value:.2f}{TIMES}", "%": f"{value:.1%}"}.get(unit, f"{value:,.0f} {unit}".strip())


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join("| " + " | ".join(row) + " |" for row in [header, ["---"] * len(header), *rows])


def setting(run: Run) -> str:
    host = run.results["host"]
    text = f"{host['cores']} cores of {host['processor']}."
    if "limits" not in run.device:
        return text
    limits = run.device["limits"]
    text = f"{run.device['name']} ({run.device['evidence']}), with {text}"
    text += f" Stack: {run.bench['stack'] or 'none'}.\n"
    if limits["device_read"]:
        text += f"The GPU read {limits['device_read'] / 1e9:,.0f} GB/s"
        text += f" and multiplied at {limits['arithmetic'] / 1e12:,.0f} TFLOP/s. "
    text += f"The host read {limits['host_read'] / 1e9:.1f} GB/s on {limits['threads']} of its cores."
    return f"{text}\n\n```sh\n{run.command('bench')}\n```"


def chart(run: Run) -> str:
    means = {op: mean for op in run.selected if (mean := run.mean_speed_up(op))}
    if not means:
        return "No peer was timed, so there is no chart."
    ops = sorted(means, key=means.__getitem__, reverse=True)
    return f"""```mermaid
xychart-beta horizontal
  title "Speed-up over the fastest peer, geometric mean over sizes"
  x-axis {json.dumps(ops)}
  y-axis "Times as fast" 0 --> {math.ceil(means[ops[0]])}
  bar {[round(means[op], 2) for op in ops]}
```"""


def kernel_rows(run: Run) -> Iterator[list[str]]:
    for op, selected in run.selected.items():
        also = run.rows(op, "spin_kernel") if selected != "spin_kernel" else []
        for row in run.rows(op) + also:
            size = f"`{row['parameters']}`" if op == "grouped_lora" else str(row["tokens"])
            yield [
                f"`{op}/{row['impl']}`",
                size,
                f"{row['microseconds']:,.1f}" if "microseconds" in row else "Not timed",
                figure(row.get("share_of_limit"), "%"),
                figure(row.get("speed_up"), "x"),
                f"`{row['peer']}`" if "peer" in row else "",
            ]


def command_rows(run: Run) -> Iterator[list[str]]:
    for name, result in run.results.items():
        if name not in ("host", "bench"):
            cells = (
                figure(result["seconds"], "s"),
                str(result["exit_code"]),
                figure(result.get("results"), ""),
            )
            yield [name.replace("_", ", "), f"`{run.command(name)}`", *cells]


def page(run: Run) -> str:
    targets = (
        [t.subject, f"{'≤' if t.at_most else '≥'} {figure(t.goal, t.unit)}", figure(t.value, t.unit), t.state]
        for t in (*verdict_targets(run), *kernel_targets(run))
    )
    parts = [
        "## Kernels",
        setting(run),
        chart(run),
        table(
            ["Implementation", "Tokens", "µs", "Of the limit", "Speed-up", "Fastest peer"], kernel_rows(run)
        ),
        "## Time to a verdict",
        table(["Run", "Command", "Time", "Exit", "Results"], command_rows(run)),
        "## Against the targets",
        table(["Target", "Goal", "Measured", "State"], targets),
    ]
    if run.device.get("evidence") != "hardware":
        parts.insert(-1, "The targets are set for an H100 or H200 host, and this run had no GPU timings.")
    return "\n\n".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=pathlib.Path)
    path = parser.parse_args().results
    try:
        print(page(Run(json.loads(path.read_bytes()))))
    except (OSError, ValueError) as error:
        parser.error(f"cannot read {path}: {error}")
    except (KeyError, TypeError, AttributeError) as error:
        parser.error(f"{path} is not from measure_performance.py: {error!r}")


if __name__ == "__main__":
    main()
