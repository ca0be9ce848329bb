"""Puts each of our figures beside the fastest peer's at the same shape."""

from __future__ import annotations

import statistics
from dataclasses import dataclass
from typing import Any, Iterator


@dataclass(frozen=True)
class Figure:
    op: str
    impl: str  # A peer's has its engine and a dot in front.
    shape: dict[str, Any]
    microseconds: float | None
    share_of_limit: float | None = None
    reason: str = ""
    leaves_out_sorting: bool = False

    @property
    def is_ours(self) -> bool:
        return "." not in self.impl

    def has_shape_of(self, ours: Figure) -> bool:
        # On the CPU, each side has as many experts as fill the same memory.
        names = self.shape.keys() - ({"E"} if self.op.startswith("cpu_") else set())
        return self.op == ours.op and all(str(self.shape[name]) == ours.shape.get(name) for name in names)


class Comparison:
    def __init__(self, results: dict[str, Any]) -> None:
        self.bench: dict[str, Any] = results["bench"].get("report", {})
        self.device: dict[str, Any] = next(iter(self.bench.get("devices", ())), {"id": None})
        self.outcomes = [
            {**one, "engine": engine} for engine, some in results["peers"].items() for one in some
        ]
        figures = [*self._from_bench(), *self._from_peers()]
        self.ours = [figure for figure in figures if figure.is_ours]
        self.peers = [figure for figure in figures if not figure.is_ours]
        self.selected = {
            (choice["op"], choice["impl"])
            for choice in self.bench.get("selection", ())
            if choice["device"] == self.device["id"]
        }
        self._require_same_shapes()

    def _from_bench(self) -> Iterator[Figure]:
        for row in [*self.bench.get("benchmarks", ()), *self.bench.get("not_timed", ())]:
            if row["device"] == self.device["id"]:
                shape = dict(pair.partition("=")[::2] for pair in row["parameters"].split(","))
                times = row.get("microseconds"), row.get("share_of_limit")
                yield Figure(
                    row["op"], row["impl"], {"T": str(row["tokens"]), **shape}, *times, row.get("reason", "")
                )

    def _from_peers(self) -> Iterator[Figure]:
        for outcome in self.outcomes:
            for row in outcome.get("rows", ()):
                yield Figure(
                    row["op"],
                    row.get("peer", f"{outcome['engine']}.{outcome['backend']}"),
                    row["shape"],
                    row.get("microseconds"),
                    reason=row.get("reason", ""),
                    leaves_out_sorting=row.get("leaves_out_sorting", False),
                )

    def _require_same_shapes(self) -> None:
        """A peer that matched nothing would go unseen, and flatter ours."""
        timed = {figure.op for figure in self.ours}
        for peer in self.peers:
            if peer.op in timed and not any(map(peer.has_shape_of, self.ours)):
                raise ValueError(f"{peer.op}/{peer.impl} was timed at {peer.shape}, and ours was not")

    def fastest_peer(self, ours: Figure) -> Figure | None:
        rivals = [peer for peer in self.peers if peer.microseconds and peer.has_shape_of(ours)]
        return min(rivals, key=lambda peer: peer.microseconds or 0, default=None)

    def speed_up(self, ours: Figure) -> float | None:
        peer = self.fastest_peer(ours)
        return (
            peer.microseconds / ours.microseconds
            if peer and peer.microseconds and ours.microseconds
            else None
        )

    def implementations(self) -> dict[tuple[str, str], list[Figure]]:
        """Ours, by operation and name."""
        grouped: dict[tuple[str, str], list[Figure]] = {}
        for figure in self.ours:
            grouped.setdefault((figure.op, figure.impl), []).append(figure)
        return {key: sorted(some, key=lambda one: int(one.shape["T"])) for key, some in grouped.items()}

    def mean_speed_up(self, figures: list[Figure]) -> float | None:
        """None if a size lacks one, since the rest could flatter."""
        ratios = [ratio for ratio in map(self.speed_up, figures) if ratio]
        return statistics.geometric_mean(ratios) if len(ratios) == len(figures) else None
