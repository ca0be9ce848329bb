"""Whether Megatron-Bridge passes what TransformerEngine's private call expects. Neither is imported."""

from __future__ import annotations

import ast
import contextlib
import os
from typing import Iterator

from ..runtime.protocol import Header
from ..te_contract.callee import Callee, Source, Undecided, mentions, read_callee, read_source
from ..te_contract.plan import Plan, make_plan
from ..te_contract.sites import PRIVATE, Sites
from ..te_contract.tracer import Tracer

FOLDER = "megatron/bridge/peft"
WORST_FIRST = ("mismatch", "unknown", "match", "no-caller")
REACHED = (
    "That code is reached by grouped-expert LoRA with share_expert_adapters=False, on bf16 or fp16 GPU input"
)
REACHED_UNDER_FP8 = f"{REACHED}, only under FP8 autocast and with weight dimensions divisible by 16"
OTHER_VERSIONS = (
    "Install a TransformerEngine that this Megatron-Bridge was written for, "
    "or a Megatron-Bridge that calls only the public GroupedLinear, as 0.8.0 does"
)


def _fix(plan: Plan, callee: Callee, function: str, file: str) -> str:
    missing = plan.having("missing")
    if (
        not missing
        or plan.having("misplaced")
        or plan.has_other_faults
        or not all(name in callee.defaults for name in missing)
    ):
        return f"{OTHER_VERSIONS}."
    values = ", ".join(f"{name}={callee.defaults[name]}" for name in missing)
    where = (
        "to the lookup"
        if plan.style == "lookup" and not any(row["status"] == "missing" for row in plan.parameters)
        else "in TransformerEngine's order, to the call"
    )
    return (
        f"Add {values} {where} in {function} ({file}); "
        f"those are the public GroupedLinear's defaults. Or: {OTHER_VERSIONS}."
    )


def _unknown(what: str, reason: object) -> Header:
    return {
        "status": "unknown",
        "summary": f"It is unknown {what}: {reason}.",
        "fix": "Run one training step of a small job before you queue a large one.",
    }


def _undecided_call(reason: object) -> Header:
    return _unknown(
        "whether Megatron-Bridge passes what TransformerEngine's private grouped linear expects", reason
    )


def _plan_of(function: ast.FunctionDef, tracer: Tracer) -> Plan:
    traces = [trace for trace in tracer.ways_through(function) if trace.stop or trace.calls]
    if not traces:
        raise Undecided(f"no way through {function.name} reaches the call")
    plans = [make_plan(trace, tracer.callee) for trace in traces]
    faulty = [(trace, plan) for trace, plan in zip(traces, plans) if plan.faults()]
    if not faulty:
        doubts = [doubt for plan in plans for doubt in plan.doubts]
        if doubts:
            raise Undecided(doubts[0])
        return plans[0]
    trace, plan = min(faulty, key=lambda way: len(way[0].guesses))
    if len(faulty) < len(plans) and trace.guesses:
        raise Undecided(f"that depends on `{trace.guesses[-1]}`, and one way {plan.faults()[0]}")
    return plan


def _judge(function: ast.FunctionDef, file: str, tracer: Tracer, sites: Sites) -> Header:
    plan, only_fp8 = _plan_of(function, tracer), sites.only_under_fp8(function)
    verdict = {
        "caller": {"file": file, "function": function.name, "style": plan.style, "only_under_fp8": only_fp8},
        "plan": {"parameters": plan.parameters, "fields": plan.fields, "unused": plan.unused},
        "missing": plan.having("missing"),
        "misplaced": plan.having("misplaced"),
    }
    if not plan.faults():
        if sites.hides_a_call(function):
            raise Undecided(f"{function.name} also calls it from a loop or a lambda")
        return {**verdict, "status": "match"}
    return {
        **verdict,
        "status": "mismatch",
        "summary": f"Megatron-Bridge's {function.name} does not fit this TransformerEngine's "
        f"_GroupedLinear.forward: {'; '.join(plan.faults())}. {REACHED_UNDER_FP8 if only_fp8 else REACHED}.",
        "fix": _fix(plan, tracer.callee, function.name, file),
    }


def _read_caller(path: str | None) -> Source:
    source = read_source(path) if path else None
    if not source or not source.tree.body:
        raise Undecided(f"{FOLDER}/utils.py is not installed as source")
    return source


def _surely_calls_nothing(request: Header) -> bool:
    try:
        if PRIVATE in _read_caller(request["caller"]).text:
            return False
    except Undecided:
        return False
    return not any(mentions(path, PRIVATE) for path in request["neighbours"])


def _verdicts(path: str | None, callee: Callee) -> Iterator[Header]:
    """One for each function of the file that makes the call."""
    try:
        source = _read_caller(path)
        tracer = Tracer(source, callee)
        aliases = {name for name, value in tracer.globals.items() if getattr(value, "role", "") == "autograd"}
        sites = Sites(source.tree, aliases)
        for function in sites.callers():
            try:
                yield _judge(function, f"{FOLDER}/{os.path.basename(path or '')}", tracer, sites)
            except Undecided as reason:
                yield _undecided_call(reason)
    except (Undecided, RecursionError) as reason:
        yield _undecided_call(reason)


def probe(request: Header) -> Header:
    base = None
    with contextlib.suppress(Undecided):
        base = read_source(request["base"]) if request["base"] else None
    try:
        if not request["callee"]:
            raise Undecided("grouped_linear.py is not installed, or its links loop")
        source = read_source(request["callee"])
        callee = read_callee(source, base)
    except (Undecided, RecursionError) as reason:
        if _surely_calls_nothing(request):
            return {"status": "no-caller"}
        return _unknown("what TransformerEngine's private grouped linear expects", reason)
    facts = {
        "params": callee.params,
        "fields": callee.fields,
        "mentions_hip": "IS_HIP_EXTENSION" in source.text,
    }
    if not request["has_caller"]:
        return {**facts, "status": "no-caller"}
    paths = [request["caller"], *(path for path in request["neighbours"] if mentions(path, PRIVATE))]
    verdicts = [{"status": "no-caller"}, *(one for path in paths for one in _verdicts(path, callee))]
    return {**facts, **min(verdicts, key=lambda verdict: WORST_FIRST.index(verdict["status"]))}
