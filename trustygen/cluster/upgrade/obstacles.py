"""What a running cluster holds that a step would break, or that would hold the step up. It only reads the API."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import PurePosixPath

from trustygen.cluster.fleet.drain import BUDGET_BLOCKS_DRAIN, bare_pod_losses, is_bare, must_move, name_of
from trustygen.cluster.kube.client import Json, KubeClient
from trustygen.cluster.kube.selectors import selector_query
from trustygen.compiler.nested import list_at, value_at
from trustygen.compiler.plan.apis import served_kinds
from trustygen.compiler.targets import Version
from trustygen.findings import Code, Finding
from trustygen.wording import abridged, counted

API_STILL_CALLED = Code(
    "api-still-called",
    cause="Since the API server started, a client has called an API that a step of the upgrade removes.",
    cure="Update that client. An audit log names it, under the annotation k8s.io/removed-release.",
)
OBJECTS_NOT_SERVED = Code(
    "objects-not-served",
    cause="The cluster holds objects of a kind that a step removes. They would have no effect, and stay for good.",
    cure="Replace them, as PodSecurityPolicies by Pod Security admission, and delete them; or waive the finding.",
)
POD_NEEDS_DOCKER = Code(
    "pod-needs-docker",
    cause="A pod mounts Docker's socket or its folder, which a machine with containerd does not have.",
    cure="Move it to containerd's socket or to /var/log/pods. Waive the finding if it can do without.",
)
POD_NEEDS_CGROUP_V1 = Code(
    "pod-needs-cgroup-v1",
    cause="A pod mounts a controller's folder of cgroup v1, and the systemd targets boot with v2.",
    cure="Take a release that knows cgroup v2, and mount /sys/fs/cgroup itself; or waive the finding.",
)

_SHOWN = 5
_METRIC = re.compile(r"(?m)^apiserver_requested_deprecated_apis\{(.*)\} 1$")
_OF_DOCKER = re.compile(r"(/var)?/run/(docker(shim)?\.sock|docker(/.*)?)|/var/lib/docker(/.*)?")
_OF_CGROUP_V1 = re.compile(
    r"/sys/fs/cgroup/(blkio|cpu|cpuacct|cpuset|devices|freezer|hugetlb|memory|net_cls|net_prio|perf_event|pids|systemd)"
    r"([,/].*)?"
)
_OUR_BUDGET = "kube-system/trustygen-coredns"  # a drain gets past it


class Inspection:
    """One look at the cluster, which serves any number of steps. `version` is that of its API server."""

    def __init__(self, kube: KubeClient, version: Version) -> None:
        self._kube, self._version = kube, version

    def removed_apis(self, before: Version, version: Version) -> Iterator[Finding]:
        """Calls of the APIs that `version` removes, and objects that it no longer serves in any API."""
        for labels in self._deprecated_calls:
            if labels.get("removed_release") == version.series and not self._is_preferred(labels):
                api = "/".join(filter(None, (labels["group"], labels["version"])))
                message = f"a client still calls {labels['resource']} in {api}, which {version.series} removes"
                yield API_STILL_CALLED.warning(message, hint=API_STILL_CALLED.cure)
        staying = {kind for _, kind in served_kinds(version)}
        for api, kind in sorted(served_kinds(before)):
            if kind not in staying and (names := self._objects(api, kind)):
                message = f"{version.series} serves no {kind}, and the cluster has {abridged(names, _SHOWN)}"
                yield OBJECTS_NOT_SERVED.error(message, hint=OBJECTS_NOT_SERVED.cure)

    def needing_docker(self, machines: Collection[str]) -> Iterator[Finding]:
        return self._mounting(_OF_DOCKER, POD_NEEDS_DOCKER, "containerd", machines)

    def needing_cgroup_v1(self, machines: Collection[str]) -> Iterator[Finding]:
        return self._mounting(_OF_CGROUP_V1, POD_NEEDS_CGROUP_V1, "cgroup v2", machines)

    def against_drains(self, machines: Collection[str]) -> Iterator[Finding]:
        """What draining these machines would wait for in vain, or end for good."""
        leaving = {name_of(pod): pod for pod in self._pods_on(machines) if must_move(pod)}
        if not leaving:
            return
        yield from bare_pod_losses(sorted(name for name, pod in leaving.items() if is_bare(pod)))
        # The API evicts a pod that has not started whatever its budget says.
        guarded = {name for name, pod in leaving.items() if value_at(pod, "status", "phase") != "Pending"}
        first_budget: dict[str, str] = {}
        for budget, pods in self._budgets:
            name, covered = name_of(budget), sorted(guarded.intersection(pods))
            if shared := next((pod for pod in covered if pod in first_budget), None):
                message = f"the pod {shared} has two budgets, {first_budget[shared]} and {name}, and cannot be evicted"
                yield BUDGET_BLOCKS_DRAIN.error(message, hint="delete one of them")
            first_budget = dict.fromkeys(covered, name) | first_budget
            if covered and name != _OUR_BUDGET:
                yield from _check_budget(budget, len(pods))

    @cached_property
    def _deprecated_calls(self) -> list[dict[str, str]]:
        rows = _METRIC.findall(self._kube.text("/metrics"))
        return [dict(re.findall(r'(\w+)="([^"]*)"', row)) for row in rows]

    def _is_preferred(self, labels: dict[str, str]) -> bool:
        """Whether discovery offers the resource in this version first. Kubernetes' own controllers then watch it."""
        for version in list_at(self._kube.find(f"/apis/{labels['group']}"), "versions") if labels["group"] else ():
            if any(resource["name"] == labels["resource"] for resource in self._resources(version["groupVersion"])):
                return bool(version["version"] == labels["version"])
        return False

    def _resources(self, api: str) -> list[Json]:
        return list_at(self._kube.find(f"/apis/{api}"), "resources")

    def _objects(self, api: str, kind: str) -> list[str]:
        plurals = (each["name"] for each in self._resources(api) if each["kind"] == kind and "/" not in each["name"])
        return sorted(item["metadata"]["name"] for name in plurals for item in self._kube.items(f"/apis/{api}/{name}"))

    @cached_property
    def _pods(self) -> list[Json]:
        return list(self._kube.items("/api/v1/pods", fieldSelector="status.phase!=Succeeded,status.phase!=Failed"))

    def _pods_on(self, machines: Collection[str]) -> Iterator[Json]:
        return (pod for pod in self._pods if pod["spec"].get("nodeName") in machines)

    def _mounting(self, paths: re.Pattern[str], code: Code, new: str, machines: Collection[str]) -> Iterator[Finding]:
        """One finding for each owner and path, as a DaemonSet has a pod on every node."""
        pods: dict[tuple[str, str], int] = {}
        for pod in self._pods_on(machines):
            for volume in list_at(pod, "spec", "volumes"):
                if paths.fullmatch(path := str(PurePosixPath(value_at(volume, "hostPath", "path", default="")))):
                    pods[_owner(pod), path] = pods.get((_owner(pod), path), 0) + 1
        for (owner, path), count in sorted(pods.items()):
            message = f"{owner} mounts {path} in {counted(count, 'pod')}, and a machine with {new} lacks it"
            # Log collectors mount this folder beside /var/log, and find it empty with no harm.
            report = code.warning if path == "/var/lib/docker/containers" else code.error
            yield report(message, hint=code.cure)

    @cached_property
    def _budgets(self) -> list[tuple[Json, list[str]]]:
        """Each budget, with the pods that it covers."""
        api, alive = "policy/v1" if self._version.has_policy_v1 else "policy/v1beta1", set(map(name_of, self._pods))
        found = []
        for budget in self._kube.items(f"/apis/{api}/poddisruptionbudgets"):
            selector = value_at(budget, "spec", "selector")
            if selector or (selector is not None and self._version.has_policy_v1):  # in v1, an empty one takes all
                path = f"/api/v1/namespaces/{budget['metadata']['namespace']}/pods"
                pods = map(name_of, self._kube.items(path, labelSelector=selector_query(selector)))
                found.append((budget, [name for name in pods if name in alive]))
        return found


def _check_budget(budget: Json, pods: int) -> Iterator[Finding]:
    name, spec, status = name_of(budget), budget["spec"], budget.get("status", {})
    expected = status.get("expectedPods") or pods
    if "maxUnavailable" in spec:
        may_go = _scaled(spec["maxUnavailable"], expected)
    else:
        may_go = expected - _scaled(spec.get("minAvailable", 0), expected)
    if may_go <= 0:
        message = f"the budget {name} allows no eviction, even with its {counted(expected, 'pod')} healthy"
        yield BUDGET_BLOCKS_DRAIN.error(message, hint=BUDGET_BLOCKS_DRAIN.cure)
    elif status.get("expectedPods") and not status.get("disruptionsAllowed"):
        message = (
            f"the budget {name} allows no eviction now: {status.get('currentHealthy', 0)} of {expected} are healthy"
        )
        yield BUDGET_BLOCKS_DRAIN.warning(message, hint="a drain waits for them, until --timeout")


def _scaled(amount: int | str, total: int) -> int:
    """A budget's number of pods. Kubernetes rounds a percentage up."""
    return amount if isinstance(amount, int) else -(-int(amount.removesuffix("%")) * total // 100)


def _owner(pod: Json) -> str:
    owners = (owner for owner in list_at(pod, "metadata", "ownerReferences") if owner.get("controller"))
    owner = next((owner for owner in owners if owner["kind"] != "Node"), None)
    return f"{owner['kind']} {pod['metadata']['namespace']}/{owner['name']}" if owner else f"Pod {name_of(pod)}"
