"""Puts the add-ons' webhooks in place with no pod to serve them, as at a first boot, and tries what must still work."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from trustygen.agent.nodes.node import LEASES, NODES
from trustygen.compiler import layout
from trustygen.compiler.nested import list_at, value_at
from trustygen.compiler.plan.addon_objects import AddonObject
from trustygen.findings import Code
from trustygen.lab.deep.failure import tidy
from trustygen.lab.deep.live import Json, LiveCluster, path_of, pod_path
from trustygen.lab.deep.nodes import lease
from trustygen.lab.deep.objects import WEBHOOK_PATHS
from trustygen.lab.deep.web import Reply
from trustygen.lab.deep.workloads import Workload

LOCKS_CLUSTER_OUT = Code(
    "locks-cluster-out",
    cause="An admission webhook or policy refuses what its own pods or the cluster need in order to start. A webhook "
    "that fails closed does so whenever no pod serves it, as at the first boot or after the loss of its node.",
    cure="Leave its own namespace, kube-system and kube-node-lease out with namespaceSelector, and nodes out of its "
    "rules. Or set failurePolicy: Ignore.",
)

_GROUP = "admissionregistration.k8s.io"
_UNSERVED = re.compile(r'failed calling (?:admission )?webhook "([^"]+)"')
_DENIED = re.compile(r"ValidatingAdmissionPolicy '([^']+)'.*")
_LEADER_LEASE = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kube-controller-manager"
_NOT_READY = "a new node keeps its taint not-ready"

Server = tuple[str, str]  # the namespace and the name of a Service


class Hook(NamedTuple):
    """A webhook that fails closed."""

    configuration: AddonObject
    number: int
    live: Json

    @property
    def server(self) -> Server:
        service = self.live["clientConfig"]["service"]
        return service["namespace"], service["name"]


Blocked = dict[str | Workload, str]  # what fails, in words or as the workload that gets no pod; and by which webhook


class WebhookJudge:
    """Makes real objects, since a dry run passes over some webhooks. So it comes last, with no controller left."""

    def __init__(
        self, live: LiveCluster, workloads: Sequence[Workload], stored: Mapping[tuple[str, str], Json]
    ) -> None:
        """`stored` has each configuration as the server had it, by kind and name."""
        self._live, self._numbers = live, itertools.count(1)
        self._hooks: dict[Server, list[Hook]] = defaultdict(list)
        self._serving: dict[Server, list[Workload]] = {}
        for declared in live.declared(_GROUP, *WEBHOOK_PATHS):
            for number, each in enumerate(list_at(stored.get((declared.kind, declared.name)), "webhooks")):
                if each["failurePolicy"] == "Fail" and "service" in each["clientConfig"]:
                    hook = Hook(declared, number, each)
                    self._hooks[hook.server].append(hook)
        for namespace, name in list(self._hooks):
            service = live.api.request(f"/api/v1/namespaces/{namespace}/services/{name}")
            selector = value_at(service.data, "spec", "selector")
            self._serving[namespace, name] = [w for w in workloads if selector and w.is_selected(namespace, selector)]
            if service.ok and not selector:  # something outside the cluster serves it
                del self._hooks[namespace, name]
        self._dns = [workload for workload in workloads if live.is_ours(workload.declared)]
        on_hosts = [each for each in workloads if each.kind == "DaemonSet" and each.spec.get("hostNetwork")]
        self._network = on_hosts if live.cluster.network.cni == "none" else []

    def judge(self) -> None:
        self._judge_policies()
        everything = [hook for hooks in self._hooks.values() for hook in hooks]
        if not everything or not (together := self._blocked_by(everything)):
            return
        # Only the first refusal shows, so each server is also tried alone.
        is_alone = len(self._hooks) == 1
        blocked = {server: together if is_alone else self._blocked_by(hooks) for server, hooks in self._hooks.items()}
        for server in blocked:
            self._report(server, blocked)

    def _judge_policies(self) -> None:
        policies = {each.name: each for each in self._live.declared(_GROUP, "ValidatingAdmissionPolicy")}
        for failure, reply in self._node_requests() if policies else ():
            if (match := _DENIED.search(reply.message)) and (policy := policies.pop(match[1], None)):
                self._live.notes.add(LOCKS_CLUSTER_OUT.error(f"{failure}: {tidy(match[0])}", policy.origin()))

    def _blocked_by(self, hooks: Sequence[Hook]) -> Blocked:
        api = self._live.api
        for path in WEBHOOK_PATHS.values():
            api.request(path, "DELETE")
        for number, hook in enumerate(hooks):
            body = {"metadata": {"name": f"trial-{number}"}, "webhooks": [{**hook.live, "sideEffects": "None"}]}
            api.request(WEBHOOK_PATHS[hook.configuration.kind], "POST", body)
        self._live.wait(0.4)
        first = min(self._live.objects.index(hook.configuration) for hook in hooks)
        requests: list[tuple[str | Workload, Reply]] = [*self._node_requests()]
        for workload in dict.fromkeys(itertools.chain(*self._serving.values(), self._dns, self._network)):
            comes_later = self._live.objects.index(workload.declared) > first
            requests += ((workload, reply) for reply in self._pod_requests(workload, comes_later=comes_later))
        names = {hook.live["name"] for hook in hooks}
        matches = ((what, _UNSERVED.search(reply.message)) for what, reply in requests)
        return {what: match[1] for what, match in matches if match and match[1] in names}

    def _node_requests(self) -> Iterator[tuple[str, Reply]]:
        """What a joining node and the controller manager ask, each with what its refusal would mean."""
        live, name = self._live, f"joining-{next(self._numbers)}"
        kubelet = live.as_user(f"system:node:{name}", "system:nodes")
        labels = {layout.ROLE_LABEL: "node", "kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}
        pool = next(iter(live.cluster.pools.values()), None)
        labels |= {layout.POOL_LABEL: pool.name, **pool.labels} if pool else {}
        yield (
            "no node can join",
            (node := kubelet.request(NODES, "POST", {"metadata": {"name": name, "labels": labels}})),
        )
        if node.ok:
            yield "no node can report its status", kubelet.request(f"{NODES}/{name}/status", "PUT", node.data)
            untainted = {"metadata": {"name": name, "labels": labels}}
            yield _NOT_READY, live.as_controller("node-controller").request(f"{NODES}/{name}", "PUT", untainted)
        own = kubelet.request(LEASES, "POST", lease(name))
        yield "no node can renew its lease", kubelet.request(f"{LEASES}/{name}", "PUT", own.data) if own.ok else own
        if (leader := live.api.request(_LEADER_LEASE)).ok:
            manager = live.as_user("system:kube-controller-manager")
            yield "the controller manager loses its lease", manager.request(_LEADER_LEASE, "PUT", leader.data)

    def _pod_requests(self, workload: Workload, *, comes_later: bool) -> Iterator[Reply]:
        """The steps from a workload to a placed pod. `comes_later`: the master applies it after a webhook."""
        live, suffix = self._live, f"trial-{next(self._numbers)}"
        metadata = {"name": f"{workload.declared.name}-{suffix}", "labels": workload.live["metadata"].get("labels")}
        if comes_later and workload.kind != "Pod":
            collection = path_of(workload.declared).rpartition("/")[0]
            yield live.api.request(collection, "POST", {"metadata": metadata, "spec": workload.live["spec"]})
        if workload.kind == "Deployment":
            spec = {key: workload.live["spec"][key] for key in ("selector", "template")}
            body = {"metadata": {**metadata, "labels": workload.template["metadata"]["labels"]}, "spec": spec}
            collection = f"/apis/apps/v1/namespaces/{workload.namespace}/replicasets"
            yield live.as_controller("deployment-controller").request(collection, "POST", body)
        yield (pod := workload.make_pod(live, suffix, dry_run=False))
        if pod.ok:
            target = {"kind": "Node", "name": live.cluster.masters[0].resource_name}
            binding = {"metadata": {"name": pod.data["metadata"]["name"]}, "target": target}
            yield live.as_user("system:kube-scheduler").request(f"{pod_path(pod.data)}/binding", "POST", binding)

    def _held_up_by(self, server: Server, blocked: Mapping[Server, Blocked]) -> set[Server]:
        """The servers that cannot start before this one, directly or through others."""
        found, pending = set[Server](), [server]
        while pending:
            refused = blocked.get(pending.pop(), {})
            direct = {other for other, pods in self._serving.items() if pods and all(w in refused for w in pods)}
            pending += direct - found
            found |= direct
        return found

    def _report(self, server: Server, blocked: Mapping[Server, Blocked]) -> None:
        refused, own = blocked[server], self._serving[server]
        # Other pods merely wait for the webhook. These are the ones that it waits for in turn.
        awaited = [
            workload
            for other in blocked
            if server in self._held_up_by(other, blocked) and other in self._held_up_by(server, blocked)
            for workload in self._serving[other]
        ]
        if all(each in refused for each in self._network) and not any(each.spec.get("hostNetwork") for each in own):
            awaited += self._network
        for hook in self._hooks[server]:
            mine = [what for what, name in refused.items() if name == hook.live["name"]]
            fatal = [what for what in mine if what in awaited or (isinstance(what, str) and what != _NOT_READY)]
            if shown := fatal or [what for what in mine if what == _NOT_READY or what in self._dns]:
                listing = ", ".join(
                    what if isinstance(what, str) else f"{'its own ' * (what in own)}{what} gets no pod"
                    for what in shown
                )
                message = f"while no pod serves the webhook {hook.live['name']}, {listing}"
                report = LOCKS_CLUSTER_OUT.error if fatal else LOCKS_CLUSTER_OUT.warning
                origin = hook.configuration.origin("webhooks", hook.number)
                self._live.notes.add(report(message, origin, "narrow its rules or its namespaceSelector"))
