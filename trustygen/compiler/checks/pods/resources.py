"""Checks that a machine's static pods fit in the resources that kubelet leaves them."""

from __future__ import annotations

from collections.abc import Iterator
from fractions import Fraction
from math import ceil

from trustygen.compiler.checks.pods.admission import Candidate, gate
from trustygen.compiler.checks.pods.rules import Object, containers_of
from trustygen.compiler.machine_types import LEAST_MEMORY_PER_CPU, Size, machine_size
from trustygen.compiler.plan.model import Daemon, Plan
from trustygen.compiler.plan.reservations import RESERVATIONS, amount_of, withheld
from trustygen.compiler.spec.model import Cluster
from trustygen.compiler.targets import DEFAULT_MAX_PODS
from trustygen.findings import Code, Finding, Origin

POD_DOES_NOT_FIT = Code(
    "pod-does-not-fit",
    cause="A machine's static pods ask for more CPU, memory or pod slots than kubelet has after its reservations."
    " kubelet refuses one; when it finds no pod to preempt, it calls that UnexpectedAdmissionError.",
    cure="Lower the requests or the reservations, or choose a larger machine type.",
)

# kubelet counts MemTotal, which is less than the nominal size by an amount that depends on the kernel.
_LEAST_DETECTED_SHARE = Fraction(92, 100)
_SMALLEST = Size(1, 2**29)


def pod_request(spec: Object, resource: str, *, pod_level: bool = False) -> Fraction:
    """The larger of what runs together in the end, and of each init container with the sidecars before it."""
    sidecars = peak = Fraction(0)
    for container in spec.get("initContainers", ()):
        peak = max(peak, sidecars + _request(container, resource))
        if container.get("restartPolicy") == "Always":
            sidecars += _request(container, resource)
    total = max(peak, sum((_request(container, resource) for container in spec["containers"]), sidecars))
    if pod_level:
        total = spec.get("resources", {}).get("requests", {}).get(resource, total)
    return Fraction(total + spec.get("overhead", {}).get(resource, 0))


def _request(container: Object, resource: str) -> Fraction:
    """A container's request for a resource, which defaults to its limit."""
    resources = container.get("resources", {})
    amount: Fraction = resources.get("requests", {}).get(resource, resources.get("limits", {}).get(resource, 0))
    return amount


def check_resources(cluster: Cluster, plan: Plan, candidates: list[Candidate]) -> Iterator[Finding]:
    kubelet, machine_type = plan.daemons["kubelet"], plan.group.hardware.machine_type
    size = machine_size(machine_type)
    pod_level = gate(kubelet, "PodLevelResources", default=cluster.kubernetes.enables_pod_level_resources)
    for resource in ("cpu", "memory"):
        requests = [(pod_request(c.spec, resource, pod_level=pod_level), c) for c in candidates]
        requests = sorted((request for request in requests if request[0]), key=lambda request: -request[0])
        total = sum(amount for amount, _ in requests)
        nominal, sure = _capacity(size, resource)
        reserved = withheld(kubelet, resource, nominal or sure)
        if not requests or total <= sure - reserved:
            continue
        shares = ", ".join(f"{candidate.name} {_shown(amount, resource)}" for amount, candidate in requests)
        asked = f"OutOf{resource}: static pods request {_shown(total, resource)} of {resource} ({shares})"
        origin, hint = _line_to_blame(cluster, plan, resource, requests)
        if nominal is None:
            message = f"{asked}, and how much {machine_type} has is not known"
            yield POD_DOES_NOT_FIT.warning(message, origin, "waive this if the machine is large enough")
            continue
        left = _shown(max(nominal - reserved, Fraction(0)), resource)
        has = f"{machine_type} has {left}" + (f" after {_shown(reserved, resource)} reserved" if reserved else "")
        if total > nominal - reserved:
            yield POD_DOES_NOT_FIT.error(f"{asked}, but {has}", origin, hint)
        else:
            yield POD_DOES_NOT_FIT.warning(f"{asked}; {has}, less what its kernel keeps", origin, hint)
    yield from _check_count(cluster, kubelet, size, len(candidates))


def _check_count(cluster: Cluster, kubelet: Daemon, size: Size | None, count: int) -> Iterator[Finding]:
    for flag, key, factor in (("max-pods", "maxPods", 1), ("pods-per-core", "podsPerCore", size.cpus if size else 0)):
        given = amount_of(kubelet.setting(flag, (key,), "")) or (DEFAULT_MAX_PODS if key == "maxPods" else 0)
        if 0 < given * factor < count:
            message = f"OutOfpods: a machine has {count} static pods, but kubelet's {flag} allows {given * factor}"
            yield POD_DOES_NOT_FIT.error(message, _kubelet_origin(cluster, flag, key))


def _capacity(size: Size | None, resource: str) -> tuple[int | None, Fraction]:
    """The machine's nominal capacity if it is known, and a lower bound on what kubelet detects."""
    if resource == "cpu":
        return size.cpus if size else None, Fraction((size or _SMALLEST).cpus)
    if size is None:
        return None, Fraction(_SMALLEST.memory or 0)
    return size.memory, (size.memory or size.cpus * LEAST_MEMORY_PER_CPU) * _LEAST_DETECTED_SHARE


def _line_to_blame(
    cluster: Cluster, plan: Plan, resource: str, requests: list[tuple[Fraction, Candidate]]
) -> tuple[Origin | None, str]:
    """The line to blame, and a hint: the user's largest request, else a reservation, else the machine type."""
    for amount, candidate in requests:
        pod = candidate.pod
        origin = cluster.origin("components", pod.component, f"{resource}request") if pod.component else None
        if origin is None and (pod.origin or cluster.manifests):
            path, container = max(containers_of(candidate.spec), key=lambda item: _request(item[1], resource))
            side = "requests" if resource in container.get("resources", {}).get("requests", {}) else "limits"
            origin = pod.document.origin(*path, "resources", side, resource)
        if origin:
            without_unit = resource == "cpu" and amount >= 10 and amount.denominator == 1
            hint = f"{amount} means whole CPUs; did you mean {amount}m?"
            return origin, hint if without_unit else "lower the request, or choose a larger machine_type"
    names = list(RESERVATIONS)
    names.append(("reserved-cpus", "reservedSystemCPUs") if resource == "cpu" else ("eviction-hard", "evictionHard"))
    machine = cluster.origin(*plan.group.spec_path, "machine_type")
    origin = next(filter(None, (_kubelet_origin(cluster, flag, key) for flag, key in names)), machine)
    return origin, "choose a larger machine_type, or lower the requests or kubelet's reservations"


def _kubelet_origin(cluster: Cluster, flag: str, key: str) -> Origin | None:
    kubelet = ("components", "kubelet")
    return cluster.origin(*kubelet, "flags", flag) or cluster.origin(*kubelet, "config", key)


def _shown(amount: Fraction | int, resource: str) -> str:
    if resource == "memory":
        return f"{ceil(amount / Fraction(2**20))}Mi"
    return str(amount) if amount.denominator == 1 else f"{ceil(amount * 1000)}m"
