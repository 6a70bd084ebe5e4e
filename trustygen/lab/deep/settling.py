"""Waits until the real controllers and scheduler are done, and meanwhile plays kubelet and the volume provisioners."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from trustygen.compiler.nested import list_at, value_at
from trustygen.lab.deep.live import Json, LiveCluster, pod_path
from trustygen.lab.deep.objects import MIRROR
from trustygen.lab.deep.waiting import LIMIT
from trustygen.lab.deep.workloads import Key, Workload, key_of, refusal_in

PODS = "/api/v1/pods"

_QUIET_SECONDS = 3  # for which a refusal must stand: controllers and the scheduler try again sooner
_LONGEST = 3 * LIMIT
_CLASSES = "storage.k8s.io/storageclasses"
_FAILED_TO_MAKE = ("FailedCreate", "ReplicaSetCreateError")


class Outcome(NamedTuple):
    """What has become of a workload's pods."""

    wanted: int | None
    made: int
    nodes: tuple[str, ...]  # of each pod that runs
    refusal: str = ""  # why the API server takes no more of them
    complaint: str = ""  # what its controller last said of a claim or a ReplicaSet, which may no longer hold
    unplaced: str = ""  # why the scheduler places no more of them
    waiting_for: tuple[str, ...] = ()  # the nodes at which a DaemonSet's pods are turned away

    @property
    def is_complete(self) -> bool:
        return self.wanted is not None and len(self.nodes) >= self.wanted


def settle(live: LiveCluster, workloads: Sequence[Workload]) -> dict[Workload, Outcome]:
    outcomes: dict[Workload, Outcome] = {}
    changed = 0.0
    for seconds in live.polls(_LONGEST):
        earlier, outcomes = outcomes, _look(live, workloads)
        changed = changed if outcomes == earlier else seconds
        open_ones = [outcome for outcome in outcomes.values() if not outcome.is_complete]
        are_explained = all(outcome.refusal or outcome.unplaced for outcome in open_ones)
        if not open_ones or seconds - changed >= (_QUIET_SECONDS if are_explained else LIMIT / 2):
            break
    return outcomes


def delete_pod(live: LiveCluster, pod: Json) -> None:
    live.api.request(f"{pod_path(pod)}?gracePeriodSeconds=0", "DELETE")


def _look(live: LiveCluster, workloads: Sequence[Workload]) -> dict[Workload, Outcome]:
    pods: dict[Key, list[Json]] = defaultdict(list)
    for pod in live.items(PODS):
        if pod["metadata"].get("deletionTimestamp"):
            delete_pod(live, pod)
        elif MIRROR not in pod["metadata"].get("annotations", {}):
            pods[key_of(pod)].append(_started(live, pod))
    if any(_claims(pod) for owned in pods.values() for pod in owned):
        _provision(live)

    @cache
    def complaints() -> dict[Key, str]:
        events = live.items("/api/v1/events?fieldSelector=type%3DWarning")
        return {_subject(event): event["message"] for event in events if event.get("reason") in _FAILED_TO_MAKE}

    outcomes = {}
    for workload in workloads:
        if workload.wanted is None:
            workload.live = live.read(workload.declared) or workload.live
        own, wanted = pods[workload.key], workload.wanted
        running = sorted(pod["spec"]["nodeName"] for pod in own if pod["status"]["phase"] == "Running")
        outcome = Outcome(wanted, len(own), tuple(running))
        if turned_away := [(words, _only_node(pod)) for pod in own if (words := _why_unplaced(live, pod))]:
            nodes = sorted(node for _, node in turned_away if node)
            outcome = outcome._replace(unplaced=min(turned_away)[0], waiting_for=tuple(nodes))
        elif (wanted is None or len(own) < wanted) and (complaint := complaints().get(workload.key)):
            refusal = refusal_in(workload.make_pod(live, dry_run=True))
            is_of_other = re.search("(?i)create (claim|new replica set)", complaint) and "webhook" not in complaint
            outcome = outcome._replace(refusal=refusal, complaint=complaint if is_of_other else "")
        outcomes[workload] = outcome
    return outcomes


def _subject(event: Json) -> Key:
    about = event["involvedObject"]
    namespace, kind, name = (str(about.get(key)) for key in ("namespace", "kind", "name"))
    return (namespace, "Deployment", name.rpartition("-")[0]) if kind == "ReplicaSet" else (namespace, kind, name)


def _started(live: LiveCluster, pod: Json) -> Json:
    """Report a placed pod as ready, which a StatefulSet's next pod and a disruption budget wait for."""
    if not pod["spec"].get("nodeName") or pod["status"]["phase"] != "Pending":
        return pod
    conditions = [{"type": name, "status": "True"} for name in ("PodScheduled", "Ready")]
    body = {**pod, "status": {**pod["status"], "phase": "Running", "conditions": conditions}}
    reply = live.api.request(f"{pod_path(pod)}/status", "PUT", body)
    return reply.data if reply.ok else pod


def _why_unplaced(live: LiveCluster, pod: Json) -> str:
    conditions = list_at(pod, "status", "conditions")
    words = next((each.get("message", "") for each in conditions if each.get("reason") == "Unschedulable"), "")
    if pod["spec"].get("nodeName") or pod["status"].get("nominatedNodeName"):
        return ""
    if "unbound immediate" in words:
        path = f"/api/v1/namespaces/{pod['metadata']['namespace']}/persistentvolumeclaims"
        claims = [live.api.request(f"{path}/{name}").data for name in _claims(pod)]
        lacking = next((claim for claim in claims if "spec" in claim and not _will_be_bound(live, claim)), None)
        if lacking is None:
            return ""
        wanted = lacking["spec"].get("storageClassName")
        source = f"the StorageClass {wanted}" if wanted else "a default StorageClass"
        return f"its PersistentVolumeClaim {lacking['metadata']['name']} is unbound: nothing in the spec makes {source}"
    return str(words)


def _only_node(pod: Json) -> str:
    """The node for which a DaemonSet made the pod."""
    required = value_at(pod, "spec", "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
    fields = [field for term in list_at(required, "nodeSelectorTerms") for field in list_at(term, "matchFields")]
    return str(fields[0]["values"][0]) if fields else ""


def _claims(pod: Json) -> list[str]:
    volumes = list_at(pod, "spec", "volumes")
    named = [volume["persistentVolumeClaim"]["claimName"] for volume in volumes if "persistentVolumeClaim" in volume]
    return named + [f"{pod['metadata']['name']}-{volume['name']}" for volume in volumes if "ephemeral" in volume]


def _has_provisioner(live: LiveCluster, claim: Json) -> bool:
    name = claim["spec"].get("storageClassName")
    found = live.api.request(f"/apis/storage.k8s.io/v1/storageclasses/{name}") if name else None
    if found and found.ok:
        return bool(found.data["provisioner"] != "kubernetes.io/no-provisioner") or live.may_make("/persistentvolumes")
    # An add-on may make the class once it runs; and Kubernetes gives a later default to a claim without one.
    classes = live.declared("storage.k8s.io", "StorageClass")
    has_default = name is None and any("is-default-class" in str(value_at(each.data, "metadata")) for each in classes)
    return has_default or (name != "" and (live.has_remote_addons or live.may_make(_CLASSES)))


def _will_be_bound(live: LiveCluster, claim: Json) -> bool:
    is_bound = value_at(claim, "status", "phase") == "Bound"
    return is_bound or bool(live.declared("", "PersistentVolume")) or _has_provisioner(live, claim)


def _provision(live: LiveCluster) -> None:
    """Make a volume for each claim that would get one. The real controller binds them."""
    for claim in live.items("/api/v1/persistentvolumeclaims"):
        spec, metadata = claim["spec"], claim["metadata"]
        if spec.get("volumeName") or not _has_provisioner(live, claim):
            continue
        volume = {
            **{key: spec[key] for key in ("accessModes", "storageClassName", "volumeMode") if key in spec},
            "capacity": spec["resources"]["requests"],
            "claimRef": {key: metadata[key] for key in ("namespace", "name", "uid")},
            "hostPath": {"path": "/stand-in"},
        }
        live.api.request("/api/v1/persistentvolumes", "POST", {"metadata": {"name": metadata["uid"]}, "spec": volume})
