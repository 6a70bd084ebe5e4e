"""Checks that kubelet would admit a machine's static pods. Each message starts with kubelet's name for the reason."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from trustygen.compiler.checks.pods.rules import INVALID_POD, Object, containers_of, each
from trustygen.compiler.checks.ports import PORT_IN_USE, Listener, listeners
from trustygen.compiler.plan.daemons import list_setting
from trustygen.compiler.plan.model import Daemon, Plan, Pod
from trustygen.compiler.spec.model import Cluster
from trustygen.compiler.targets import Version
from trustygen.findings import Code, Finding, Origin

NODE_NAME = Code(
    "node-name",
    cause="A static pod sets nodeName. kubelet replaces it with its own name, so the pod runs on every machine.",
    cure="Delete nodeName, and choose the machines with `roles` and `pools`.",
)
POD_NOT_ADMITTED = Code(
    "pod-not-admitted",
    cause="A static pod asks for another operating system, an unsafe sysctl, or a feature that kubelet has turned off.",
    cure="Change the pod, or the setting of kubelet that the hint names.",
)
NODE_AFFINITY = Code(
    "node-affinity",
    cause="A static pod selects labels that its machine lacks, so kubelet refuses it with the reason NodeAffinity.",
    cure="Give the pool the label, or limit the pod with `roles` and `pools` in place of a selector.",
)
NODE_PORTS = Code(
    "node-ports",
    cause="Two static pods of a machine want the same host port, so kubelet refuses one with the reason NodePorts.",
    cure="Change one of the ports, or put the pods on different pools.",
)

_PREDICATES = {"NodeAffinity": "MatchNodeSelector", "NodePorts": "PodFitsHostPorts"}

# By the minor from which kubelet allows each without being told to.
_SAFE_SYSCTLS = {
    "kernel.shm_rmid_forced": 0,
    "net.ipv4.ip_local_port_range": 0,
    "net.ipv4.tcp_syncookies": 0,
    "net.ipv4.ping_group_range": 18,
    "net.ipv4.ip_unprivileged_port_start": 22,
    "net.ipv4.ip_local_reserved_ports": 27,
    **{f"net.ipv4.tcp_{name}": 29 for name in ("fin_timeout", "keepalive_time", "keepalive_intvl", "keepalive_probes")},
    "net.ipv4.tcp_rmem": 32,
    "net.ipv4.tcp_wmem": 32,
}

_REQUIRED = ("spec", "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
_FROM_A_CLOUD_PROVIDER = r"(topology|failure-domain\.beta)\.kubernetes\.io/.*|(node|beta)\.kubernetes\.io/instance-type"
_VALUES_TAKEN = {"In": "some", "NotIn": "some", "Exists": "no", "DoesNotExist": "no", "Gt": "one", "Lt": "one"}

_ANY_ADDRESS = "0.0.0.0"


class Candidate(NamedTuple):
    """A well-formed static pod."""

    pod: Pod
    data: Object

    @property
    def name(self) -> str:
        metadata = self.data["metadata"]
        return f"{metadata.get('namespace') or 'default'}/{metadata['name']}"

    @property
    def spec(self) -> Object:
        spec: Object = self.data["spec"]
        return spec


def reason(name: str, kubernetes: Version) -> str:
    """kubelet's name for a rejection, followed by the predicate's name in versions that log that."""
    return f"{name} ({_PREDICATES[name]})" if kubernetes.names_scheduler_predicates else name


def gate(kubelet: Daemon, name: str, *, default: bool) -> bool:
    """Whether a feature gate is on: by the flag, else by the configuration file, else by default."""
    for flag in ("feature-gates", ""):
        if (value := (kubelet.pairs(flag, "featureGates") or {}).get(name)) is not None:
            return value.lower() in ("1", "t", "true")
    return default


def check_admission(cluster: Cluster, plan: Plan, candidates: list[Candidate]) -> Iterator[Finding]:
    kubernetes, kubelet = cluster.kubernetes, plan.daemons["kubelet"]
    for candidate in candidates:
        yield from _check_affinity(plan, kubernetes, candidate)
        yield from _check_node_and_os(candidate, kubernetes)
        yield from _check_restarts(candidate, kubelet, kubernetes)
        yield from _check_sysctls(candidate, kubelet, kubernetes)
    yield from _check_ports(candidates, kubernetes, listeners(cluster, plan))


def _check_node_and_os(candidate: Candidate, kubernetes: Version) -> Iterator[Finding]:
    origin = candidate.pod.document.origin
    if node := candidate.spec.get("nodeName"):
        message = f"NodeName: kubelet puts its own name in place of {node}, so {candidate.name} runs on every machine"
        yield NODE_NAME.warning(message, origin("spec", "nodeName"), "choose machines with `roles` and `pools`")
    if (system := candidate.spec.get("os", {}).get("name", "linux")) != "linux":
        message = f"PodOSNotSupported: {candidate.name} is for {system}, but the machines run linux"
        yield POD_NOT_ADMITTED.error(message, origin("spec", "os", "name"))
    label = candidate.data["metadata"].get("labels", {}).get("kubernetes.io/os", "linux")
    if label != "linux" and kubernetes.checks_pod_os:
        message = f"PodOSSelectorNodeLabelDoesNotMatch: {candidate.name} is labelled for {label}, not linux"
        yield POD_NOT_ADMITTED.error(message, origin("metadata", "labels", "kubernetes.io/os"))


def _check_restarts(candidate: Candidate, kubelet: Daemon, kubernetes: Version) -> Iterator[Finding]:
    for path, container in containers_of(candidate.spec):
        if not (policy := container.get("restartPolicy")):
            continue
        origin = candidate.pod.document.origin(*path, "restartPolicy")
        if (path[1], policy) == ("initContainers", "Always"):
            if not gate(kubelet, "SidecarContainers", default=kubernetes.enables_sidecars):
                message = (
                    f"InitContainerRestartPolicyForbidden: an init container of {candidate.name} has restartPolicy"
                )
                yield POD_NOT_ADMITTED.error(message, origin, "turn on kubelet's feature gate SidecarContainers")
        elif not gate(kubelet, "ContainerRestartRules", default=kubernetes.enables_container_restart_rules):
            message = "a container's restartPolicy can only be Always, and only on an init container"
            yield INVALID_POD.error(message, origin, "others need the feature gate ContainerRestartRules")


def _check_sysctls(candidate: Candidate, kubelet: Daemon, kubernetes: Version) -> Iterator[Finding]:
    context = candidate.spec.get("securityContext", {})
    for path, sysctl in each(context, ("spec", "securityContext"), "sysctls"):
        name, origin = sysctl.get("name", "").replace("/", "."), candidate.pod.document.origin(*path, "name")
        allowed = list_setting(kubelet, "allowed-unsafe-sysctls", "allowedUnsafeSysctls")
        if name.startswith("net.") and candidate.spec.get("hostNetwork"):
            yield POD_NOT_ADMITTED.error(f"SysctlForbidden: with hostNetwork, a pod may not set {name}", origin)
        elif kubernetes.minor < _SAFE_SYSCTLS.get(name, math.inf) and not any(
            name.startswith(pattern[:-1]) if pattern.endswith("*") else name == pattern for pattern in allowed
        ):
            report = POD_NOT_ADMITTED.error if kubernetes.has_known_safe_sysctls else POD_NOT_ADMITTED.warning
            message = f"SysctlForbidden: {candidate.name} sets {name}, which is not among kubelet's safe sysctls"
            yield report(message, origin, "list it in kubelet's allowed-unsafe-sysctls")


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


def _check_affinity(plan: Plan, kubernetes: Version, candidate: Candidate) -> Iterator[Finding]:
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
    return _Machine(own | (kubelet.pairs("node-labels", "") or {}), any(kubelet.flags.get("cloud-provider", ())))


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


def _check_ports(candidates: list[Candidate], kubernetes: Version, ours: list[Listener]) -> Iterator[Finding]:
    listening = {(listener.port, "TCP"): listener for listener in ours}
    taken: dict[tuple[int, str], list[tuple[str, Candidate]]] = {}
    for candidate in candidates:
        for port, address, origin in _host_ports(candidate):
            wanted = "host port {}/{}".format(*port)
            if candidate.pod.origin and port in listening:
                yield PORT_IN_USE.warning(f"{candidate.name} wants {wanted}, {listening[port]}", origin)
            holders = taken.setdefault(port, [])
            for other_address, other in holders:
                if other is candidate and address == other_address:
                    yield INVALID_POD.error(f"{candidate.name} lists {wanted} twice", origin)
                elif other is not candidate and _overlap(address, other_address):
                    message = f"{reason('NodePorts', kubernetes)}: {other.name} and {candidate.name} both want {wanted}"
                    yield NODE_PORTS.error(message, origin, "kubelet would refuse one of them")
            holders.append((address, candidate))


def _host_ports(candidate: Candidate) -> Iterator[tuple[tuple[int, str], str, Origin]]:
    """Yield each host port's number and protocol, its address, and its line."""
    for at, container in each(candidate.spec, ("spec",), "containers"):
        for path, port in each(container, at, "ports"):
            key = "containerPort" if candidate.spec.get("hostNetwork") and not port.get("hostPort") else "hostPort"
            if number := port.get(key):
                origin = candidate.pod.document.origin(*path, key)
                yield (number, port.get("protocol") or "TCP"), port.get("hostIP", ""), origin


def _overlap(first: str, second: str) -> bool:
    return first == second or not {first, second}.isdisjoint(("", _ANY_ADDRESS))
