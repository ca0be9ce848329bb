"""Sets what a shim passes beside what TransformerEngine expects, place by place."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass, field
from typing import Any, Sequence

from .callee import LONGEST_OTHER_TUPLE, Callee, Undecided
from .values import Keyed, Opaque, Several, Trace, describe

# The fields that shims were written for. A value named after one is meant for it, even where it is gone.
FAMILIAR = re.findall(
    r"\w+",
    """m_splits use_bias is_first_microbatch fp8 fp8_calibration wgrad_store input_quantizers
    weight_quantizers output_quantizers grad_input_quantizers grad_weight_quantizers grad_output_quantizers
    fuse_wgrad_accumulation cpu_offloading sequence_parallel activation_dtype is_grad_enabled module
    weight_workspaces cache_weight skip_fp8_weight_update save_original_input debug""",
)
OTHER_NAMES = {
    "apply_bias": "use_bias",
    "helper": "module",
    "x": "inp",
    "a list of None": "weight_workspaces",
    "is_cpu_offload_enabled": "cpu_offloading",
    "TEPytorchIsCPUOffloadEnabled": "cpu_offloading",
}
NEVER_CONSTANT = ("inp", "m_splits", "module", "weight_workspaces", "activation_dtype", "non_tensor_args")
NEVER_BOOLEAN = (
    "skip_fp8_weight_update",
    "wgrad_store",
    "m_splits_tensor",
    "actual_m_splits",
    "out",
    "dgrad_out",
)
FLAGS = re.findall(
    r"\w+",
    """use_bias fp8 fp8_calibration fuse_wgrad_accumulation cpu_offloading sequence_parallel is_grad_enabled
    cache_weight save_original_input debug unpad_output""",
)
MODULE_METHODS = ("train", "eval", "to", "cuda", "requires_grad_", "parameters", "named_parameters")


@dataclass
class Plan:
    # Each has `field`, `value`, and `status`: supplied, missing or misplaced.
    parameters: list[dict[str, Any]] = field(default_factory=list)
    fields: list[dict[str, Any]] = field(default_factory=list)
    # Entries of the shim's table that this build does not unpack, and that are therefore never passed.
    unused: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    style: str = "literal"
    # Whether the call would still fail once what is missing was supplied.
    has_other_faults: bool = False
    # Why a call without faults is still not known to be right.
    doubts: list[str] = field(default_factory=list)

    def having(self, status: str) -> list[str]:
        return [row["field"] for row in self.parameters + self.fields if row["status"] == status]

    def faults(self) -> list[str]:
        missing, misplaced = self.having("missing"), self.having("misplaced")
        return [
            *([f"it does not supply {', '.join(missing)}"] if missing else []),
            *([f"it misplaces {', '.join(misplaced)}"] if misplaced else []),
            *self.problems,
        ]


def _meant_for(value: Any, wanted: Sequence[str], tuple_name: str | None) -> str | None:
    if isinstance(value, (tuple, list)) and len(value) > LONGEST_OTHER_TUPLE:
        return tuple_name or "non_tensor_args"
    if not isinstance(value, Opaque):
        return None
    if isinstance(value, Keyed) or value.name in OTHER_NAMES:
        return OTHER_NAMES.get(value.name, value.name)
    for name in reversed(value.name.split()):
        known = [
            one
            for one in (*wanted, *FAMILIAR)
            if OTHER_NAMES.get(name, name) == one or name.endswith(f"_{one}")
        ]
        if known:
            return max(known, key=len)
    return None


def _fit(value: Any, meant_for: str | None, name: str) -> int:
    """Zero where the value cannot be that field. More for better evidence that it is."""
    if name == "_":
        return 1
    if meant_for:
        is_blank = (
            meant_for == "weight_workspaces" and name.endswith("_quantizers") and not isinstance(value, Keyed)
        )
        return 4 if meant_for == name else int(is_blank)
    needs_object = name in NEVER_CONSTANT or name.endswith("_quantizers")
    if (value is None and needs_object) or (
        isinstance(value, bool) and (needs_object or name in NEVER_BOOLEAN)
    ):
        return 0
    return 1 + (name in FAMILIAR) + (value is None and name in NEVER_BOOLEAN)


def _compare(
    values: Sequence[Any], wanted: Sequence[str], what: str, callee: Callee, plan: Plan
) -> list[dict[str, Any]]:
    meant = [_meant_for(value, wanted, callee.tuple_name) for value in values]

    @functools.lru_cache(maxsize=None)
    def best(at: int, place: int) -> tuple[int, tuple[tuple[int, int], ...]]:
        """The best pairing, in order, of what is left."""
        if at == len(values) or place == len(wanted):
            return 0, ()
        fit = _fit(values[at], meant[at], wanted[place])
        score, pairs = best(at + 1, place + 1)
        options = [(score + fit, ((place, at), *pairs))] if fit else []
        return max([*options, best(at + 1, place), best(at, place + 1)], key=lambda option: option[0])

    in_place = len(values) == len(wanted) and all(map(_fit, values, meant, wanted))
    paired = {place: place for place in range(len(wanted))} if in_place else dict(best(0, 0)[1])
    rows = []
    for place, name in enumerate(wanted):
        at = paired.get(place, meant.index(name) if name in meant else None)
        status = "supplied" if place in paired else "missing" if at is None else "misplaced"
        rows.append(
            {"field": name, "value": None if at is None else describe(values[at])[:80], "status": status}
        )
    if len(values) != len(wanted):
        plan.problems.append(f"it passes {len(values)} {what} for {len(wanted)}")
    extra = [
        meant[at] or describe(value)
        for at, value in enumerate(values)
        if at not in paired.values() and meant[at] not in wanted
    ]
    if extra:
        plan.problems.append(f"there is no place for its {', '.join(extra)}")
        plan.has_other_faults = True
    elif in_place and what == "fields" and 2 * sum(1 for name in meant if name) < len(wanted):
        plan.doubts.append("too few of its values have names to show their order")
    # A count that happens to be right says nothing of a field that no shim was written for.
    plan.doubts += [
        f"nothing shows that its `{row['value']}` is meant for {name}"
        for place, (name, row) in enumerate(zip(wanted, rows))
        if place in paired
        and not meant[paired[place]]
        and name not in (*FAMILIAR, "inp", "_", callee.tuple_name)
        and row["value"] != callee.defaults.get(name)
    ]
    # Constants have no names, so this is the only sign that two of them changed places.
    plan.doubts += [
        f"it passes None for the flag {name}"
        for place, name in enumerate(wanted)
        if name in FLAGS and place in paired and values[paired[place]] is None
    ]
    return rows


def _method_problems(trace: Trace, callee: Callee) -> list[str]:
    problems = []
    for call in dict.fromkeys(trace.methods):
        name = call.split()[-1]
        if callee.knows_every_member and name not in callee.members and name not in MODULE_METHODS:
            problems.append(f"it calls GroupedLinear.{name}, which this version does not have")
        elif name in callee.context_managers and not call.startswith("with "):
            problems.append(f"it calls GroupedLinear.{name} plainly, and here that is a context manager")
    return problems


def _table_rows(trace: Trace, wanted: Sequence[str]) -> list[dict[str, Any]]:
    return [
        {
            "field": name,
            "value": describe(trace.table[name]) if name in trace.table else None,
            "status": "supplied" if name in trace.table else "missing",
        }
        for name in wanted
    ]


def _compare_call(arguments: list[Any], callee: Callee, plan: Plan) -> None:
    wanted = [name for name in callee.params[1:] if not name.startswith("*")]
    rest = next(
        (index for index, value in enumerate(arguments) if isinstance(value, Several)), len(arguments)
    )
    if rest < len(arguments) and not any(word in arguments[rest].text for word in ("weight", "bias")):
        raise Undecided(f"it passes `*{arguments[rest].text}`, whose length is not known")
    arguments = arguments[:rest]
    plan.parameters = _compare(arguments, wanted, "arguments before the weights", callee, plan)
    tuples = [value for value in arguments if _meant_for(value, (), "tuple") == "tuple"]
    if callee.fields is None:
        if not plan.problems and len(wanted) <= 4:
            raise Undecided("this version takes its settings as an object")
        return
    if not tuples or any(isinstance(value, Several) for value in tuples[0]):
        raise Undecided(f"what it puts in {callee.tuple_name} is known only at run time")
    if any(name.startswith("*") for name in callee.fields):
        raise Undecided("forward takes any number of fields")
    plan.fields = _compare(tuples[0], callee.fields, "fields", callee, plan)


def _plan_call(trace: Trace, arguments: list[Any], callee: Callee) -> Plan:
    problems = _method_problems(trace, callee)
    plan = Plan(problems=problems, has_other_faults=bool(problems))
    if trace.methods and not callee.knows_every_member:
        plan.doubts.append(
            "it calls GroupedLinear's methods, and that class or its base in base.py cannot be read"
        )
    wanted = callee.fields or []
    if trace.table:
        plan.style, plan.unused = "lookup", [name for name in trace.table if name not in wanted]
        plan.fields = _table_rows(trace, wanted)
    if trace.stop:
        if not plan.having("missing"):
            plan.problems.append(f"it raises {trace.stop.kind}: {trace.stop.message[:200]}")
        return plan
    try:
        _compare_call(arguments, callee, plan)
    except Undecided as reason:
        plan.doubts.insert(0, str(reason))
    return plan


def make_plan(trace: Trace, callee: Callee) -> Plan:
    """Of the first call with a fault, which stands however the rest is read."""
    plans = [_plan_call(trace, arguments, callee) for arguments in trace.calls or [[]]]
    return min(plans, key=lambda plan: (not plan.faults(), not plan.doubts))
