"""An upgrade's steps as lines to read, and as JSON."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from trustygen.cluster.fleet import display
from trustygen.cluster.upgrade.builds import BuiltStep
from trustygen.cluster.upgrade.plan import UpgradePlan
from trustygen.cluster.upgrade.route import system_of
from trustygen.compiler.known_bad import etcd_version


def plan_lines(plan: UpgradePlan) -> Iterator[str]:
    for number, (built, actions) in enumerate(zip(plan.steps, _actions(plan), strict=True), 1):
        yield f"Step {number}: {'; '.join(actions)}"
        for finding in built.findings:
            yield f"    {'!' if finding.severity == 'error' else '~'} {finding.message} [{finding.code}]"
    if plan.first and plan.first.changes:
        yield from ("", "Step 1 in Compute Engine:", *display.as_lines(plan.first.changes))
    if plan.first:
        yield from display.pruning_lines(plan.first.releases)
    yield from (f"! loss: {loss.message}" for loss in plan.losses)


def plan_json(plan: UpgradePlan) -> dict[str, Any]:
    steps = [
        {
            "kubernetes": str(built.step.version),
            "etcd": built.etcd,
            "summary": "; ".join(actions),
            "pools": sorted(built.step.pools),
            "postponed": [setting.name for setting in built.postponed],
            "obstacles": [finding.as_json() for finding in built.findings],
            "done": False,
            "backup": None,
            "tried": False,
        }
        for built, actions in zip(plan.steps, _actions(plan), strict=True)
    ]
    return {"changed": bool(steps), "running": str(plan.running.version), "steps": steps}


def _actions(plan: UpgradePlan) -> Iterator[list[str]]:
    etcd = etcd_version(plan.running.etcd_image or "")
    for built in plan.steps:
        actions = [_of_masters(plan, built)]
        if etcd and built.etcd and etcd != built.etcd:
            actions.append(f"etcd {etcd} -> {built.etcd}")
        if pools := sorted(built.step.pools):
            actions.append(f"nodes follow in {', '.join(pools)}")
        etcd = built.etcd or etcd
        yield actions


def _of_masters(plan: UpgradePlan, built: BuiltStep) -> str:
    step, wanted = built.step, system_of(built.variant)
    versions = f"at {step.version}" if step.version == step.before else f"{step.before} -> {step.version}"
    if built is plan.steps[0] and (former := plan.running.systems - {wanted}):
        return f"masters {versions}, replaced: {min(former)} -> {wanted}"
    return f"masters {versions}" + (", replaced" if built is plan.steps[0] and plan.replaces_masters else "")
