"""Each prints what is wrong with one call's outputs, if anything. `right` is from Trial::right_answer."""

from __future__ import annotations

from typing import Sequence

import torch


def judge_values(outputs: Sequence[torch.Tensor], right: dict[str, torch.Tensor]) -> bool:
    """Each value must lie between two bounds, which allow for rounding. NaN bounds allow anything."""
    if len(outputs) < len(right):
        print(f"expected {len(right)} outputs, actual {len(outputs)}")
        return False
    for output, (name, bounds) in zip(outputs, sorted(right.items())):
        low, high = bounds.unbind(-1)
        # Flat bounds say only how many values there are.
        shape = output.shape if low.ndim > 1 else (output.numel(),)
        if (output.dtype, shape) != (torch.bfloat16, low.shape):
            print(f"expected torch.bfloat16 {list(low.shape)}, actual {output.dtype} {list(shape)}")
            return False
        actual = output.float().reshape(low.shape)
        wrong = (~((low <= actual) & (actual <= high) | low.isnan())).nonzero()
        for place in map(tuple, wrong[:4].tolist()):
            expected = f"{low[place]:.6g} to {high[place]:.6g}"
            print(f"{name.partition('.')[2]}{list(place)}: expected {expected}, actual {actual[place]:.6g}")
        if len(wrong):
            print(f"{len(wrong)} of {actual.numel()} values are wrong")
            return False
    return True


def judge_routes(outputs: Sequence[torch.Tensor], right: dict[str, torch.Tensor]) -> bool:
    """Where scores nearly tie, more than k experts are `eligible`. Its last column is for the id -1."""
    weights, ids = (output.reshape(right["ids"].shape).tolist() for output in outputs)
    for token, (expected, eligible) in enumerate(zip(right["ids"].tolist(), right["eligible"].tolist())):
        actual = ids[token]
        repeats = len(set(actual)) < len(actual) and not eligible[-1]
        if repeats or not all(-1 <= one < len(eligible) - 1 and eligible[one] for one in actual):
            print(f"token {token}: expected experts {sorted(expected)}, actual {sorted(actual)}")
            return False
        for expert, (low, high) in zip(expected, right["weights"][token].tolist()):
            weight = weights[token][actual.index(expert)] if sorted(actual) == sorted(expected) else low
            if low <= high and not low <= weight <= high:
                print(
                    f"token {token}, expert {expert}: expected {low:.7g} to {high:.7g}, actual {weight:.7g}"
                )
                return False
    return True


def judge_alignment(outputs: Sequence[torch.Tensor], right: dict[str, torch.Tensor]) -> bool:
    """An expert's routes may come in any order, before the padding that fills its last block."""
    sorted_ids, expert_ids, total = (output.flatten().long() for output in outputs)
    slots, routes = len(right["sorted_ids"]), int(right["routes"])
    sorted_ids = sorted_ids[:slots]
    if len(sorted_ids) == slots:
        first_of_run = right["bins"] * 2 + (right["sorted_ids"] == routes)
        sorted_ids = sorted_ids[(first_of_run.long() * 2**33 + sorted_ids).argsort()]
    blocks = right["expert_ids"].tolist()
    if right["marks_tail"]:
        blocks += [-1] * (len(expert_ids) - len(blocks))
    for name, expected, actual in [
        ("num_post_pad", [slots], total.tolist()),
        ("expert_ids", blocks, expert_ids[: len(blocks)].tolist()),
        ("sorted_ids", right["sorted_ids"].tolist(), sorted_ids.tolist()),
    ]:
        if expected != actual:
            at = next((i for i, pair in enumerate(zip(expected, actual)) if pair[0] != pair[1]), len(actual))
            print(f"{name}[{at}:]: expected {expected[at : at + 8]}, actual {actual[at : at + 8]}")
            return False
    return True
