"""Prints the performance page's tables and chart from the output of measure_performance.py."""

from __future__ import annotations

import argparse
import json
import math
import pathlib
import re
import shlex
from typing import Any, Iterable, Iterator, Sequence

from performance.comparison import Comparison, Figure

TIMES = "\N{MULTIPLICATION SIGN}"
UNSORTED, UNREHEARSED = "\N{DAGGER}", "\N{DOUBLE DAGGER}"
LONGEST_REASON = 140
DECLINED = "The engine does not offer it for this format, on this GPU and with these packages"
HOPELESS = "it was far slower with fewer tokens"
VERDICTS = {
    "qwen3": "vLLM's layer, Qwen3-30B-A3B",
    "deepseek": "vLLM's layer, DeepSeek-V3 at TP 8",
    "qwen3, if-stale": "The Qwen3 layer, with nothing changed",
    "quick": "Our kernels, quick",
    "standard": "Our kernels, standard",
    "freetoken": "Standard, with FreeToken",
    "freetoken, if-stale": "The same, with nothing changed",
    "freetoken, status": "Its saved verdict",
}


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join("| " + " | ".join(row) + " |" for row in [header, ["---"] * len(header), *rows])


def names(some: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in dict.fromkeys(some))


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"


def setting(results: dict[str, Any], comparison: Comparison) -> Iterator[str]:
    host, device = results["host"], comparison.device
    text = f"{host['cores']} cores of {host['processor']}."
    if limits := device.get("limits"):
        driver = f", driver {host['driver']}" if host["driver"] else ""
        text = f"{device['name']} ({device['evidence']}){driver}, with {text}\n"
        if limits["device_read"]:
            text += f"The GPU read {limits['device_read'] / 1e9:,.0f} GB/s"
            text += f" and multiplied at {limits['arithmetic'] / 1e12:,.0f} TFLOP/s. "
        text += f"The host read {limits['host_read'] / 1e9:.1f} GB/s on {limits['threads']} of its cores."
    releases = [*filter(None, comparison.bench.get("stack", "").split(", "))]
    for one in comparison.outcomes:
        if "rows" in one and one["version"]:
            place = f" on the {one['backend'].upper()}" if one["engine"] == "ggml" else ""
            releases.append(f"{one['engine']} {one['version']}{place}")
    yield text + (f"\nReleases: {', '.join(dict.fromkeys(releases))}." if releases else "")
    if results["runs"] > 1:
        yield f"The figures are from {results['runs']} runs, on hosts of this kind."
    if results.get("shared_gpu"):
        yield "**Other work may have shared the GPU, so these figures are only a trial.**"


def verdict_rows(verdicts: dict[str, Any]) -> Iterator[list[str]]:
    for name, subject in VERDICTS.items():
        if not (run := verdicts.get(name)):
            continue
        time = duration(run["seconds"]) + ("" if run["rehearsed"] or "results" not in run else UNREHEARSED)
        if run["exit_code"] != 0:
            time += f", exit {run['exit_code']}"
        floor, above = verdicts.get(f"{name}, floor"), ""
        # A run that ended early has skipped some of its work.
        if floor and floor["exit_code"] == run["exit_code"] == 0:
            above = f"{duration(floor['seconds'])}, so {run['seconds'] / floor['seconds']:.2f}{TIMES}"
        results = f"{run['results']:,}" if "results" in run else ""
        yield [subject, f"`{shlex.join(run['command'])}`", results, time, above]


def verdicts_section(verdicts: dict[str, Any]) -> Iterator[str]:
    yield "## Time to a verdict"
    rows = table(["What", "Command", "Results", "Time", "Floor"], verdict_rows(verdicts))
    yield rows
    if UNREHEARSED in rows:
        yield f"{UNREHEARSED} It was not rehearsed in this run, so it may include some compiling."


def chart(comparison: Comparison) -> str:
    means = {
        op if (op, impl) in comparison.selected else f"{op}/{impl}": mean
        for (op, impl), figures in comparison.implementations().items()
        if (op, impl) in comparison.selected or op.startswith("experts_")
        if (mean := comparison.mean_speed_up(figures))
    }
    if not means:
        return "No peer was timed, so there is no chart."
    labels = sorted(means, key=means.__getitem__, reverse=True)
    return f"""```mermaid
xychart-beta horizontal
  title "Speed-up over the fastest peer, geometric mean over sizes"
  x-axis {json.dumps(labels)}
  y-axis "Times as fast" 0 --> {math.ceil(means[labels[0]])}
  bar {[round(means[label], 2) for label in labels]}
```"""


def size_of(figure: Figure) -> str:
    return f"{figure.shape['T']}" + (f", rank {figure.shape['r']}" if "r" in figure.shape else "")


def speed_up_text(ratio: float | None) -> str:
    return "" if ratio is None else f"**{ratio:.2f}{TIMES}**" if ratio < 1 else f"{ratio:.2f}{TIMES}"


def kernel_rows(comparison: Comparison) -> Iterator[list[str]]:
    for (op, impl), figures in comparison.implementations().items():
        for figure in figures:
            peer = comparison.fastest_peer(figure)
            yield [
                f"`{op}/{impl}`" if figure is figures[0] else "",
                size_of(figure),
                f"{figure.microseconds:,.1f}" if figure.microseconds else "Not timed",
                f"{figure.share_of_limit:.0%}" if figure.share_of_limit else "",
                f"`{peer.impl}`{UNSORTED * peer.leaves_out_sorting}" if peer else "",
                f"{peer.microseconds:,.1f}" if peer else "",
                speed_up_text(comparison.speed_up(figure)),
            ]
        if len(figures) > 1 and (mean := comparison.mean_speed_up(figures)):
            yield ["", "Geometric mean", "", "", "", "", speed_up_text(mean)]


def kernels_section(comparison: Comparison) -> Iterator[str]:
    yield "## Kernels"
    yield chart(comparison)
    header = ["Implementation", "Tokens", "µs", "Of the limit", "Fastest peer", "Its µs", "Speed-up"]
    rows = table(header, kernel_rows(comparison))
    yield rows
    yield "Bold is where ours is slower."
    if UNSORTED in rows:
        yield f"{UNSORTED} It sorts the routes in its router, so its time leaves that out. Ours includes it."


def public_reason(reason: str) -> str:
    """Without the paths of the host, or what would break a table."""
    text = re.sub(r"(?<![\w.])(/[\w.+-]+)+/", "", reason).replace("|", "/").replace("`", "'")
    text = text[: LONGEST_REASON - 1] + "…" if len(text) > LONGEST_REASON else text
    return text[:1].upper() + text[1:]


def absent_rows(comparison: Comparison) -> Iterator[list[str]]:
    """Peers that have the same reason for the same operations share a row."""
    ops: dict[tuple[str, str], list[str]] = {}
    for one in comparison.outcomes:
        if "rows" not in one:
            reason = DECLINED if one.get("refused") else public_reason(one["reason"])
            ops.setdefault((reason, f"{one['engine']}.{one['backend']}"), []).append(one["op"])
    for peer in comparison.peers:
        if peer.reason not in ("", HOPELESS):
            where = f"{peer.op} at {size_of(peer)}"
            ops.setdefault((public_reason(peer.reason), peer.impl), []).append(where)
    peers: dict[tuple[str, str], list[str]] = {}
    for (reason, name), some in ops.items():
        peers.setdefault((reason, names(sorted(some))), []).append(name)
    for (reason, where), some in sorted(peers.items(), key=lambda row: (row[0][0] == DECLINED, row[1])):
        yield [names(some), where, reason]


def peers_section(comparison: Comparison) -> Iterator[str]:
    yield "## Peers"
    timed: dict[str, list[str]] = {}
    for peer in comparison.peers:
        if peer.microseconds:
            timed.setdefault(peer.op, []).append(peer.impl)
    yield table(["Operation", "Timed"], ([f"`{op}`", names(sorted(some))] for op, some in timed.items()))
    if absent := list(absent_rows(comparison)):
        yield table(["Not timed", "For", "Why"], absent)


def page(results: dict[str, Any]) -> str:
    comparison = Comparison(results)
    parts = [
        *setting(results, comparison),
        *verdicts_section(results["verdicts"]),
        *kernels_section(comparison),
        *peers_section(comparison),
    ]
    return "\n\n".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=pathlib.Path)
    path = parser.parse_args().results
    try:
        print(page(json.loads(path.read_bytes())))
    except (OSError, ValueError) as error:
        parser.error(f"cannot use {path}: {error}")
    except (KeyError, TypeError, AttributeError) as error:
        parser.error(f"{path} is not from measure_performance.py: {error!r}")


if __name__ == "__main__":
    main()
