"""Whether Megatron-Bridge passes what TransformerEngine's private call expects. Neither is imported."""

from __future__ import annotations

import ast
import contextlib

from .contract_callee import Callee, Source, Undecided, read_callee, read_source
from .contract_plan import Plan, make_plan
from .contract_tracer import Tracer
from .protocol import Header

REACHED = (
    "That code is reached by grouped-expert LoRA with share_expert_adapters=False, on bf16 or fp16 GPU input"
)
REACHED_UNDER_FP8 = f"{REACHED}, only under FP8 autocast and with weight dimensions divisible by 16"
OTHER_VERSIONS = (
    "Install a TransformerEngine that this Megatron-Bridge was written for, "
    "or a Megatron-Bridge that calls only the public GroupedLinear, as 0.8.0 does"
)


def _callers(source: Source, tracer: Tracer) -> list[ast.FunctionDef]:
    private = {
        "_GroupedLinear",
        *(name for name, value in tracer.globals.items() if getattr(value, "role", "") == "autograd"),
    }
    private |= {
        one.asname or ""
        for one in ast.walk(source.tree)
        if isinstance(one, ast.alias) and one.name == "_GroupedLinear"
    }

    def is_private(node: ast.AST, method: str) -> bool:
        owner = node.value if isinstance(node, ast.Attribute) and node.attr == method else None
        return getattr(owner, "id", getattr(owner, "attr", None)) in private

    def calls(function: ast.FunctionDef) -> bool:
        return any(
            is_private(node, "apply") or (isinstance(node, ast.Call) and is_private(node.func, "forward"))
            for node in ast.walk(function)
        )

    found = [node for node in ast.walk(source.tree) if isinstance(node, ast.FunctionDef) and calls(node)]
    named = (
        getattr(node, key, None) for node in ast.walk(source.tree) for key in ("id", "attr", "name", "value")
    )
    if not found and any(name == "_GroupedLinear" for name in named):
        raise Undecided("it names _GroupedLinear, but no call of it was found")
    return found


def _problems(plan: Plan) -> list[str]:
    missing, misplaced = plan.having("missing"), plan.having("misplaced")
    return [
        *([f"it does not supply {', '.join(missing)}"] if missing else []),
        *([f"it misplaces {', '.join(misplaced)}"] if misplaced else []),
        *plan.problems,
    ]


def _fix(plan: Plan, callee: Callee, function: str) -> str:
    missing = plan.having("missing")
    if not missing or plan.having("misplaced") or not all(name in callee.defaults for name in missing):
        return f"{OTHER_VERSIONS}."
    values = ", ".join(f"{name}={callee.defaults[name]}" for name in missing)
    where = (
        "to the lookup"
        if plan.style == "lookup" and not any(row["status"] == "missing" for row in plan.parameters)
        else "in TransformerEngine's order, to the call"
    )
    return (
        f"Add {values} {where} in {function} (megatron/bridge/peft/utils.py); "
        f"those are the public GroupedLinear's defaults. Or: {OTHER_VERSIONS}."
    )


def _judge(source: Source, callee: Callee) -> Header:
    tracer = Tracer(source, callee)
    verdict: Header = {"status": "no-caller"}
    for function in _callers(source, tracer):
        traces = [
            trace for trace in tracer.ways_through(function) if trace.stop or trace.arguments is not None
        ]
        if not traces:
            raise Undecided(f"no way through {function.name} reaches the call")
        plans = [make_plan(trace, callee) for trace in traces]
        faulty = [index for index, plan in enumerate(plans) if _problems(plan)]
        if faulty and len(faulty) < len(plans) and traces[faulty[0]].guesses:
            condition, problem = traces[faulty[0]].guesses[-1], _problems(plans[faulty[0]])[0]
            raise Undecided(f"that depends on `{condition}`, and one way {problem}")
        plan = plans[faulty[0] if faulty else 0]
        only_fp8 = "fp8" in function.name or "is_fp8_enabled" in source.text
        verdict = {
            "status": "mismatch" if faulty else "match",
            "caller": {"function": function.name, "style": plan.style, "only_under_fp8": only_fp8},
            "plan": {"parameters": plan.parameters, "fields": plan.fields, "unused": plan.unused},
            "missing": plan.having("missing"),
            "misplaced": plan.having("misplaced"),
        }
        if faulty:
            summary = (
                f"Megatron-Bridge's {function.name} does not fit this TransformerEngine's "
                f"_GroupedLinear.forward: {'; '.join(_problems(plan))}."
            )
            return {
                **verdict,
                "summary": f"{summary} {REACHED_UNDER_FP8 if only_fp8 else REACHED}.",
                "fix": _fix(plan, callee, function.name),
            }
    return verdict


def _unknown(what: str, reason: object) -> Header:
    return {
        "status": "unknown",
        "summary": f"It is unknown {what}: {reason}.",
        "fix": "Run one training step of a small job before you queue a large one.",
    }


def probe(request: Header) -> Header:
    base = None
    with contextlib.suppress(Undecided):
        base = read_source(request["base"]) if request["base"] else None
    try:
        source = read_source(request["callee"])
        callee = read_callee(source, base)
    except (Undecided, RecursionError) as reason:
        return _unknown("what TransformerEngine's private grouped linear expects", reason)
    facts = {
        "params": callee.params,
        "fields": callee.fields,
        "mentions_hip": "IS_HIP_EXTENSION" in source.text,
    }
    if not request["has_caller"]:
        return {**facts, "status": "no-caller"}
    try:
        if not request["caller"]:
            raise Undecided("megatron/bridge/peft/utils.py is not installed as source")
        return {**facts, **_judge(read_source(request["caller"]), callee)}
    except (Undecided, RecursionError) as reason:
        return {
            **facts,
            **_unknown(
                "whether Megatron-Bridge passes what TransformerEngine's private grouped linear expects",
                reason,
            ),
        }
