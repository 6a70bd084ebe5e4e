"""Reports pods that are never made or fit nowhere, in the words of the API server and the scheduler."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from trustygen.compiler.nested import KeyPath, list_at, texts_in, value_at
from trustygen.compiler.plan.addon_objects import AddonObject, containers_at, tolerates
from trustygen.compiler.plan.model import Plan
from trustygen.compiler.plan.reservations import amount_of
from trustygen.compiler.spec.groups import Group
from trustygen.findings import Code, Origin
from trustygen.lab.deep.failure import tidy
from trustygen.lab.deep.live import LiveCluster, misplaced, path_of
from trustygen.lab.deep.nodes import Node, allocatable
from trustygen.lab.deep.settling import PODS, Outcome, delete_pod, settle
from trustygen.lab.deep.workloads import Workload, key_of, refusal_in

POD_NOT_MADE = Code(
    "pod-not-made",
    cause="The API server takes a workload, but its pods are refused or no controller makes them, so nothing runs.",
    cure="The message has the server's words. Mend the pod, or the policy or quota that refuses it.",
)
POD_NOT_PLACED = Code(
    "pod-not-placed",
    cause="On Nodes with the spec's sizes, labels and taints, the real scheduler finds no place for a pod.",
    cure="The message has its words. Mend the pod, or the pool. If nodes get the label in another way, waive it.",
)

_POLICY_KINDS = ("ResourceQuota", "LimitRange", "ValidatingAdmissionPolicyBinding", "MutatingAdmissionPolicyBinding")
# The words for a missing object, with the field of the pod that names it and the resource.
_MISSING = (
    (r'serviceaccount "([^"]+)" not found', "serviceAccountName", "ServiceAccount", "/serviceaccounts"),
    (r"no PriorityClass with name (\S+)", "priorityClassName", "PriorityClass", "scheduling.k8s.io/priorityclasses"),
    (r'RuntimeClass "([^"]+)" not found', "runtimeClassName", "RuntimeClass", "node.k8s.io/runtimeclasses"),
)
# The scheduler's words, and the fields of a pod that they are about. The first that it has is blamed.
_FIELDS = (
    ("(?i)volume", ("volumes",)),
    ("pod (anti-)?affinity", ("affinity",)),
    ("topology spread", ("topologySpreadConstraints",)),
    ("node affinity|node selector", ("nodeSelector", "affinity")),
)
_OF_PODS = re.compile(r"(count/)?pods|cpu|memory|(requests|limits)\.(?!storage$).*")
_OTHER_NODES = re.compile("NodeAffinity|node affinity|node selector|taint")


def hold_cron_jobs(live: LiveCluster) -> None:
    """Take their controller's rights, as a Job that fell due would take the room of the pods that are judged."""
    bindings = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings"
    live.api.request(f"{bindings}/system:controller:cronjob-controller", "DELETE")


def put_quotas_first(live: LiveCluster) -> None:
    """Put the limits on pods in force before any pod is made. Otherwise a race would decide which pods slip past."""
    for declared in live.declared("", "LimitRange", "ResourceQuota"):
        spec = value_at(declared.data, "spec")
        if isinstance(hard := value_at(spec, "hard"), dict):
            spec = {**spec, "hard": {name: hard[name] for name in hard if _OF_PODS.fullmatch(str(name))}}
        body = {"metadata": {"name": declared.name}, "spec": spec}
        live.api.request(path_of(declared).rpartition("/")[0], "POST", body)
    for _ in live.polls() if live.declared("", "ResourceQuota") else ():
        quotas = [quota for quota in live.items("/api/v1/resourcequotas") if quota["spec"].get("hard")]
        if all(value_at(quota, "status", "used") for quota in quotas):
            live.wait(0.4)
            return


class Placement:
    def __init__(self, live: LiveCluster, nodes: Mapping[str, Node], plans: Mapping[Group, Plan]) -> None:
        self._live, self._nodes, self._plans, self._notes = live, nodes, plans, live.notes
        self._policies = [each for each in live.objects if each.kind in _POLICY_KINDS]

    def judge(self, workloads: Sequence[Workload]) -> list[Workload]:
        """Returns the workloads whose pods all run."""
        scheduled = [workload for workload in workloads if self._is_for_our_scheduler(workload)]
        steady = [workload for workload in scheduled if workload.kind != "CronJob"]
        self._make_again(steady)
        outcomes = settle(self._live, steady)
        for workload, outcome in outcomes.items():
            self._report(workload, outcome, outcomes)
        for workload in scheduled:
            if workload.kind == "CronJob" and workload.wanted:
                self._report(workload, self._run_once(workload), outcomes)
        self._check_first_pods(workloads)
        return [workload for workload, outcome in outcomes.items() if outcome.is_complete]

    def _is_for_our_scheduler(self, workload: Workload) -> bool:
        is_ours = workload.spec["schedulerName"] == "default-scheduler" and not workload.spec.get("schedulingGates")
        if not is_ours:
            self._notes.skip(f"the pods of {workload}", "they wait for another scheduler, or at a gate")
        return is_ours

    def _make_again(self, workloads: Sequence[Workload]) -> None:
        """Delete the pods that may have slipped in before a policy, as a drain would. Ours came before all."""
        live = self._live
        has_policies = any(policy.kind.endswith("Binding") for policy in self._policies)
        if has_policies:
            live.wait(1.5)
        replaceable = (each for each in workloads if each.kind not in ("Pod", "Job"))
        keys = {each.key for each in replaceable if has_policies or not each.declared.addon.user}
        for pod in live.items(PODS):
            if key_of(pod) in keys:
                delete_pod(live, pod)

    def _run_once(self, cron_job: Workload) -> Outcome:
        reply = cron_job.make_pod(self._live, dry_run=False)
        if not reply.ok:
            return Outcome(1, 0, (), refusal_in(reply))
        outcome = settle(self._live, [cron_job])[cron_job]
        delete_pod(self._live, reply.data)
        return outcome

    def _report(self, workload: Workload, outcome: Outcome, all_outcomes: Mapping[Workload, Outcome]) -> None:
        if outcome.is_complete:
            return
        cluster = self._live.cluster
        controllers = cluster.components["kube-controller-manager"].flags.get("controllers", ())
        if outcome.unplaced and workload.kind != "DaemonSet" and self._has_used_up_a_sample(all_outcomes):
            self._notes.skip(f"the pods of {workload}", "they need more nodes than the deep check makes")
        elif outcome.unplaced:
            self._unplaced(workload, outcome)
        elif words := outcome.refusal or tidy(outcome.complaint):
            self._refused(workload, outcome, words)
        elif not outcome.made and any(name.startswith("-") for name in ",".join(controllers).split(",")):
            origin = cluster.origin("components", "kube-controller-manager", "flags", "controllers")
            self._notes.add(POD_NOT_MADE.error(f"with --controllers, nothing makes the pods of {workload}", origin))
        else:
            self._notes.skip(f"the pods of {workload}", "they were not all made and placed in time")

    def _has_used_up_a_sample(self, outcomes: Mapping[Workload, Outcome]) -> bool:
        """Whether a pool that has more machines than Nodes here has no empty Node left."""
        used = {node for each, outcome in outcomes.items() if each.kind != "DaemonSet" for node in outcome.nodes}
        samples = [node for node in self._nodes.values() if node.is_sample]
        return bool({node.group for node in samples} - {node.group for node in samples if node.name not in used})

    def _refused(self, workload: Workload, outcome: Outcome, words: str) -> None:
        live = self._live
        for pattern, field, kind, resource in _MISSING:
            if match := re.search(pattern, words):
                namespace = workload.namespace if kind == "ServiceAccount" else ""
                namesake = live.namesake(kind, match[1], namespace)
                if namesake or not live.may_make(resource, namespace, workload.declared):
                    what = f"the {kind} {match[1]}" + (f" in the namespace {namespace}" if namespace else "")
                    live.lacks(
                        workload, what, workload.origin(field), misplaced(namesake) or "until then it has no pod"
                    )
                return
        policy = self._policy_behind(workload, words)
        if live.is_ours(workload.declared):
            subject, origin, hint = f"trustygen's {workload}", policy, f"exempt the namespace {workload.namespace}"
        else:
            subject, origin, hint = str(workload), workload.origin(), f"see {policy}" if policy else ""
        share = f"only {outcome.made} of its {outcome.wanted} pods" if outcome.made and outcome.wanted else "no pod"
        # A webhook that is served may mend the pod first.
        mutators = live.declared("admissionregistration.k8s.io", "MutatingWebhookConfiguration")
        rules = {text for each in mutators for path, text in texts_in(each.data) if "resources" in path}
        may_be_mended = "PodSecurity" not in words and not rules.isdisjoint(("pods", "*", "*/*"))
        is_sure = outcome.refusal and not outcome.made and not may_be_mended
        report = POD_NOT_MADE.error if is_sure else POD_NOT_MADE.warning
        self._notes.add(report(f"{subject} gets {share}: {words}", origin, hint or None))

    def _policy_behind(self, workload: Workload, words: str) -> Origin | None:
        """The object or flag that most likely refused the pod."""

        def is_meant(policy: AddonObject) -> bool:
            if policy.kind.endswith("Binding"):
                return f"binding '{policy.name}'" in words
            sign = f"quota: {policy.name}" if policy.kind == "ResourceQuota" else r" per (Container|Pod)| limit"
            return policy.namespace == workload.namespace and re.search(sign, words) is not None

        for policy in sorted(filter(is_meant, self._policies), key=lambda policy: policy.kind == "LimitRange"):
            return policy.origin()
        for namespace in self._live.declared("", "Namespace"):
            label = ("metadata", "labels", "pod-security.kubernetes.io/enforce")
            if namespace.name == workload.namespace and "PodSecurity" in words and value_at(namespace.data, *label):
                return namespace.origin(*label)
        flags = ("admission-control-config-file", "enable-admission-plugins")
        return _first(*(self._live.cluster.origin("components", "kube-apiserver", "flags", flag) for flag in flags))

    def _unplaced(self, workload: Workload, outcome: Outcome) -> None:
        # The counts are of our Nodes, and so would mislead.
        listing = re.sub(r"^0/\d+ nodes are available: |\.? (no new claims|preemption:).*|\.$", "", outcome.unplaced)
        reasons = sorted(re.split(r"(?:^|, )\d+ ", listing), key=lambda reason: "taint" in reason)
        words = tidy("; ".join(r for r in reasons if r and not (outcome.waiting_for and _OTHER_NODES.search(r))))
        nodes = [self._nodes[name] for name in outcome.waiting_for if name in self._nodes]
        if nodes:
            problem = f"does not fit on {' or '.join(dict.fromkeys(node.owner for node in nodes))}"
        elif outcome.nodes:
            problem = f"has room for only {len(outcome.nodes)} of its {outcome.wanted} pods"
        else:
            problem = "fits on no machine"
        short = re.search(r"Insufficient ([^\s;]+)", words)
        hint = self._room(short[1], nodes or list(self._nodes.values())) if short else None
        if not self._live.is_ours(workload.declared):
            origin = workload.origin(*_field_behind(workload, words, short[1] if short else ""))
            self._notes.add(POD_NOT_PLACED.warning(f"{workload} {problem}: {words}", origin, hint))
            return
        cluster, message = self._live.cluster, f"trustygen's {workload} {problem}: {words}"
        request = cluster.origin("components", "coredns", f"{short[1]}request") if short else None
        if not outcome.nodes:
            elsewhere = (cluster.origin(*path) for path in (("components", "kubelet"), ("pools",), ("master",)))
            self._notes.add(POD_NOT_PLACED.error(message, _first(request, *elsewhere), hint))
        elif asked := request or cluster.origin("components", "coredns", "replicas"):  # else it waits for a machine
            self._notes.add(POD_NOT_PLACED.warning(message, asked, hint))

    def _room(self, resource: str, nodes: Sequence[Node]) -> str | None:
        unit, scale = {"cpu": ("m", 1e-3), "memory": ("Mi", 2**20)}.get(resource, ("", 0))
        rooms = {node.owner: allocatable(self._plans[node.group]).get(resource, 0) for node in nodes}
        listing = ", ".join(f"{room / (scale or 1):.0f}{unit} on {owner}" for owner, room in rooms.items())
        return f"all pods together, static ones too, get {listing}" if scale else None

    def _check_first_pods(self, workloads: Sequence[Workload]) -> None:
        """A new Node has taints that only an add-on's pod lifts, so that pod must tolerate them."""
        cluster = self._live.cluster
        theirs = [workload.spec for workload in workloads if not self._live.is_ours(workload.declared)]
        if not theirs or self._live.has_remote_addons or cluster.pods or cluster.jobs:
            return
        taints = {}
        if cluster.network.cni == "none":
            taints["node.kubernetes.io/not-ready", ""] = "network add-on", cluster.origin("network", "cni")
            theirs = [spec for spec in theirs if spec.get("hostNetwork")]
        if cluster.cloud_provider == "external":
            uninitialized = "node.cloudprovider.kubernetes.io/uninitialized", "true"
            taints[uninitialized] = "cloud controller", cluster.origin("cloud_provider")
        for taint, (lifter, origin) in taints.items():
            if not any(tolerates(spec, *taint) for spec in theirs):
                where = " on the host's network" if cluster.network.cni == "none" else ""
                message = f"every node has the taint {taint[0]} until the {lifter} runs, and no pod{where} tolerates it"
                self._notes.add(POD_NOT_PLACED.warning(message, origin, f"add the {lifter}, with that toleration"))


def _field_behind(workload: Workload, words: str, resource: str) -> KeyPath:
    """The field of the pod that the scheduler's words are about."""
    containers = containers_at(value_at(workload.declared.data, *workload.declared.pod_template or (), "spec"))
    requests = [
        (side == "requests", amount_of(amount), (*path, "resources", side, resource))
        for path, container in containers
        for side in ("requests", "limits")
        if (amount := value_at(container, "resources", side, resource))
    ]
    if requests:
        return max(requests, key=lambda request: request[:2])[2]
    for path, container in containers if "free ports" in words else ():
        for index, port in enumerate(list_at(container, "ports")):
            if port.get("hostPort") or workload.spec.get("hostNetwork"):
                return (*path, "ports", index, "hostPort")
    fields = (field for pattern, fields in _FIELDS if re.search(pattern, words) for field in fields)
    return next(((field,) for field in fields if workload.spec.get(field)), ())


def _first(*origins: Origin | None) -> Origin | None:
    return next(filter(None, origins), None)
