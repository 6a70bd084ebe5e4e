"""A pod's node selector and required affinity, against the labels that a machine has when kubelet starts."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from trustygen.compiler.checks.pods.admission.kubelet import Candidate, pairs, reason
from trustygen.compiler.checks.pods.rules import INVALID_POD, Object
from trustygen.compiler.plan.model import Plan
from trustygen.compiler.targets import Version
from trustygen.findings import Code, Finding

NODE_AFFINITY = Code(
    "node-affinity",
    cause="A static pod selects labels that its machine lacks, so kubelet refuses it with the reason NodeAffinity.",
    cure="Give the pool the label, or limit the pod with `roles` and `pools` in place of a selector.",
)

_REQUIRED = ("spec", "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
_FROM_A_CLOUD_PROVIDER = r"(topology|failure-domain\.beta)\.kubernetes\.io/.*|(node|beta)\.kubernetes\.io/instance-type"
_VALUES_TAKEN = {"In": "some", "NotIn": "some", "Exists": "no", "DoesNotExist": "no", "Gt": "one", "Lt": "one"}


class _Machine(NamedTuple):
    labels: dict[str, str]
    has_cloud_provider: bool

    def meets(self, rule: Object) -> bool | None:
        """Whether the machine's labels satisfy one requirement. None if that is known only at run time."""
        key, operator, values = rule.get("key", ""), rule["operator"], rule.get("values", [])
        if key in ("kubernetes.io/hostname", "metadata.name") and key not in self.labels:
            return {"Exists": True, "DoesNotExist": False}.get(operator)
        if self.has_cloud_provider and re.fullmatch(_FROM_A_CLOUD_PROVIDER, key):
            return None
        value = self.labels.get(key)
        if operator in ("Gt", "Lt"):
            if value is None or not all(re.fullmatch(r"[+-]?[0-9]{1,19}", text) for text in (value, values[0])):
                return False
            return int(value) > int(values[0]) if operator == "Gt" else int(value) < int(values[0])
        found = value in values if operator.endswith("In") else value is not None
        return found == (operator in ("In", "Exists"))

    def meets_all(self, rules: list[Object]) -> bool | None:
        results = {self.meets(rule) for rule in rules}
        return False if False in results or not rules else None if None in results else True


def check_affinity(plan: Plan, kubernetes: Version, candidate: Candidate) -> Iterator[Finding]:
    selector = candidate.spec.get("nodeSelector", {})
    required = candidate.spec.get("affinity", {}).get("nodeAffinity", {}).get(_REQUIRED[-1])
    origin = candidate.pod.document.origin
    # Each demand is met by any one of its terms, and a term by all of its rules.
    demands = [
        (origin("spec", "nodeSelector", key), [[{"key": key, "operator": "In", "values": [value]}]])
        for key, value in selector.items()
    ]
    if required is not None:
        terms = required.get("nodeSelectorTerms", [])
        if mistakes := list(_validate_terms(candidate, terms)):
            yield from mistakes
            return
        rules = [term.get("matchExpressions", []) + term.get("matchFields", []) for term in terms]
        only_rule = (0, "matchExpressions", 0) if [len(term) for term in rules] == [1] else ()
        demands.append((origin(*_REQUIRED, "nodeSelectorTerms", *only_rule), rules))
    refusal = reason("NodeAffinity", kubernetes)
    for place, terms in demands:
        machine = _machine(plan, kubernetes)
        results = {machine.meets_all(term) for term in terms}
        if True in results:
            continue
        wish = " or ".join(" and ".join(map(_in_words, term)) or "an empty term" for term in terms)
        where = "the master" if plan.group.is_master else f"the pool {plan.pool}"
        if None in results:
            message = f"{refusal}: {candidate.name} needs {wish}, which only a running machine can tell"
            yield NODE_AFFINITY.warning(message, place, "kubelet refuses the pod on every other machine")
        else:
            has = ", ".join(f"{key}={value}" for key, value in sorted(plan.labels.items())) or "no labels"
            message = f"{refusal}: kubelet would refuse {candidate.name} on {where}, because it needs {wish}"
            yield NODE_AFFINITY.error(message, place, f"{where} has {has}; `roles` and `pools` choose a pod's machines")


def _machine(plan: Plan, kubernetes: Version) -> _Machine:
    kubelet = plan.daemons["kubelet"]
    prefixes = ("beta.", "") if kubernetes.has_stable_node_labels else ("beta.",)
    own = {f"{p}kubernetes.io/{key}": value for p in prefixes for key, value in (("os", "linux"), ("arch", "amd64"))}
    return _Machine(own | (pairs(kubelet, "node-labels", "") or {}), any(kubelet.flags.get("cloud-provider", ())))


def _validate_terms(candidate: Candidate, terms: list[Object]) -> Iterator[Finding]:
    origin = candidate.pod.document.origin
    if not terms:
        yield INVALID_POD.error("a required node affinity needs nodeSelectorTerms", origin(*_REQUIRED))
    for number, term in enumerate(terms):
        for kind, rules in term.items():
            for index, rule in enumerate(rules):
                place = origin(*_REQUIRED, "nodeSelectorTerms", number, kind, index, "operator")
                operator, count = rule.get("operator", ""), len(rule.get("values", ()))
                if operator not in _VALUES_TAKEN:
                    yield INVALID_POD.error(f"operator must be {' or '.join(_VALUES_TAKEN)}, not {operator!r}", place)
                elif not {"some": count > 0, "no": count == 0, "one": count == 1}[_VALUES_TAKEN[operator]]:
                    yield INVALID_POD.error(f"the operator {operator} takes {_VALUES_TAKEN[operator]} value", place)


def _in_words(rule: Object) -> str:
    key, values = rule.get("key"), rule.get("values", [])
    if rule["operator"] == "In" and len(values) == 1:
        return f"{key}={values[0]}"
    return f"{key} {rule['operator']}" + (f" ({', '.join(values)})" if values else "")
