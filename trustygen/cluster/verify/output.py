"""A verification as text and as JUnit XML."""

from __future__ import annotations

from xml.etree import ElementTree

from trustygen.cluster.status.display import table
from trustygen.cluster.verify.verification import PERCENTILES, Verification

_MOST_ROWS = 50
_BANNER_WIDTH = 72


def as_lines(result: Verification) -> list[str]:
    """The result as tables, and last the verdict."""
    return [*tables(result), *verdict(result)]


def tables(result: Verification) -> list[str]:
    sections = (_nodes(result), _controllers(result), _latency(result), _slowest(result), _checks(result))
    return [line for rows in sections if len(rows) > 1 for line in (*_shortened(rows), "")]


def verdict(result: Verification) -> list[str]:
    failures, total = sum(not check.ok for check in result.checks), len(result.checks)
    text = f"PASSED: all {total} checks" if result.ok else f"FAILED: {failures} of {total} checks"
    rule = ("=" if result.ok else "!") * _BANNER_WIDTH
    return [rule, f"VERIFY {text}, in {result.seconds:g} s".center(_BANNER_WIDTH).rstrip(), rule]


def as_junit(result: Verification) -> bytes:
    counts = {
        "tests": str(len(result.checks)),
        "failures": str(sum(not check.ok for check in result.checks)),
        "errors": "0",
        "time": f"{result.seconds:g}",
    }
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", counts, name="trustygen verify")
    for check in result.checks:
        name = f"{check.name}: {check.subject}"
        case = ElementTree.SubElement(suite, "testcase", classname=f"verify.{check.name}", name=name)
        case.set("time", f"{check.seconds:g}")
        if not check.ok:
            ElementTree.SubElement(case, "failure", type=check.code or "", message=check.message).text = check.message
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)) + b"\n"


Rows = list[tuple[object, ...]]


def _shortened(rows: Rows) -> list[str]:
    left_out = len(rows) - 1 - _MOST_ROWS
    return table(rows[: _MOST_ROWS + 1]) + ([f"and {left_out} more; the JSON has all"] if left_out > 0 else [])


def _nodes(result: Verification) -> Rows:
    rows: Rows = [("NODE", "VERSION", "RUNTIME", "KERNEL", "CPU", "MEMORY", "PODS", "CONDITIONS")]
    for node in sorted(result.nodes, key=lambda node: not node.problems):
        conditions = [name for name, status in node.conditions.items() if status == "True"]
        conditions += ["NotReady"] * (not node.ready) + ["Cordoned"] * (not node.schedulable)
        rows.append((node.name, node.version, node.runtime, node.kernel, *node.capacity.values(), ",".join(conditions)))
    return rows


def _controllers(result: Verification) -> Rows:
    rows: Rows = [("CONTROLLER", "KIND", "DESIRED", "RUNNING", "PENDING", "WAITING", "TERMINATING", "GONE")]
    for one in sorted(result.controllers, key=lambda one: one.running >= one.desired):
        waiting = ", ".join(f"{count} {reason}" for reason, count in one.waiting.items()) or 0
        name = f"{one.namespace}/{one.name}"
        rows.append((name, one.kind, one.desired, one.running, one.pending, waiting, one.terminating, one.gone))
    return rows


def _latency(result: Verification) -> Rows:
    rows: Rows = [(f"START-UP OF {len(result.startups)} PODS", *(f"p{rank}" for rank in PERCENTILES))]
    return rows + [(phase, *(f"{span:.1f}s" for span in spans.values())) for phase, spans in result.latency().items()]


def _slowest(result: Verification) -> Rows:
    rows: Rows = [("SLOWEST POD", "NODE", "TOTAL")]
    return rows + [(startup.pod, startup.node, f"{startup.total:.1f}s") for startup in result.slowest()]


def _checks(result: Verification) -> Rows:
    rows: Rows = [("CHECK", "PASSED", "FAILED")]
    for name in dict.fromkeys(check.name for check in result.checks):
        outcomes = [check.ok for check in result.checks if check.name == name]
        rows.append((name, outcomes.count(True), outcomes.count(False)))
    return rows
